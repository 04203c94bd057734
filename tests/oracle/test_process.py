"""The oracle as a guest in someone else's process."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DEFAULT, engines, prompts
from threadpoolctl import threadpool_info

import posterior_icl
from posterior_icl import PosteriorMean

ANSWER = """
import sys, warnings
from posterior_icl import Besov, Mixture, PosteriorMean
warnings.simplefilter("ignore")
prior = Mixture([Besov(2), Besov(4)])
tasks = prior.sample(600, 200, 4)
def answer(method="auto"):
    return PosteriorMean(prior, method, draws=3000)(tasks.x, tasks.y, tasks.x_query)
"""


def run(code, cwd=None, **environment):
    command = [sys.executable, "-c", ANSWER + code]
    done = subprocess.run(
        command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_thread_or_two_give_the_same_bits_without_torch():
    code = """
print(answer().tobytes(), answer("prior").tobytes())
assert not {"torch", "seaborn"} & set(sys.modules)
"""
    assert run(code, NUMBA_NUM_THREADS="1") == run(code, NUMBA_NUM_THREADS="2")


def test_forked_data_loader_workers_can_use_it_afterwards():
    code = """
import torch
torch.set_num_threads(1)
expected = answer()
assert torch.get_num_threads() == 1
forked = {"num_workers": 2, "multiprocessing_context": "fork"}
loader = torch.utils.data.DataLoader(range(2), collate_fn=lambda _: answer(), **forked)
print([(each == expected).all().item() for each in loader])
"""
    assert run(code).strip() == "[True, True]"


def test_it_works_with_bounds_checks_and_nowhere_to_cache(tmp_path):
    """Files stand where the cache folders would go, which stops even a superuser."""
    package = tmp_path / "posterior_icl"
    shutil.copytree(
        Path(posterior_icl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__", "weights")
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    code = "import posterior_icl; print(posterior_icl.__file__, answer().shape, answer('prior').shape)"
    environment = {
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
        "NUMBA_CACHE_DIR": "",
        "NUMBA_BOUNDSCHECK": "1",
    }
    assert run(code, cwd=tmp_path, **environment).strip() == f"{package / '__init__.py'} (600, 4) (600, 4)"
    assert not list(tmp_path.rglob("*.nbi"))


def test_two_python_threads_share_one_oracle_and_restore_blas():
    oracle, prompt = PosteriorMean(DEFAULT), prompts(DEFAULT.sample(400, 64, 4))
    expected, before = oracle(*prompt), threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        assert all(np.array_equal(each, expected) for each in pool.map(lambda _: oracle(*prompt), range(6)))
    assert threadpool_info() == before


@engines
@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
@pytest.mark.parametrize("method", ["auto", "prior"])
def test_global_settings_neither_matter_nor_change(method, engine, request):
    oracle, prompt = PosteriorMean(DEFAULT, method, draws=2000, **engine), prompts(DEFAULT.sample(3, 16, 4))
    expected = oracle(*prompt)
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True

    def state():
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return random.getstate(), legacy, torch.get_rng_state().tolist(), torch.get_num_threads()

    before = state()
    assert np.array_equal(oracle(*prompt), expected)
    assert state() == before and torch.backends.cuda.matmul.allow_tf32
