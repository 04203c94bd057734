"""Interrupted and distributed runs give the files of a plain one."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

from posterior_icl.cli import main

BENCH = ["bench", "--n", "8", "32", "--tasks", "1200", "--queries", "8", "--out"]
EXPORT = ["export", "--tasks", "8000", "--queries", "2", "--out"]


def finish(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", "posterior_icl", *arguments])


def saved(folder):
    return list(folder.glob("shards/[!.]*.npz"))


def wait_for_shards(folder, process, count):
    while len(saved(folder)) < count and process.poll() is None:
        time.sleep(0.005)


def arrays(path):
    with np.load(path) as file:
        return {name: array.tobytes() for name, array in file.items()}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    finish(*BENCH, folder / "run")
    finish(*EXPORT, folder / "tasks.npz")
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(
        n_workers=2, local_directory=tmp_path_factory.mktemp("dask"), **options
    ) as it:
        yield it


def test_a_killed_bench_resumes(plain, tmp_path):
    with start(*BENCH, tmp_path) as process:
        wait_for_shards(tmp_path, process, 3)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in saved(tmp_path)}
    assert process.returncode == -signal.SIGKILL and 3 <= len(kept) < len(saved(plain / "run"))
    finish(*BENCH, tmp_path)
    for name in ("risks.csv", "errors.csv"):
        assert (tmp_path / name).read_bytes() == (plain / "run" / name).read_bytes()
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_a_killed_export_resumes(plain, tmp_path):
    with start(*EXPORT, tmp_path / "tasks.npz") as process:
        wait_for_shards(tmp_path / "tasks.shards", process, 2)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "tasks.npz").exists()
    finish(*EXPORT, tmp_path / "tasks.npz")
    assert arrays(tmp_path / "tasks.npz") == arrays(plain / "tasks.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["tasks.npz"]


def test_two_dask_workers_match_a_local_run(plain, cluster, tmp_path):
    finish(*BENCH, tmp_path / "run", "--scheduler", cluster.scheduler_address)
    assert (tmp_path / "run/risks.csv").read_bytes() == (plain / "run/risks.csv").read_bytes()
    finish(*EXPORT, tmp_path / "tasks.npz", "--scheduler", cluster.scheduler_address)
    assert arrays(tmp_path / "tasks.npz") == arrays(plain / "tasks.npz")


def test_also_when_a_worker_is_killed_midway(plain, cluster, tmp_path):
    with start(*BENCH, tmp_path, "--scheduler", cluster.scheduler_address) as process:
        wait_for_shards(tmp_path, process, 4)
        busiest = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.processing))
        assert busiest.processing
        pytest.importorskip("psutil").Process(cluster.workers[busiest.name].pid).kill()
    assert process.returncode == 0 and busiest.address not in cluster.scheduler.workers
    assert (tmp_path / "risks.csv").read_bytes() == (plain / "run/risks.csv").read_bytes()


def test_workers_find_a_module_in_the_commands_folder(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local_model.py").write_text("def zero(x, y, x_query):\n    return 0 * x_query\n")
    flags = "--model local_model:zero --n 4 --tasks 4 --out run --scheduler"
    finish("bench", *flags.split(), cluster.scheduler_address)
    assert "zero" in (tmp_path / "run/risks.csv").read_text()
