"""Linear, sparse and pool priors without noise, against the limit of ever smaller noise."""

import itertools
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from support import engines, prompts

from posterior_icl import LatentPrior, Linear, Mixture, PosteriorMean, SparseLinear, TaskPool
from posterior_icl.priors import from_description

GARG = [Linear(20, noise=0), SparseLinear(20, 3, noise=0), TaskPool(300, noise=0)]
every_prior = pytest.mark.parametrize("prior", GARG, ids=lambda prior: type(prior).__name__)


def by_pseudoinverse(prior, x, y, x_query):
    """The mean, variance and log evidence, from the singular Gaussian that each support gives y."""
    parts = []
    for support in map(list, itertools.combinations(range(prior.dim), prior.nonzeros)):
        seen, asked = prior.scale * x[:, support], prior.scale * x_query[:, support]
        gain = asked @ np.linalg.pinv(seen, 1e-10)
        singular = np.linalg.svd(seen, compute_uv=False)
        singular = singular[singular > 1e-10]
        shortest = np.linalg.pinv(seen, 1e-10) @ y
        if np.allclose(seen @ shortest, y, rtol=0, atol=1e-9):
            log_density = -np.log(math.tau**0.5 * singular).sum() - shortest @ shortest / 2
            parts.append((len(y) - len(singular), gain @ y, ((asked - gain @ seen) ** 2).sum(1), log_density))
    surplus = max(part[0] for part in parts)
    _, means, variances, log_densities = map(
        np.array, zip(*(it for it in parts if it[0] == surplus), strict=True)
    )
    mean = softmax(log_densities) @ means
    variance = softmax(log_densities) @ (variances + (means - mean) ** 2)
    log_evidence = logsumexp(log_densities) - math.log(math.comb(prior.dim, prior.nonzeros))
    return mean, variance, math.inf if surplus else log_evidence


def in_float32(*arrays):
    return [torch.tensor(each, dtype=torch.float32) for each in arrays]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 5), st.integers(1, 7), st.booleans())
def test_singular_designs_against_the_pseudoinverse(seed, dim, nonzeros, n, is_rounded):
    """Entries of -1, 0 and 1 give repeated examples, zero columns, tied supports and y = 0."""
    rng = np.random.default_rng(seed)
    prior = SparseLinear(dim, min(nonzeros, dim), noise=0, scale=1.7)
    x = rng.integers(-1, 2, (n, dim)) * rng.uniform(0.5, 2, (n, 1))
    y = x @ (prior.functions(1, seed)(np.eye(dim))[0] * (rng.random(dim) < 0.8))
    x_query = rng.standard_normal((3, dim))
    prompt = in_float32(x, y, x_query) if is_rounded else (x, y, x_query)
    posterior = PosteriorMean(prior).posterior(*prompt)
    found = posterior.mean, posterior.std**2, posterior.log_evidence
    for value, expected in zip(found, by_pseudoinverse(prior, x, y, x_query), strict=True):
        np.testing.assert_allclose(np.asarray(value), expected, atol=2e-4 if is_rounded else 1e-10)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 5, 40, 2**17 + 9]), st.integers(0, 5), st.booleans())
def test_the_tasks_of_a_pool_that_fit_share_the_posterior(seed, size, n, is_rounded):
    """Small whole numbers give duplicate tasks, and distinct ones that fit alike."""
    rng = np.random.default_rng(seed)
    pool, x, x_query = (rng.integers(-2, 3, (count, 3)) for count in (size, n, 4))
    values = 0.37 * pool[(pool @ x.T == pool[0] @ x.T).all(axis=1)] @ x_query.T
    prompt = 1.1 * x, 1.1 * x @ (0.37 * pool[0]), x_query
    posterior = PosteriorMean(TaskPool(pool, noise=0, scale=0.37)).posterior(
        *(in_float32(*prompt) if is_rounded else prompt)
    )
    np.testing.assert_allclose(posterior.mean.tolist(), values.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(posterior.std.tolist(), values.std(axis=0), atol=1e-6)
    assert posterior.log_evidence == (math.inf if n else 0)


@engines
@every_prior
@pytest.mark.parametrize("n", [0, 2, 3, 5, 20, 41])
def test_it_is_the_limit_of_small_noise(prior, n, engine):
    prompt = prompts(prior.sample(3, n, 4))
    exact = PosteriorMean(prior, **engine).posterior(*prompt)
    noisy = PosteriorMean(replace(prior, noise=1e-5)).posterior(*prompt)
    np.testing.assert_allclose(exact.mean, noisy.mean, atol=1e-3)
    np.testing.assert_allclose(exact.std, noisy.std, atol=5e-3)
    if n <= getattr(prior, "nonzeros", 0):
        np.testing.assert_allclose(exact.log_evidence, noisy.log_evidence, atol=1e-3)
    else:
        assert (exact.log_evidence == math.inf).all() and not exact.std.any()


@pytest.mark.parametrize("n", [0, 1, 2, 3, 6])
def test_a_mixture_is_the_limit_of_small_noise_too(n):
    def mixture(noise):
        exact = TaskPool(3, 4, noise), TaskPool(9, 4, noise), SparseLinear(4, 2, noise), Linear(4, noise)
        return Mixture([*exact, Linear(4, noise, scale=3), Linear(4, noise=0.5)])

    x, y, x_query = prompts(mixture(0).sample(24, n, 2))
    if n == 3:  # a repeated example, so that evidences of a positive surplus are weighed
        x, y = x[:, [0, 1, 0]], y[:, [0, 1, 0]]
    exact, noisy = (PosteriorMean(mixture(it)).posterior(x, y, x_query) for it in (0, 1e-5))
    np.testing.assert_allclose(exact.component_probs, noisy.component_probs, atol=5e-3)
    np.testing.assert_allclose(exact.mean, noisy.mean, atol=2e-2)


def test_a_sampler_runs_only_where_no_exact_fit_outweighs_it():
    calls = []

    def line(z, x):
        calls.append(len(z))
        return z @ x.T

    oracle = PosteriorMean(Mixture([Linear(1, noise=0), LatentPrior(line, 1, inputs="normal")]))
    calls.clear()
    assert oracle.posterior([1, 2], [0.3, 0.6], [3]).component_probs.tolist() == [1, 0]
    np.testing.assert_allclose(oracle.sample([1, 2], [0.3, 0.6], [3], 5), 0.9)
    assert not calls
    assert oracle.posterior([1, 2], [0.3, 0.7], [3]).component_probs.tolist() == [0, 1]


def test_a_large_pool_does_not_claim_the_prompts_of_another_component():
    prior = Mixture([TaskPool(2**20, noise=0), Linear(8, noise=0)])
    tasks = prior.sample(60, 1, 1)
    posterior = PosteriorMean(prior).posterior(*prompts(tasks))
    np.testing.assert_array_equal(posterior.component_probs[:, 1], tasks.component)


@every_prior
@pytest.mark.parametrize("n", [2, 3, 5, 19, 20, 21])
def test_float32_gives_the_same_answer(prior, n):
    oracle, rng = PosteriorMean(prior), np.random.default_rng(n)
    x, x_query = rng.standard_normal((2, 50, n, prior.dim))
    w = prior.functions(50)(np.eye(prior.dim))[..., None]
    y = (x @ w)[..., 0]
    exact = oracle.posterior(x, y, x_query)
    x_32, y_32, w_32 = in_float32(x, y, w)
    # Rounding is magnified by the condition number, and more among the 1,140 designs of a sparse prior.
    allowed = 1e-5 * np.maximum(np.linalg.cond(x), 30)[:, None]
    for rounded in ((x_32, y_32), (x_32, (x_32 @ w_32)[..., 0]), (x_32, y)):
        found = oracle.posterior(*rounded, x_query)
        assert (np.abs(np.asarray(found.mean) - exact.mean) < allowed).all()
        assert (np.abs(np.asarray(found.std) - exact.std) < allowed).all()


@pytest.mark.parametrize(("dim", "rank", "n"), [(3, 2, 3), (2, 1, 2), (20, 19, 20), (20, 5, 1500)])
def test_examples_that_are_collinear_up_to_float32_leave_the_rest_open(dim, rank, n):
    rng, count = np.random.default_rng(0), 3 + 6000 // (n * dim)
    x = rng.standard_normal((count, n, rank)) @ rng.standard_normal((count, rank, dim))
    w, x_query = rng.standard_normal((count, dim, 1)), rng.standard_normal((count, 2, dim))
    oracle = PosteriorMean(Linear(dim, noise=0))
    exact = oracle.posterior(x, (x @ w)[..., 0], x_query)
    x_32, w_32 = in_float32(x, w)
    found = oracle.posterior(x_32, (x_32 @ w_32)[..., 0], x_query)
    np.testing.assert_allclose(found.mean, exact.mean, atol=2e-3)
    np.testing.assert_allclose(found.std, exact.std, atol=2e-3)
    assert (exact.std > 0).all()


def test_inputs_of_unlike_scales_still_determine_the_weights():
    x = np.random.default_rng(0).standard_normal((3, 3)) * [1e4, 1, 1e-4]
    posterior = PosteriorMean(Linear(3, noise=0)).posterior(x, x @ [1, 2, 3], np.eye(3))
    np.testing.assert_allclose(posterior.mean, [1, 2, 3], rtol=1e-6)
    assert not posterior.std.any()


@every_prior
def test_data_that_no_task_fits_are_refused(prior):
    x, y, x_query = prompts(prior.sample(5, 25, 2))
    y = y + 1e-3 * np.random.default_rng(0).standard_normal(25) * (np.arange(5) == 3)[:, None]
    oracle = PosteriorMean(prior)
    for prompt in ((x, y, x_query), in_float32(x, y, x_query)):
        with pytest.raises(ValueError, match=r"25 example\(s\) of prompt 3 .* give the prior some noise"):
            oracle(*prompt)
    with pytest.raises(ValueError, match="of the prompt"):
        oracle(x[0, [0, 0]], y[0, 0] + np.array([0, 1e-3]), x_query[0])


@every_prior
def test_g_is_certain_at_the_examples(prior):
    x, y, _ = prompts(prior.sample(4, 2, 0))
    oracle = PosteriorMean(prior)
    posterior = oracle.posterior(x, y, x)
    assert not posterior.std.any()
    for values in (posterior.mean, oracle.sample(x, y, x, 3)[:, 2], oracle.quantiles(x, y, x, 0.1, True)):
        np.testing.assert_allclose(values, y, atol=1e-9)


@pytest.mark.parametrize(
    "prior",
    [
        Linear(4, 0, 2),
        SparseLinear(5, 2, 0),
        TaskPool([[0, 1, 1], [0, 2, -1], [0, 4, 0], [1, 0, 0]], noise=0),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_draws_and_quantiles_follow_the_moments(prior):
    prompt = np.eye(prior.dim)[:1], [0.0], np.ones((1, prior.dim))
    oracle = PosteriorMean(prior)
    posterior, draws = oracle.posterior(*prompt), oracle.sample(*prompt, 4000)[:, 0]
    assert abs(draws.mean() - posterior.mean[0]) < 4 * stats.sem(draws)
    assert draws.std() == pytest.approx(posterior.std[0], rel=0.06)
    expected = np.quantile(draws, [0.2, 0.8])
    np.testing.assert_allclose(
        oracle.quantiles(*prompt, [0.2, 0.8])[0], expected, atol=0.1 * posterior.std[0]
    )


@every_prior
def test_prefixes_empty_prompts_and_copies(prior):
    oracle, (x, y, x_query) = PosteriorMean(prior), prompts(prior.sample(2, 22, 3))
    np.testing.assert_allclose(oracle.prefixes(x, y)[:, 20:], y[:, 20:], atol=1e-9)
    assert oracle(x[:0], y[:0], x_query[:0]).shape == (0, 3)
    assert oracle(x, y, x_query[:, :0]).shape == (2, 0)
    np.testing.assert_allclose(oracle(0 * x, 0 * y, x_query), oracle(x[:, :0], y[:, :0], x_query), atol=1e-12)
    assert from_description(prior.describe()) == pickle.loads(pickle.dumps(prior)) == prior
