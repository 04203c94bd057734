"""Posteriors of a user's prior that tempering alone gets wrong: narrow modes, and near certainty."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, ndtr, softmax
from support import rms

from posterior_icl import LatentPrior, Linear, Mixture, PosteriorMean, TaskPool
from posterior_icl.inference import TemperingSolver


def assert_exact_within_errors(found, mean, log_evidence):
    assert rms(found.mean - mean) <= 5 * rms(found.mc_error) + 1e-13
    assert found.log_evidence == pytest.approx(log_evidence, abs=0.4)


def hidden_task(mass, pieces, noise):
    """Return a linear prior in which one task has this `mass`, its exact twin, and a prompt of that task."""
    rng = np.random.default_rng(0)
    task = rng.standard_normal(6)

    def function(z, x):
        is_hidden = (ndtr(z[:, :1]) * pieces + 0.4) % 1 < mass
        return np.where(is_hidden, task, z[:, 1:]) @ x.T

    twin = Mixture([Linear(6, noise=noise), TaskPool(task[None], dim=6, noise=noise)], [1 - mass, mass])
    x, x_query = np.split(rng.standard_normal((20, 6)), [4])
    prompt = x, x @ task + noise * rng.standard_normal(4), x_query
    return LatentPrior(function, 7, dim=6, noise=noise), twin, prompt


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("mass", "pieces", "noise"),
    [(1e-5, 1, 0.1), (2e-5, 1e6, 0.1), (1e-5, 1, 0.015)],
    ids=["in one piece", "scattered", "all but certain"],
)
def test_a_mode_with_no_slope_towards_it(mass, pieces, noise, seed):
    prior, twin, prompt = hidden_task(mass, pieces, noise)
    exact = PosteriorMean(twin).posterior(*prompt)
    found = PosteriorMean(prior, seed=seed).posterior(*prompt)
    assert exact.component_probs[1] > 0.1
    assert_exact_within_errors(found, exact.mean, exact.log_evidence)
    assert rms(found.std) == pytest.approx(rms(exact.std), rel=0.2)


def test_a_mode_too_narrow_for_any_draw_is_reached_from_its_foot():
    def function(z, x):  # the narrow mode has a prior mass of about 1e-7
        is_narrow = (z[:, :1] > 1) & (z[:, :1] < 1.0004)
        return np.where(is_narrow, 0.003, 30) * z[:, 1:] * np.ones(len(x))

    prior = LatentPrior(function, 2, noise=1e-6)
    found = PosteriorMean(prior).posterior([0.0], [0.0], [0.0])
    mass = ndtr(1.0004) - ndtr(1)
    exact = mass * stats.norm.pdf(0, scale=0.003) + (1 - mass) * stats.norm.pdf(0, scale=30)
    assert found.log_evidence == pytest.approx(np.log(exact), abs=0.15)


def step(z, x):
    return np.sign(x.T - ndtr(z))


def rule(z, x):
    """It is true where each bit whose latent is positive is on."""
    return 1.0 * (1.0 * (z > 0) @ (x.T < 0) == 0)


@pytest.mark.parametrize(
    ("prior", "x", "y", "x_query", "answer"),
    [
        (LatentPrior(lambda z, x: np.sign(z) + 0 * x.T, 1), [0.0, 1.0], [1.0, 1.0], [0.5], [1]),
        (LatentPrior(step, 1, inputs="cube"), [0.4, 0.401], [-1.0, 1.0], [0.1, 0.9], [-1, 1]),
        (LatentPrior(rule, 4, dim=4), 1 - 2 * np.eye(4), [0, 1, 0, 1], [[1, -1, 1, -1], [-1] * 4], [1, 0]),
    ],
    ids=["sign", "change point", "rule"],
)
def test_a_certain_answer_comes_at_the_first_attempt_with_no_error(prior, x, y, x_query, answer, monkeypatch):
    monkeypatch.setattr(TemperingSolver, "can_afford", lambda *_: False)
    found = PosteriorMean(prior).posterior(x, y, x_query)
    assert found.mean.tolist() == answer
    assert not found.mc_error.any() and not found.std.any()


@pytest.mark.parametrize("noise", [0.28, 0.35, 0.5])
def test_an_improbable_rival_stays_in_the_mean(noise):
    x = np.linspace(0.1, 0.9, 9)[:, None]
    y = np.sign(x[:, 0] - 0.45)
    x_query = np.array([[0.31], [0.59]])
    z = stats.norm.ppf(np.arange(0.005, 1, 0.01))[:, None]
    log_masses = stats.norm.logpdf(y, step(z, x), noise).sum(axis=1) - np.log(len(z))
    mean = softmax(log_masses) @ step(z, x_query)
    found = PosteriorMean(LatentPrior(step, 1, noise=noise, inputs="cube")).posterior(x, y, x_query)
    assert_exact_within_errors(found, mean, logsumexp(log_masses))
    np.testing.assert_allclose(1 - np.abs(found.mean), 1 - np.abs(mean), rtol=0.3)


@pytest.mark.slow
def test_priors_with_jumps_and_narrow_modes_against_exact_answers():
    script = Path(__file__).parents[2] / "benchmarks" / "latent_exact.py"
    subprocess.run([sys.executable, script, "--prompts", "30"], check=True)
