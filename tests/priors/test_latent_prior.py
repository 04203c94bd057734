"""The general sampler, against posteriors that are known by other means."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from support import prompts, rms
from user_priors import besov_as_latents, linear, sparse, two_modes, waves

from posterior_icl import Besov, ConvergenceError, LatentPrior, Linear, Mixture, PosteriorMean, SparseLinear
from posterior_icl.priors import from_description

NOISES = {
    "gaussian": ({}, stats.norm(scale=0.2)),
    "laplace": ({}, stats.laplace(scale=0.2)),
    "student-t": ({"noise_df": 3}, stats.t(3, scale=0.2)),
}


def assert_within_mc_error(found, mean, mc_error, std, log_evidence):
    assert rms((found.mean - mean) / np.hypot(found.mc_error, mc_error)) <= 1.5
    assert rms(found.mc_error / found.std) <= 0.1
    assert rms(found.std / std - 1) < 0.1
    assert rms(found.log_evidence - log_evidence) < 0.25


@pytest.mark.parametrize(
    ("user", "exact", "count", "n"),
    [
        (LatentPrior(linear, 20, dim=20), Linear(), 8, 10),
        (LatentPrior(linear, 20, dim=20), Linear(), 8, 40),
        (LatentPrior(linear, 3, dim=3), Linear(3), 16, 1000),
        (LatentPrior(sparse, 40, dim=20), SparseLinear(), 8, 14),
        (besov_as_latents(Besov(2), 5), Besov(2), 16, 32),
    ],
    ids=["linear-short", "linear-long", "linear-in-blocks", "sparse", "besov"],
)
def test_it_agrees_with_the_exact_posteriors(user, exact, count, n):
    prompt = prompts(exact.sample(count, n, 16))
    known = PosteriorMean(exact, tolerance=0.02).posterior(*prompt)
    found = PosteriorMean(user).posterior(*prompt)
    assert_within_mc_error(found, known.mean, known.mc_error, known.std, known.log_evidence)


@pytest.mark.parametrize("family", NOISES)
def test_two_modes_against_quadrature(family):
    keywords, law = NOISES[family]
    prior = LatentPrior(two_modes, 2, noise=0.2, noise_family=family, **keywords)
    rng, count = np.random.default_rng(0), 24
    x, x_query = 2 * rng.random((count, 8, 1)), np.array([[-1.0], [0.1], [1.0]])
    y = np.array([two_modes(np.array([[1.3, 0.3]]), it)[0] for it in x]) + law.rvs(
        (count, 8), random_state=rng
    )
    y_query = two_modes(np.array([[1.3, 0.3]]), x_query)[0] + [0.1, 2.0, -0.2]
    axis = np.linspace(-4, 4, 241)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    log_prior = stats.norm.logpdf(grid).sum(axis=1) + 2 * np.log(axis[1] - axis[0])
    log_mass = np.array(
        [log_prior + law.logpdf(it - two_modes(grid, at)).sum(1) for at, it in zip(x, y, strict=True)]
    )
    weights, values = softmax(log_mass, axis=1), two_modes(grid, x_query)
    assert 0.1 < np.median(weights @ (grid[:, 0] < 0)) < 0.9
    mean, log_evidence = weights @ values, logsumexp(log_mass, axis=1)
    for method in ("auto", "prior"):
        found = PosteriorMean(prior, method).posterior(x, y, x_query)
        assert_within_mc_error(found, mean, 0, np.sqrt(weights @ values**2 - mean**2), log_evidence)

    oracle, few = PosteriorMean(prior), slice(4)
    density = oracle.log_density(x[few], y[few], x_query, np.tile(y_query, (4, 1)))
    np.testing.assert_allclose(density, np.log(weights[few] @ law.pdf(y_query - values)), atol=0.3)
    upper = oracle.quantiles(x[few], y[few], x_query, 0.9, noise=True)
    np.testing.assert_allclose(
        np.einsum("bs,bsq->bq", weights[few], law.cdf(upper[:, None] - values)), 0.9, atol=0.02
    )


@pytest.mark.parametrize("family", NOISES)
def test_tasks_have_the_noise(family):
    keywords, law = NOISES[family]
    flat = LatentPrior(lambda z, x: 0 * z @ x.T, 1, noise=0.2, noise_family=family, **keywords)
    tasks = Mixture([flat, Linear(1)]).sample(400, 10, 10)
    for noise in (tasks.y, tasks.y_query):
        assert stats.kstest(noise[tasks.component == 0].ravel(), law.cdf).pvalue > 0.001


def test_an_answer_depends_on_its_prompt_alone():
    oracle, tasks = PosteriorMean(waves), waves.sample(3, 6, 4)
    together = oracle(*prompts(tasks))
    np.testing.assert_allclose(
        oracle(tasks.x[1], tasks.y[1], tasks.x_query[1, ::-2]), together[1, ::-2], atol=1e-12
    )
    unseen = oracle.posterior([], [], [0.3])
    assert abs(unseen.mean[0]) < 4 * unseen.mc_error[0] and unseen.std[0] == pytest.approx(0.5**0.5, rel=0.1)


def test_a_cap_on_the_draws_is_an_error_and_not_a_poor_answer():
    with pytest.raises(ConvergenceError, match="draws=2048"):
        PosteriorMean(LatentPrior(linear, 1), draws=2048)([1.0, 1.0], [5.0, -5.0], [1.0])


def test_the_description_follows_the_function_and_holds_no_code():
    assert (
        LatentPrior(lambda z, x: z @ x.T, 1)
        == LatentPrior(linear, 1)
        != LatentPrior(lambda z, x: -z @ x.T, 1)
    )
    read = from_description(waves.describe())
    assert read == waves
    with pytest.raises(ValueError, match="build it again"):
        read.sample(1, 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z, x: x @ z.T, r"expected \[67, 13\]"),
        (lambda z, x: z, r"expected \[67, 13\]"),
        (lambda z, x: z @ x.T * np.nan, "must be finite"),
        (lambda z, x: z @ (x - x.mean()).T, "alone"),
        (lambda z, x: z @ x.T + np.random.default_rng().random(), "alone"),
    ],
)
def test_a_faulty_function_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        LatentPrior(function, 1)
