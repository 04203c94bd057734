"""Interrupted and distributed runs give the files of a plain one."""

import os
import queue
import re
import signal
import socket
import subprocess
import sys
import time
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from support import command

from posterior_icl import __version__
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


def own_model(cluster, source, tasks=1200):
    """Run a model from the current folder in a process of its own, as a user would."""
    Path("local_model.py").write_text(f"import os\n\ndef model(x, y, x_query):\n    {source}\n")
    flags = f"bench --model local_model:model --n 4 --tasks {tasks} --queries 1 --out run"
    words = [sys.executable, "-B", "-m", "posterior_icl", *flags.split()]
    words += ["--scheduler", cluster.scheduler_address] if cluster else []
    return subprocess.run(words, capture_output=True, text=True, timeout=200)


def test_every_worker_runs_todays_module_from_the_commands_folder(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for where, value in ((cluster, 0), (cluster, 1), (None, 1)):
        result = own_model(where, f"return {value} + 0 * x_query")
        assert result.returncode == 0, result.stderr
    assert [path.name for path in Path("run/earlier").iterdir()] == ["1"]  # the last two agree


def test_a_worker_of_another_version_is_an_error(cluster, tmp_path):
    def set_version(version):
        import posterior_icl.version

        posterior_icl.version.__version__ = version

    with cluster.get_client() as client:
        client.run(set_version, "0.0.1")
        try:
            result = command(
                f"bench --no-transformer --n 4 --out {tmp_path} --scheduler {cluster.scheduler_address}"
            )
        finally:
            client.run(set_version, __version__)
    assert result.exit_code == 1 and "a worker has posterior-icl version 0.0.1" in result.output


def test_a_shard_that_kills_its_workers_is_an_error(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    result = own_model(cluster, "return os._exit(1) if len(x) > 8 else 0 * x_query", tasks=9)
    assert result.returncode == 1 and "every worker that took shard 0" in result.stderr
    assert "Traceback" not in result.stderr


def test_losing_the_last_worker_is_an_error(monkeypatch):
    cluster = pytest.importorskip("posterior_icl.bench.cluster")
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.1)
    workers = chain([{"worker": 1}], repeat({}))
    watch = cluster._WorkerWatch(SimpleNamespace(nthreads=lambda: next(workers)))
    with pytest.raises(ConnectionError, match="all the workers have died"):
        watch.next_of(queue.SimpleQueue())


OTHER_USER = """
import sys
from distributed import Client, Security
address, certificate = sys.argv[1:]
own_key = Security(tls_ca_file=certificate, tls_client_cert="other.pem", tls_client_key="other.key")
for place, security in ((address.replace("tls", "tcp"), None), (address, own_key)):
    try:
        Client(place, security=security, timeout=1)
    except OSError:
        print("refused")
"""


def test_the_documented_script_runs_on_loopback_and_admits_no_one_without_the_key(plain, tmp_path):
    pytest.importorskip("distributed")
    (script,) = re.findall(
        r"```bash\n(.*?)```", (Path(__file__).parents[2] / "docs/cluster.md").read_text(), re.S
    )
    stand_ins = 'hostname() { echo 127.0.0.1; }\nsrun() { shift; exec "$@" --host 127.0.0.1; }\n'
    without_key = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dask -keyout other.key -out other.pem\n"
        'env -i "$PYTHON" -c "$OTHER_USER" "$address" "$keys/cert.pem"\n'
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "PORT": str(port),
        "PYTHON": sys.executable,
        "OTHER_USER": OTHER_USER,
    }
    words = ["bash", "-c", stand_ins + script + without_key, "bench.sh", *BENCH[1:], "run"]
    result = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "run/risks.csv").read_bytes() == (plain / "run/risks.csv").read_bytes()
    assert result.stdout.count("refused") == 2 and not list(tmp_path.glob(".dask-keys*"))
