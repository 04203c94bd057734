"""Quantiles, draws, predictive densities and prefixes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from support import DEFAULT, engines, prompts, rms
from user_priors import waves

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
from posterior_icl.kernels.numba_backend import mixture_quantiles

MIXED = Mixture([Besov(2), GaussianProcess(noise=0.3), Linear(1, inputs="cube")])
CASES = {  # prior, prompts, n
    "besov": (DEFAULT, 500, 32),
    "rough": (Besov(1), 200, 16),
    "besov-2d": (Besov(3, dim=2), 150, 24),
    "multi-index": (Mixture([MultiIndex(2, dim=3), MultiIndex(4, dim=3)]), 150, 10),
    "barron": (Barron(), 400, 10),
    "linear": (Linear(), 600, 15),
    "sparse": (SparseLinear(), 400, 8),
    "rbf": (GaussianProcess(), 600, 8),
    "matern": (GaussianProcess("matern", dim=3, nu=1.5), 600, 40),
    "pool": (TaskPool(2**12), 600, 6),
    "small-pool": (TaskPool(16), 600, 40),
    "latent": (waves, 150, 2),
    "mixed": (MIXED, 400, 5),
}


@pytest.mark.parametrize("case", CASES)
def test_90_percent_intervals_cover_the_truth(case):
    prior, count, n = CASES[case]
    tasks = prior.sample(count, n, 16)
    low, high = np.moveaxis(PosteriorMean(prior).quantiles(*prompts(tasks), [0.05, 0.95]), -1, 0)
    covered = ((low <= tasks.truth) & (tasks.truth <= high)).mean(axis=1)
    print(f"{case}: {covered.mean():.3f} ± {stats.sem(covered):.3f}")
    assert covered.mean() >= 0.9 - 3 * stats.sem(covered)
    assert isinstance(prior, TaskPool) or covered.mean() <= 0.9 + 3 * stats.sem(covered)


@engines
@pytest.mark.parametrize("case", CASES)
def test_draws_and_densities_agree_with_the_moments_and_the_evidence(case, engine):
    prior, _, n = CASES[case]
    oracle, tasks = PosteriorMean(prior, **engine), prior.sample(2, n, 4)
    x, y, x_query = prompts(tasks)
    x_query[:, 1] = x_query[:, 0]
    posterior, draws = oracle.posterior(x, y, x_query), oracle.sample(x, y, x_query, 400)
    scale = rms(posterior.std) + 1e-7
    assert rms(draws.mean(axis=1) - posterior.mean) < 0.2 * scale
    assert rms(draws.std(axis=1) - posterior.std) < 0.25 * scale
    np.testing.assert_allclose(draws[..., 0], draws[..., 1], atol=1e-4 * scale)

    responses = posterior.mean + np.array([0, 1, -1, 7]) * np.hypot(posterior.std, 0.1)
    density = oracle.log_density(x, y, x_query, responses)
    for query in (1, 3):
        longer = (
            np.concatenate([x, x_query[:, query, None]], 1),
            np.concatenate([y, responses[:, query, None]], 1),
        )
        ratio = oracle.posterior(*longer, x_query[:, :0]).log_evidence - posterior.log_evidence
        np.testing.assert_allclose(density[:, query], ratio, atol=0.4 if posterior.mc_error.any() else 1e-4)


def test_a_gaussian_process_has_them_in_closed_form():
    oracle, tasks = PosteriorMean(GaussianProcess()), GaussianProcess().sample(1, 3, 5)
    x, y, x_query = prompts(tasks, 0)
    peer = GaussianProcessRegressor(RBF(0.2), alpha=0.01, optimizer=None).fit(x, y)
    mean, covariance = peer.predict(x_query, return_cov=True)
    std, levels = covariance.diagonal() ** 0.5, np.array([1e-6, 0.3, 0.5, 0.999])
    noisy = stats.norm(mean, np.hypot(std, 0.1))
    np.testing.assert_allclose(
        oracle.quantiles(x, y, x_query, levels).T, stats.norm(mean, std).ppf(levels[:, None])
    )
    np.testing.assert_allclose(oracle.quantiles(x, y, x_query, 0.9, noise=True), noisy.ppf(0.9))
    np.testing.assert_allclose(
        oracle.log_density(x, y, x_query, tasks.y_query[0]), noisy.logpdf(tasks.y_query[0])
    )
    np.testing.assert_allclose(
        np.cov(oracle.sample(x, y, x_query, 40_000).T), covariance, atol=0.03 * std.max() ** 2
    )


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.floats(1e-3, 1), st.integers(-99, 99), st.sampled_from([0, 1e-6, 0.1, 30])),
        min_size=1,
        max_size=9,
    ),
    st.floats(1e-4, 1 - 1e-4),
)
def test_quantiles_of_any_mixture_of_gaussians_and_points(atoms, level):
    weights, means, deviations = np.array(atoms).T.copy()
    ((quantile,),) = mixture_quantiles(weights, means[None], deviations[None], np.array([level]))
    below, above = (
        stats.norm.cdf(quantile + gap, means, deviations + 1e-30) @ weights for gap in (-1e-9, 1e-9)
    )
    assert below - 1e-8 <= level * weights.sum() <= above + 1e-8


@pytest.mark.parametrize("prior", [DEFAULT, Linear(3), TaskPool(40)], ids=["besov", "linear", "pool"])
def test_prefixes_are_the_answers_to_shorter_prompts(prior):
    oracle, tasks = PosteriorMean(prior), prior.sample(5, 4, 1)
    expected = np.hstack([oracle(tasks.x[:, :n], tasks.y[:, :n], tasks.x[:, n, None]) for n in range(4)])
    np.testing.assert_array_equal(oracle.prefixes(tasks.x, tasks.y), expected)
    np.testing.assert_allclose(
        oracle.prefixes(torch.tensor(tasks.x[2]), tasks.y[2]).numpy(), expected[2], atol=1e-9
    )


def test_shapes_and_refusals():
    oracle, tasks = PosteriorMean(MIXED), MIXED.sample(2, 3, 5)
    x, y, x_query = prompts(tasks)
    together = oracle.quantiles(x, y, x_query)
    np.testing.assert_allclose(oracle.quantiles(x[1], y[1], x_query[1, 2:3]), together[1, 2:3], atol=1e-9)
    assert oracle.sample(x, y, x_query[:, :0], 3).shape == (2, 3, 0)
    assert oracle.quantiles(x[:0], y[:0], x_query[:0]).shape == (0, 5, 2)
    with pytest.raises(ValueError, match="levels must be"):
        oracle.quantiles(x, y, x_query, [5, 95])
    with pytest.raises(ValueError, match=r"expected y_query \[2, 5\]"):
        oracle.log_density(x, y, x_query, tasks.y_query[0])
    with pytest.raises(ValueError, match='need method="auto"'):
        PosteriorMean(DEFAULT, "prior").sample(x, y, x_query)
