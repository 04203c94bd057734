"""How many threads run, what BLAS they get, and how they stop."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from posterior_icl import threads
from posterior_icl.cgroups import cpu_quota


class Shared:
    """A BLAS with one setting for the process, as OpenBLAS with its own pool has."""

    threads = 8

    def get_num_threads(self):
        return self.threads

    def set_num_threads(self, threads):
        self.threads = threads


class PerThread(Shared, threading.local):
    """A BLAS with a setting for each thread, as MKL and OpenMP have."""


@pytest.fixture(params=[Shared, PerThread])
def library(request, monkeypatch):
    library = request.param()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    return library


def test_each_worker_gets_one_blas_thread(library):
    assert threads.map_threads(lambda _: library.get_num_threads(), range(6)) == [1] * 6
    assert library.get_num_threads() == 8


def test_a_second_caller_keeps_its_limit_when_the_first_leaves(library):
    limit = threads.serial_blas()
    with ThreadPoolExecutor(1) as second:
        with threads.serial_blas():
            second.submit(limit.__enter__).result()
        assert second.submit(library.get_num_threads).result() == 1
        second.submit(limit.__exit__, None, None, None).result()
        assert second.submit(library.get_num_threads).result() == library.get_num_threads() == 8


def test_the_installed_blas_is_limited_from_a_second_thread():
    def limits(_=None):
        return {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}

    before = limits()
    assert threads.map_threads(limits, range(2)) == [{1}, {1}]
    with ThreadPoolExecutor(1) as second:
        assert second.submit(threads.map_threads, limits, range(2)).result() == [{1}, {1}]
    assert limits() == before


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/user/job", {"user/cpu.max": "350000 100000", "user/job/cpu.max": "800000 100000"}, 3),
        ("2:cpu,cpuacct:/host/box", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, float("inf")),
    ],
)
def test_the_quota_is_that_of_the_tightest_group(tmp_path, groups, files, cores):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores


def test_there_are_no_more_workers_than_the_quota(monkeypatch):
    monkeypatch.setattr(threads, "cpu_quota", lambda: 1)
    assert set(threads.map_threads(lambda _: threading.get_ident(), range(8))) == {threading.get_ident()}


def test_ctrl_c_stops_the_jobs_on_other_threads():
    code = """if True:
        import signal, time
        from posterior_icl import threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threads.thread_count = lambda: 2
        def endless(_):
            print(flush=True)
            while True:
                time.sleep(0.01)
        threads.map_threads(endless, range(4))
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.read(2)
            time.sleep(0.1)
            os.kill(process.pid, signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
