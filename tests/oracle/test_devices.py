"""The CUDA path, on CPU tensors that are held to a GPU's rules."""

from collections import Counter

import numpy as np
import pytest
import torch
from support import DEFAULT, needs_cuda, prompts, rms
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from user_priors import FAMILIES, waves

from posterior_icl import (
    Barron,
    Besov,
    GaussianProcess,
    Linear,
    Mixture,
    MultiIndex,
    PosteriorMean,
    SparseLinear,
    TaskPool,
)
from posterior_icl.kernels import torch_backend

pytestmark = pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")

CASES = {  # prior, n
    "besov": (DEFAULT, 32),
    "long": (Besov(2, noise=1e-4), 3000),
    "gaussian-tail": (Besov(2, dim=2, noise=0.01), 40),
    "single-index": (MultiIndex(3, dim=3), 10),
    "two-index": (MultiIndex(4, dim=3, index_dim=2, noise=0.5), 5),
    "peaks": (MultiIndex(3, dim=2), 200),
    "barron": (Barron(), 10),
    "linear": (Linear(noise=1e-5), 30),
    "sparse": (SparseLinear(6), 4),
    "pool": (TaskPool(100), 4),
    "sparse-noiseless": (SparseLinear(6, noise=0), 2),
    "pool-noiseless": (TaskPool(100, noise=0), 4),
    "gaussian-process": (GaussianProcess(), 9),
    "hyperpriors": (FAMILIES["hyperpriors"], 4),
    "random-noise": (FAMILIES["random_noise"], 4),
    "features": (FAMILIES["features"], 4),
    "latent-features": (FAMILIES["latent_features"], 5),
    "latent": (Mixture([waves, Linear(1)]), 3),
}
WAITS = {"cpu", "item", "__bool__", "__int__", "__float__", "nonzero", "tolist"}


class AsOnAGpu(TorchFunctionMode):
    """Refuses what only works because the tensors are on the host, and counts the calls."""

    def __init__(self):
        super().__init__()
        self.calls, self.fetched = Counter(), None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        self.calls[name] += 1
        assert name != "__array__", "NumPy read a tensor that may be on a device"
        assert name != "numpy" or args[0] is self.fetched, "numpy() without cpu()"
        # Positions may be host arrays on any device; values may not.
        values = args[2:] if name in ("__getitem__", "__setitem__") else (args, kwargs)
        if name not in ("as_tensor", "asarray"):
            assert not any(isinstance(it, np.ndarray) for it in tree_leaves(values)), (
                f"{name} got a host array"
            )
        result = function(*args, **(kwargs or {}))
        self.fetched = result if name == "cpu" else None
        return result


def strictly(function):
    """A forgotten `device=` puts a tensor on the default device, which here holds no data."""
    with torch.device("meta"), AsOnAGpu() as mode:
        return function(), mode.calls


@pytest.mark.parametrize(
    "slip",
    [
        lambda it: it * np.ones(2),
        lambda it: np.ones(2) @ np.asarray(it),
        lambda it: it.numpy(),
        lambda it: it + torch.ones(2),
    ],
)
def test_the_check_catches_each_slip(slip):
    tensor = torch.ones(2, dtype=torch.float64)
    with pytest.raises((AssertionError, RuntimeError)):
        strictly(lambda: slip(tensor))


@pytest.mark.parametrize("case", CASES)
def test_every_tensor_is_on_the_device(case):
    prior, n = CASES[case]
    tasks = prior.sample(2, n, 3)
    for method in (
        ("auto",) if isinstance(prior, GaussianProcess) or "noiseless" in case else ("auto", "prior")
    ):
        keywords = {"method": method, "draws": 200 if method == "prior" else None, "tolerance": 0.3}
        oracle = PosteriorMean(prior, backend="torch", **keywords)
        found, _ = strictly(lambda oracle=oracle: oracle.posterior(*prompts(tasks)))
        expected = PosteriorMean(prior, **keywords).posterior(*prompts(tasks))
        assert rms(found.mean - expected.mean) <= 3 * rms(expected.mc_error) + 1e-8
    oracle.set_params(method="auto", draws=None)
    assert strictly(lambda: oracle.sample(*prompts(tasks), 2))[0].shape == (2, 2, 3)


@pytest.mark.parametrize(
    "case",
    [
        "besov",
        "single-index",
        "barron",
        "linear",
        "sparse",
        "pool",
        "gaussian-process",
        "sparse-noiseless",
        "pool-noiseless",
    ],
)
def test_calls_and_waits_do_not_grow_with_the_prompts(case, monkeypatch):
    monkeypatch.setattr(torch_backend, "_budget", lambda device: 2**28)  # as on a large GPU
    (prior, n), count = CASES[case], 16
    tasks, oracle = prior.sample(count, n, 3), PosteriorMean(prior, tolerance=0.3, backend="torch")

    def cost(rows):
        calls = strictly(lambda: oracle(*prompts(tasks, rows)))[1]
        return np.array([calls.total(), sum(calls[name] for name in WAITS)])

    alone = np.array([cost([row]) for row in range(count)])
    distinct = cost(np.arange(count))
    assert (cost([0] * count) == alone[0]).all()
    # Prompts differ in their iterations and refinements, and a batch takes every step that any of them needs.
    is_exact = prior.solver(0.3).is_exact if len(prior.components) == 1 else False
    assert (distinct <= (1 if is_exact else 1.5) * alone.max(axis=0)).all()
    assert (distinct <= alone.sum(axis=0) / 4).all()


def test_a_missing_gpu_is_a_clear_error():
    with pytest.raises(ValueError, match="device 'cuda:99' is not available"):
        PosteriorMean(DEFAULT, device="cuda:99")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("case", ["besov", "single-index", "two-index"])
@pytest.mark.parametrize("method", ["auto", "prior"])
def test_fused_kernels_give_the_same_answer(method, case, device):
    prior, n = CASES[case]
    prompt, draws = prompts(prior.sample(3, n, 4)), 2000 if method == "prior" else None
    fused, plain = (
        PosteriorMean(prior, method, draws=draws, backend=it, device=device).posterior(*prompt)
        for it in ("fused", "torch")
    )
    np.testing.assert_allclose(fused.mean, plain.mean, atol=1e-6)
