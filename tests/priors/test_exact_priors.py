"""The priors of the in-context learning literature, against their textbook posteriors."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from support import assert_calibrated, engines, prompts, rms

from posterior_icl import (
    Barron,
    Besov,
    GaussianProcess,
    LimitError,
    Linear,
    Mixture,
    MultiIndex,
    PosteriorMean,
    SparseLinear,
    TaskPool,
)
from posterior_icl.priors import from_description

EXACT = [Linear(4), SparseLinear(6, 2), TaskPool(50, dim=3), GaussianProcess("matern", dim=2)]
every_exact = pytest.mark.parametrize("prior", EXACT, ids=lambda prior: type(prior).__name__)


def by_kernel(prior, x, y, x_query):
    """The mean, variance and log evidence of a sparse prior, in function space."""
    parts = []
    for support in map(list, itertools.combinations(range(prior.dim), prior.nonzeros)):
        seen, asked = prior.scale * x[:, support], prior.scale * x_query[:, support]
        covariance = seen @ seen.T + prior.noise**2 * np.eye(len(x))
        gain = np.linalg.solve(covariance, seen @ asked.T).T
        variance = (asked**2).sum(1) - (gain * (asked @ seen.T)).sum(1)
        parts.append((gain @ y, variance, stats.multivariate_normal(cov=covariance).logpdf(y)))
    return mixed(*map(np.array, zip(*parts, strict=True)))


def mixed(means, variances, log_evidence):
    mean = softmax(log_evidence) @ means
    variance = softmax(log_evidence) @ (variances + (means - mean) ** 2)
    return mean, variance, logsumexp(log_evidence) - np.log(len(means))


def assert_exact(posterior, row, expected):
    for found, wanted in zip(
        (posterior.mean, posterior.std**2, posterior.log_evidence), expected, strict=True
    ):
        np.testing.assert_allclose(found[row], wanted, rtol=1e-7, atol=1e-9)
    assert not posterior.mc_error.any() and np.isinf(posterior.ess).all()


@engines
@pytest.mark.parametrize("n", [2, 8, 30])
@pytest.mark.parametrize("prior", [Linear(scale=0.5), SparseLinear(), SparseLinear(9, 8, scale=3)], ids=repr)
def test_linear_priors(prior, n, engine):
    tasks = prior.sample(3, n, 5)
    posterior = PosteriorMean(prior, **engine).posterior(*prompts(tasks))
    assert_exact(posterior, 1, by_kernel(prior, *prompts(tasks, 1)))


@pytest.mark.parametrize("backend", ["numba", "torch"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([1, 15, 17, 5000, 2**17 + 3]), st.integers(1, 9), st.integers(0, 14), st.floats(0.01, 2)
)
def test_task_pools(backend, size, dim, n, noise):
    prior = TaskPool(size, dim, noise)
    tasks = prior.sample(2, n, 3)
    posterior = PosteriorMean(prior, backend=backend).posterior(*prompts(tasks))
    x, y, x_query = prompts(tasks, 1)
    log_likelihoods = stats.norm.logpdf(y, prior.pool @ x.T, noise).sum(axis=1)
    assert_exact(posterior, 1, mixed(prior.pool @ x_query.T, 0, log_likelihoods))


def test_a_pool_may_be_given_and_grows_by_extension():
    drawn = TaskPool(64)
    np.testing.assert_array_equal(drawn.pool[:16], TaskPool(16).pool)
    prompt = prompts(drawn.sample(4, 3, 2))
    np.testing.assert_array_equal(
        PosteriorMean(TaskPool(drawn.pool.tolist()))(*prompt), PosteriorMean(drawn)(*prompt)
    )
    assert TaskPool(drawn.pool) != TaskPool(drawn.pool + 1)


@engines
@pytest.mark.parametrize("nu", [None, 0.5, 1.5, 2.5])
def test_gaussian_processes(nu, engine):
    lengths = [0.2, 0.7]
    prior = GaussianProcess("matern" if nu else "rbf", lengths, dim=2, noise=0.05, scale=1.5, nu=nu)
    tasks = prior.sample(3, 21, 7)
    kernel = 1.5**2 * (Matern(lengths, nu=nu) if nu else RBF(lengths))
    peer = GaussianProcessRegressor(kernel, alpha=0.05**2, optimizer=None).fit(tasks.x[2], tasks.y[2])
    mean, std = peer.predict(tasks.x_query[2], return_std=True)
    posterior = PosteriorMean(prior, **engine).posterior(*prompts(tasks))
    assert_exact(posterior, 2, (mean, std**2, peer.log_marginal_likelihood_value_))
    values = prior.functions(1500)(tasks.x[0, :4])
    np.testing.assert_allclose(np.cov(values.T), kernel(tasks.x[0, :4]), atol=0.25)


def test_a_mixture_weighs_its_components_by_their_evidence():
    parts = [
        Besov(2),
        GaussianProcess(noise=0.2),
        Linear(1, inputs="cube"),
        TaskPool(4, 1, inputs=stats.uniform()),
    ]
    prior = Mixture(parts, [1, 2, 3, 4])
    tasks = prior.sample(600, 4, 6)
    whole = PosteriorMean(prior).posterior(*prompts(tasks))
    alone = [PosteriorMean(each, seed=1).posterior(*prompts(tasks)) for each in parts]
    shares = softmax(np.log(prior.weights) + np.stack([each.log_evidence for each in alone], axis=1), axis=1)
    assert np.abs(whole.component_probs - shares).max() < 0.03
    assert (
        rms((whole.mean - np.einsum("bc,cbq->bq", shares, [each.mean for each in alone])) / whole.std) < 0.1
    )
    assert_calibrated(whole, tasks)


def test_every_family_mixes_with_every_other():
    shared = {"dim": 2, "inputs": stats.uniform(0, 0.7)}
    families = [Besov(3, **shared), MultiIndex(3, **shared), Barron(**shared), GaussianProcess(**shared)]
    prior = Mixture([*families, Linear(**shared), SparseLinear(nonzeros=1, **shared), TaskPool(3, **shared)])
    tasks = prior.sample(200, 4, 4)
    posterior = PosteriorMean(prior, tolerance=0.2).posterior(*prompts(tasks))
    assert_calibrated(posterior, tasks)
    given_truth = posterior.component_probs[np.arange(200), tasks.component]
    gaps = given_truth - (posterior.component_probs**2).sum(axis=1)
    assert abs(gaps.mean()) < 3.5 * stats.sem(gaps) and given_truth.mean() > 0.25
    with pytest.raises(ValueError, match="unit ball"):
        PosteriorMean(prior)([[0.9, 0.9]], [0], [[0, 0]])


@pytest.mark.parametrize(
    "prior", [Linear(2, noise=1), SparseLinear(3, 1, noise=1), TaskPool(9, 2, 1)], ids=repr
)
def test_lemma_9_converges_to_them(prior):
    prompt = prompts(prior.sample(40, 3, 4))
    drawn, exact = (PosteriorMean(prior, method).posterior(*prompt) for method in ("prior", "auto"))
    assert rms((drawn.mean - exact.mean) / drawn.mc_error) < 1.5


@every_exact
def test_empty_and_repeated_prompts(prior):
    oracle, tasks = PosteriorMean(prior), prior.sample(2, 3, 4)
    assert oracle(tasks.x[:0], tasks.y[:0], tasks.x_query[:0]).shape == (0, 4)
    assert oracle(tasks.x, tasks.y, tasks.x_query[:, :0]).shape == (2, 0)
    unseen, values = (
        oracle.posterior(tasks.x[0, :0], [], tasks.x_query[0]),
        prior.functions(2000)(tasks.x_query[0]),
    )
    assert np.all(np.abs(unseen.mean - values.mean(axis=0)) < 4 * stats.sem(values))
    np.testing.assert_allclose(unseen.std, values.std(axis=0), rtol=0.1)
    halved = from_description(prior.describe() | {"noise": prior.noise / 2})
    repeated = oracle(
        np.tile(tasks.x, (1, 4, 1)), np.tile(tasks.y, 4) + np.repeat([-1, 1, 2, -2], 3), tasks.x_query
    )
    np.testing.assert_allclose(repeated, PosteriorMean(halved)(*prompts(tasks)), atol=1e-8)


@pytest.mark.parametrize(
    "prior", [Linear(noise=1e-4), SparseLinear(noise=1e-4), GaussianProcess(noise=1e-4)], ids=repr
)
def test_tiny_noise_loses_no_variance_to_rounding(prior):
    tasks = prior.sample(60, 300 if isinstance(prior, GaussianProcess) else 10_000, 8)
    assert_calibrated(PosteriorMean(prior).posterior(*prompts(tasks)), tasks)


@pytest.mark.parametrize("prior", [*EXACT, TaskPool(np.eye(3)), Linear(inputs="ball")], ids=repr)
def test_descriptions_and_pickles_keep_the_prior(prior):
    assert from_description(prior.describe()) == pickle.loads(pickle.dumps(prior)) == prior


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Linear(noise=-1), ValueError, "noise must be"),
        (lambda: SparseLinear(3, 4), ValueError, "nonzeros must be from 1 to dim"),
        (lambda: SparseLinear(100, 10), LimitError, "supports"),
        (lambda: PosteriorMean(Linear(2))([[1e8, 1e8], [1, 2]], [1, 2], [[1, 0]]), LimitError, "float64"),
        (lambda: TaskPool(2**30), LimitError, "at most"),
        (lambda: TaskPool(np.ones((4, 3)), dim=2), ValueError, r"\[K, 2\]"),
        (lambda: GaussianProcess("matern", nu=1), ValueError, "nu must be"),
        (lambda: GaussianProcess(lengthscale=[1, 2]), ValueError, "lengthscale"),
        (lambda: GaussianProcess().sample(1, 10**5), LimitError, "points"),
        (lambda: PosteriorMean(GaussianProcess(), "prior")([0.5], [0], [0.5]), ValueError, 'method="auto"'),
        (lambda: Mixture([Linear(1), Besov(2)]), ValueError, "'cube' with dim=1 and 'normal' with dim=1"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_correlated_inputs():
    covariance = [[2, 1], [1, 1]]
    prior = Linear(2, inputs=stats.multivariate_normal(cov=covariance))
    np.testing.assert_allclose(np.cov(prior.sample(1, 20_000, 0).x[0].T), covariance, atol=0.08)
    assert prior.sample(1, 1).x.shape == (1, 1, 2)
