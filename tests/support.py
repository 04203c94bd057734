"""What several test files share."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from posterior_icl import Besov, Mixture, PosteriorMean
from posterior_icl.cli import main

DEFAULT = Mixture([Besov(2), Besov(4)])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
engines = pytest.mark.parametrize(
    "engine",
    [
        pytest.param({"backend": "numba"}, id="numba"),
        pytest.param({"backend": "torch"}, id="torch"),
        pytest.param({"device": "cuda"}, id="cuda", marks=needs_cuda),
    ],
)


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def prompts(tasks, rows=slice(None)):
    return tasks.x[rows], tasks.y[rows], tasks.x_query[rows]


def exact_bayes_risk(prior, n, count=10_000):
    """Return the mean posterior variance on many prompts, for a prior whose own solver is trusted."""
    return np.mean(PosteriorMean(prior).posterior(*prompts(prior.sample(count, n, 16))).std ** 2)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_agrees(posterior, expected, tolerance):
    """Against brute force, in units of the combined Monte Carlo errors."""
    assert expected["ess"] > 500
    error = np.hypot(posterior.mc_error, expected["mc_error"])
    # Queries of one prompt err together, so this allows what one normal variable would need.
    assert rms((posterior.mean - expected["mean"]) / error) < 3
    spread = np.hypot(tolerance, expected["ess"] ** -0.5)
    assert rms(posterior.std / expected["std"] - 1) < 2 * spread
    assert abs(posterior.log_evidence - expected["log_evidence"]) < 3 * spread
    assert np.abs(posterior.component_probs - expected["component_probs"]).max() < 1.5 * spread


def assert_calibrated(posterior, tasks):
    """Under the prior, the squared error and the posterior variance have the same mean."""
    errors, variances = ((posterior.mean - tasks.truth) ** 2).mean(axis=1), (posterior.std**2).mean(axis=1)
    scaled = (((posterior.mean - tasks.truth) / posterior.std) ** 2).mean(axis=1)
    for gaps in (errors - variances, scaled - 1):
        assert abs(gaps.mean()) < 3.5 * gaps.std() / np.sqrt(len(gaps))
