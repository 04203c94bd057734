"""`FeaturePrior`, and `Linear` with a mean and a covariance."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from support import engines, prompts, rms
from user_priors import fourier

from posterior_icl import FeaturePrior, LimitError, Linear, PosteriorMean
from posterior_icl.priors import from_description

MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, 0.0], [0.6, 0.5, -0.1], [0.0, -0.1, 0.3]])


def regression(features, y, at_queries, noise, mean=None, cov=None):
    """Return the mean, the variance and the log evidence, in the textbook's way."""
    mean = np.zeros(features.shape[1]) if mean is None else mean
    cov = np.eye(len(mean)) if cov is None else cov
    total = features @ cov @ features.T + noise**2 * np.eye(len(y))
    gain = np.linalg.solve(total, features @ cov).T
    variances = np.diag(at_queries @ (cov - gain @ features @ cov) @ at_queries.T)
    log_evidence = stats.multivariate_normal(features @ mean, total).logpdf(y)
    return at_queries @ (mean + gain @ (y - features @ mean)), variances, log_evidence


def assert_is(posterior, expected):
    for found, value in zip(
        (posterior.mean, posterior.std**2, posterior.log_evidence), expected, strict=True
    ):
        np.testing.assert_allclose(found, value, rtol=1e-7, atol=1e-10)


@engines
@pytest.mark.parametrize("n", [2, 9])
def test_features_without_latents_are_exact(engine, n):
    prior = FeaturePrior(fourier, noise=0.2, scale=3)
    x, y, x_query = prompts(prior.sample(1, n, 4), 0)
    examples, queries = (3 * fourier(np.empty((1, 0)), it)[0] for it in (x, x_query))
    posterior = PosteriorMean(prior, **engine).posterior(x, y, x_query)
    assert_is(posterior, regression(examples, y, queries, 0.2))
    assert not posterior.mc_error.any()


@engines
@pytest.mark.parametrize("n", [3, 12])  # fewer examples than features, and more
def test_latents_agree_with_a_sum_over_them(engine, n):
    prior = FeaturePrior(fourier, latents=1)
    x, y, x_query = prompts(prior.sample(1, n, 4), 0)
    z = stats.norm.ppf((np.arange(3000) + 0.5) / 3000)[:, None]
    pairs = zip(fourier(z, x), fourier(z, x_query), strict=True)
    means, variances, evidences = map(
        np.array, zip(*(regression(a, y, b, 0.1) for a, b in pairs), strict=True)
    )
    mean = softmax(evidences) @ means
    std = np.sqrt(softmax(evidences) @ (variances + (means - mean) ** 2))
    oracle = PosteriorMean(prior, **engine)
    found = oracle.posterior(x, y, x_query)
    assert (np.abs(found.mean - mean) <= 4 * found.mc_error + 0.01 * std).all()
    others = [PosteriorMean(prior, seed=seed, **engine).posterior(x, y, x_query).std for seed in (1, 2, 3)]
    np.testing.assert_allclose(np.mean([found.std, *others], axis=0), std, rtol=0.1)
    assert found.log_evidence == pytest.approx(logsumexp(evidences) - np.log(len(z)), abs=0.15)
    np.testing.assert_allclose(oracle.sample(x, y, x_query, 400).std(axis=0), std, rtol=0.25)


@pytest.mark.parametrize(
    "prior",
    [
        FeaturePrior(fourier, noise=0.5, scale=stats.uniform(1, 2)),
        FeaturePrior(fourier, 1, noise=stats.uniform(0.3, 1), scale=2),
        Linear(3, 0.5, 2, mean=MEAN, cov=COV),
        Linear(3, stats.uniform(0.5, 1), stats.uniform(1, 2), mean=MEAN, cov=COV),
        Linear(3, mean=MEAN, cov=COV, likelihood="logistic"),
    ],
)
def test_the_solver_answers_for_the_functions_that_are_drawn(prior):
    prompt = prompts(prior.sample(2, 3, 3))
    plain = PosteriorMean(prior, "prior").posterior(*prompt)
    found = PosteriorMean(prior).posterior(*prompt)
    assert rms((found.mean - plain.mean) / np.hypot(found.mc_error, plain.mc_error)) < 2.5
    assert (
        np.abs(found.log_evidence - plain.log_evidence) < 4 * np.sqrt(1 / plain.ess + 1 / found.ess)
    ).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_any_mean_and_covariance_give_the_textbook_posterior(n, rank, seed):
    rng = np.random.default_rng(seed)
    mean, root = rng.standard_normal(4), rng.standard_normal((4, rank))
    prior = Linear(4, 0.3, 2, mean=mean, cov=root @ root.T)
    x, y, x_query = prompts(prior.sample(1, n, 3, seed), 0)
    oracle = PosteriorMean(prior)
    expected = regression(x, y, x_query, 0.3, mean, 4 * root @ root.T)
    assert_is(oracle.posterior(x, y, x_query), expected)
    np.testing.assert_allclose(
        oracle.quantiles(x, y, x_query, stats.norm.cdf(1)), expected[0] + expected[1] ** 0.5, atol=1e-6
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("prior", [FeaturePrior(fourier, noise=0), Linear(3, 0, mean=100 * MEAN, cov=COV)])
def test_without_noise_enough_examples_determine_the_function(prior, dtype):
    tasks = prior.sample(200, 12, 3)
    found = PosteriorMean(prior)(*(it.astype(dtype) for it in prompts(tasks)))
    np.testing.assert_allclose(found, tasks.truth, atol=1e-3 if dtype == np.float32 else 1e-9)


def test_features_may_come_in_any_of_their_layouts():
    held = {}

    def refilled(z, x):
        out = held.setdefault((len(z), len(x)), np.empty((len(z), len(x), 4)))
        out[:] = fourier(z, x)
        return out

    prior = FeaturePrior(fourier)
    prompt = prompts(prior.sample(3, 4, 4))
    for features in refilled, lambda z, x: fourier(z, x)[0].tolist():
        assert FeaturePrior(features) == prior
        assert (PosteriorMean(FeaturePrior(features))(*prompt) == PosteriorMean(prior)(*prompt)).all()


def test_descriptions_tell_priors_apart():
    for prior, other in [
        (FeaturePrior(fourier, 1), FeaturePrior(lambda z, x: fourier(z, x) * (x < 3), 1)),
        (Linear(3, mean=MEAN), Linear(3, mean=-MEAN)),
        (Linear(3, cov=[1, 2, 3]), Linear(3, cov=COV)),
    ]:
        read = from_description(prior.describe(), prior.probes())
        assert read == prior == pickle.loads(pickle.dumps(prior))
        assert other not in (read, prior)
        with pytest.raises(ValueError, match="read from a file"):
            read.sample(1, 1)
    assert Linear(3, cov=[1, 2, 3]) == Linear(3, cov=np.diag([1, 2, 3]).astype(np.float32))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: FeaturePrior(lambda z, x: z @ x.T, 1), ValueError, r"expected \[67, 13, K\]"),
        (lambda: FeaturePrior(lambda z, x: x - x.mean()), ValueError, "must depend on"),
        (lambda: FeaturePrior(lambda z, x: x * np.nan), ValueError, "must be finite"),
        (lambda: FeaturePrior(lambda z, x: x * np.ones(2000)), LimitError, "1,024 features"),
        (lambda: FeaturePrior(fourier, 129), LimitError, "from 0 to 128"),
        (lambda: FeaturePrior(fourier, 1, noise=0), ValueError, "noise must be"),
        (lambda: Linear(2, mean=MEAN), ValueError, r"mean must have shape \[2\]"),
        (lambda: Linear(2, cov=[[1, 0.5], [0, 1]]), ValueError, "symmetric"),
        (lambda: Linear(2, cov=[[1, 2], [2, 1]]), ValueError, "negative eigenvalue"),
        (lambda: Linear(2, cov=[1, -1e-9]), ValueError, "negative eigenvalue"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()
