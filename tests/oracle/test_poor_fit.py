"""`fit` warns when the prior cannot explain the data, and hardly ever when it can."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from outside_likelihood import Counts
from outside_prior import Enumeration, Steps
from scipy import integrate
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from support import DEFAULT, prompts

from posterior_icl import (
    ConvergenceError,
    GaussianProcess,
    LatentPrior,
    Linear,
    Mixture,
    PoorFitWarning,
    PosteriorMean,
    Prior,
    SparseLinear,
    TaskPool,
)
from posterior_icl.oracle.poor_fit import _log_evidence_of_counts, _log_evidence_of_reals

COUNTS = LatentPrior(lambda z, x: z[:, :1] + z[:, 1:] @ x.T, latents=2, likelihood=Counts())
EXACT = [Linear(10), SparseLinear(6, 3), TaskPool(16, noise=0.1), GaussianProcess("matern"), Steps(noise=0.1)]


def warning(oracle, x, y):
    with warnings.catch_warnings(record=True, action="always") as caught:
        oracle.fit(x, y)
    return "".join(str(each.message) for each in caught if each.category is PoorFitWarning)


def noisier(y, deviation=1.0):
    return y + deviation * np.random.default_rng(0).standard_normal(y.shape)


def test_diabetes_data_need_standardising_and_then_a_larger_noise():
    x, y = load_diabetes(return_X_y=True)
    with pytest.warns(PoorFitWarning, match="mean of y.*Standardise") as caught:
        assert PosteriorMean(Linear(10)).fit(x, y).score(x, y) < 0
    assert caught[0].filename == __file__
    assert "the residual is about 0.6" in warning(PosteriorMean(Linear(10)), scale(x), scale(y))
    for noise in (0.5, 0.7, 1):
        assert not warning(PosteriorMean(Linear(10, noise)), scale(x), scale(y))


@pytest.mark.parametrize("prior", [*EXACT, DEFAULT], ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("spoil", [lambda y: 30 * y, lambda y: y / 100, lambda y: y + 10, noisier])
def test_a_wrong_scale_offset_or_noise_is_caught(prior, spoil):
    x, y, _ = prompts(prior.sample(1, 50), 0)
    assert not warning(PosteriorMean(prior), x, y)
    assert warning(PosteriorMean(prior), x, spoil(y))


def test_a_wrong_scale_is_caught_where_the_examples_can_be_fitted_exactly():
    x, y, _ = prompts(Linear(20).sample(1, 5), 0)
    assert "standard deviation of y" in warning(PosteriorMean(Linear(20)), x, 20 * y)


def test_too_little_noise_is_caught_where_the_posterior_passes_through_the_examples():
    prior = GaussianProcess("matern", lengthscale=1, nu=0.5, noise=1e-4)
    x, y, _ = prompts(prior.sample(1, 100), 0)
    message = warning(PosteriorMean(prior), x, noisier(y, 0.3))
    assert "ignores X" in message and "the residual is" not in message


def test_a_slightly_wrong_noise_is_no_reason_to_warn_however_long_the_prompt():
    x, y, _ = prompts(Linear(3, noise=0.13).sample(1, 100_000), 0)
    assert not warning(PosteriorMean(Linear(3, noise=0.1)), x, y)


def test_overdispersed_counts_are_caught_and_get_no_advice_about_noise():
    x, y, _ = prompts(COUNTS.sample(1, 60), 0)
    assert not warning(PosteriorMean(COUNTS), x, y)
    message = warning(PosteriorMean(COUNTS), x, np.random.default_rng(0).geometric(0.05, 60))
    assert message and "noise" not in message


def test_a_prior_that_cannot_draw_tasks_is_checked_by_its_evidence():
    @dataclass(frozen=True)
    class OnlySolved(Prior):
        knots: int = 9
        noise: float = 0.1
        table = Steps.table

        def solver(self, tolerance):
            return Enumeration(self, tolerance)

    x, y, _ = prompts(Steps(noise=0.1).sample(1, 30), 0)
    assert not warning(PosteriorMean(OnlySolved()), x, y)
    assert warning(PosteriorMean(OnlySolved()), x, y + 10)


@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
def test_a_failure_of_the_oracle_is_not_blamed_on_the_prior():
    x, y, x_query = prompts(Linear(10).sample(1, 50), 0)
    collapsing = PosteriorMean(Linear(10), "prior", draws=100)
    assert not warning(collapsing, x, y) and warning(collapsing, x, y + 100)
    x, y, x_query = prompts(DEFAULT.sample(1, 50), 0)
    capped = PosteriorMean(DEFAULT, draws=1)
    assert not warning(capped, x, y)
    with pytest.raises(ConvergenceError):
        capped.predict(x_query)


def test_a_sampler_solves_once_and_not_at_all_for_the_wrong_units(monkeypatch):
    oracle, calls = PosteriorMean(DEFAULT), []
    solve = oracle.posterior
    monkeypatch.setattr(oracle, "posterior", lambda *prompt: calls.append(prompt) or solve(*prompt))
    x, y, _ = prompts(DEFAULT.sample(1, 50), 0)
    assert warning(oracle, x, y + 50) and not calls
    assert not warning(oracle, x, y) and len(calls) == 1


def test_the_rival_models_have_no_more_than_unit_mass():
    counts = [np.exp(_log_evidence_of_counts(np.array([float(y)]))) for y in range(1000)]
    assert sum(counts) == pytest.approx(1, abs=2e-3)

    def density(log_radius, angle):
        y = np.exp(log_radius) * np.array([np.cos(angle), np.sin(angle)])
        return np.exp(_log_evidence_of_reals(y) + 2 * log_radius)

    # Radii from 1 to e stand for each of the 83 log units that the rival spreads its mass over.
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False) + 0.001
    ring = np.mean([integrate.fixed_quad(np.vectorize(density), 0, 1, (it,))[0] for it in angles]) * 2 * np.pi
    assert 0.01 < 83 * ring < 1


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.sampled_from(EXACT), st.integers(0, 100), st.integers(0, 2**32))
def test_the_priors_own_prompts_pass(prior, n, seed):
    x, y, _ = prompts(prior.sample(1, n, seed=seed), 0)
    assert not warning(PosteriorMean(prior), x, y)


@pytest.mark.slow
def test_false_alarms_are_under_one_in_a_thousand():
    rare_giant = Mixture([Linear(3), Linear(3, noise=2, scale=30)], [0.99, 0.01])
    alarms = []
    for prior in [*EXACT, rare_giant]:
        oracle = PosteriorMean(prior)
        for n in (1, 3, 10, 100):
            tasks = prior.sample(400, n, seed=n)
            alarms += [bool(warning(oracle, x, y)) for x, y in zip(tasks.x, tasks.y, strict=True)]
    assert np.mean(alarms) < 1e-3
