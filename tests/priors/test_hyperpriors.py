"""Settings that each task draws for itself, against sums over their quantiles that share no code."""

import itertools
import json
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern
from support import engines, prompts, rms
from user_priors import waves

from posterior_icl import (
    Barron,
    Besov,
    ConvergenceError,
    DecisionTree,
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

LENGTHS, SCALES, NOISES = stats.uniform(0.1, 0.5), stats.uniform(0.3, 1), stats.loguniform(0.05, 1)
PROCESS = GaussianProcess(lengthscale=LENGTHS, scale=SCALES, noise=0.05)


class Dense:
    """Gaussian regression at each of many settings, which give a covariance function and a noise."""

    def __init__(self, model, settings, x, y, x_query):
        self.settings, n, terms = np.array(settings), len(y), []
        for each in settings:
            kernel, noise = model(*each)
            joint = kernel(np.concatenate([x, x_query]))
            total = joint[:n, :n] + noise**2 * np.eye(n)
            gain = np.linalg.solve(total, joint[:n, n:]).T
            log_density = -0.5 * (y @ np.linalg.solve(total, y) + np.linalg.slogdet(2 * np.pi * total)[1])
            terms.append((log_density, gain @ y, joint[n:, n:] - gain @ joint[:n, n:], noise))
        log_densities, self.means, covariances, self.noises = map(np.array, zip(*terms, strict=True))
        self.weights = softmax(log_densities)
        self.log_evidence = logsumexp(log_densities) - np.log(len(terms))
        self.variances = covariances.diagonal(0, 1, 2)
        self.mean = self.weights @ self.means
        self.covariance = np.tensordot(self.weights, covariances, 1) + np.cov(
            self.means.T, aweights=self.weights, ddof=0
        )
        self.std = np.sqrt(self.covariance.diagonal())

    def responses(self):
        return stats.norm(self.means, np.sqrt(self.variances + self.noises[:, None] ** 2))


def grid(count, *distributions):
    return list(itertools.product(*(it.ppf((np.arange(count) + 0.5) / count) for it in distributions)))


def scattered(count, *distributions):
    uniforms = stats.qmc.Sobol(len(distributions), seed=0).random(count)
    return np.transpose([it.ppf(own) for it, own in zip(distributions, uniforms.T, strict=True)])


def scaled(kernel, scale):
    return lambda x: scale**2 * kernel(x)


PERIODS = stats.uniform(0.3, 0.4)
GAUSSIAN = {  # prior, its model, and settings that stand for its hyperpriors
    "process": (PROCESS, lambda a, b: (scaled(RBF(a), b), 0.05), grid(30, LENGTHS, SCALES)),
    "three": (
        GaussianProcess("matern", LENGTHS, noise=NOISES, scale=SCALES),
        lambda a, b, c: (scaled(Matern(a, nu=2.5), b), c),
        scattered(2048, LENGTHS, SCALES, NOISES),
    ),
    "linear": (
        Linear(3, noise=NOISES, scale=SCALES),
        lambda a, b: (scaled(lambda x: x @ x.T, b), a),
        grid(40, NOISES, SCALES),
    ),
    "lengthscales": (
        GaussianProcess(lengthscale=[LENGTHS, 0.5, LENGTHS, LENGTHS], dim=4, noise=NOISES),
        lambda a, b, c, noise: (RBF([a, 0.5, b, c]), noise),
        scattered(2048, LENGTHS, LENGTHS, LENGTHS, NOISES),
    ),
    "period": (
        GaussianProcess("periodic", 1.0, period=PERIODS),
        lambda period: (ExpSineSquared(1.0, period), 0.1),
        grid(2000, PERIODS),
    ),
}


@pytest.mark.parametrize("case", GAUSSIAN)
def test_gaussian_priors_agree_with_dense_regressions(case):
    prior, model, nodes = GAUSSIAN[case]
    prompt = prompts(prior.sample(1, 6, 4), 0)
    expected = Dense(model, nodes, *prompt)
    for backend in ("numba", "torch"):
        found = PosteriorMean(prior, backend=backend).posterior(*prompt)
        slack = 0.01 if np.isinf(found.ess) else 0.1
        assert (np.abs(found.mean - expected.mean) <= 4 * found.mc_error + 0.01 * expected.std).all()
        np.testing.assert_allclose(found.std, expected.std, rtol=slack)
        assert found.log_evidence == pytest.approx(expected.log_evidence, abs=3 * slack)


@pytest.mark.parametrize(("kernel", "n"), [("rbf", 210), ("matern", 110)])
def test_long_prompts_share_their_factors_and_keep_their_answer(kernel, n):
    prior = GaussianProcess(kernel, LENGTHS, noise=NOISES)
    prompt = prompts(prior.sample(1, n, 4), 0)
    shared = PosteriorMean(prior).posterior(*prompt)
    apart = PosteriorMean(prior, backend="torch").posterior(*prompt)  # which factorises at each node
    for name in ("mean", "std", "log_evidence"):
        np.testing.assert_allclose(getattr(shared, name), getattr(apart, name), rtol=1e-6)


def test_the_whole_distribution_counts_each_noise():
    prior, model, nodes = GAUSSIAN["linear"]
    tasks = prior.sample(1, 5, 3)
    prompt, oracle = prompts(tasks, 0), PosteriorMean(prior)
    expected = Dense(model, nodes, *prompt)
    upper = oracle.quantiles(*prompt, 0.9, noise=True)
    np.testing.assert_allclose(expected.weights @ expected.responses().cdf(upper), 0.9, atol=1e-3)
    density = expected.weights @ expected.responses().pdf(tasks.y_query[0])
    np.testing.assert_allclose(oracle.log_density(*prompt, tasks.y_query[0]), np.log(density), atol=0.01)
    error = np.cov(oracle.sample(*prompt, 20_000).T) - expected.covariance
    assert np.abs(error / np.outer(expected.std, expected.std)).max() < 0.08


@pytest.mark.parametrize(
    ("case", "names"),
    [("process", ["lengthscale", "scale"]), ("period", ["period"]), ("linear", ["noise", "scale"])],
)
def test_draws_of_the_settings_follow_their_posterior(case, names):
    prior, model, nodes = GAUSSIAN[case]
    x, y, x_query = prompts(prior.sample(1, 6, 2), 0)
    expected = Dense(model, nodes, x, y, x_query)
    draws = PosteriorMean(prior).sample_settings(x, y, 20_000)
    assert sorted(draws) == names
    for name, values in zip(names, expected.settings.T, strict=True):
        for edge in np.convolve(np.unique(values), [0.5, 0.5], "valid")[::5]:
            assert np.mean(draws[name] < edge) == pytest.approx(expected.weights @ (values < edge), abs=0.05)


def test_draws_of_the_settings_in_a_mixture():
    each = GaussianProcess(lengthscale=[LENGTHS, 0.3], dim=2)
    prior = Mixture([each, replace(each, lengthscale=LENGTHS), Linear(2, NOISES, inputs="cube")], [1, 1, 2])
    draws = PosteriorMean(prior).sample_settings(np.zeros((3, 0, 2)), np.zeros((3, 0)), 4000)
    assert draws["noise"].shape == (3, 4000)
    assert (np.isnan(draws["noise"]) != np.isnan(draws["lengthscale"][..., 0])).all()
    assert np.mean(draws["lengthscale"][..., 1] == 0.3) == pytest.approx(0.25, abs=0.02)
    assert stats.kstest(draws["noise"][0], NOISES.cdf, nan_policy="omit").statistic < 0.05


ANY = {
    "sparse": SparseLinear(4, 2, NOISES, SCALES),
    "pool": TaskPool(50, 2, NOISES),
    "tree": DecisionTree(3, 2, stats.uniform(0.3, 0.7), SCALES),
    "barron": Barron(noise=NOISES),
    "besov": Besov(3, noise=NOISES),
    "single-index": MultiIndex(3, dim=2, noise=stats.uniform(0.3, 0.7)),
    "latent": replace(waves, noise=stats.uniform(0.3, 0.7)),
    "labels": Linear(2, scale=stats.uniform(0.5, 2), likelihood="logistic"),
    "mixture": Mixture([Linear(2, NOISES), SparseLinear(2, 1, NOISES), Linear(2, 0.3)]),
}


@pytest.mark.filterwarnings("error::posterior_icl.CollapseWarning")
@pytest.mark.parametrize("case", ANY)
def test_any_prior_agrees_with_plain_draws(case):
    prior = ANY[case]
    prompt = prompts(prior.sample(2, 3, 3))
    plain = PosteriorMean(prior, "prior", draws=60_000).posterior(*prompt)
    found = PosteriorMean(prior).posterior(*prompt)
    assert rms((found.mean - plain.mean) / np.hypot(found.mc_error, plain.mc_error)) < 2.5
    slack = 4 * np.sqrt(1 / plain.ess + 1 / found.ess)
    assert (np.abs(found.log_evidence - plain.log_evidence) < slack).all()
    assert (np.abs(found.std / plain.std - 1) < 1.5 * slack[:, None]).all()


def test_quadrature_over_a_solver_is_a_fine_mixture_of_its_noises():
    prior = ANY["pool"]
    tasks = prior.sample(4, 5, 3)
    found, expected = map(
        PosteriorMean, (prior, Mixture([TaskPool(50, 2, it) for (it,) in grid(300, NOISES)]))
    )
    arguments = *prompts(tasks), tasks.y_query
    np.testing.assert_allclose(found.log_density(*arguments), expected.log_density(*arguments), atol=0.01)
    probs = expected.posterior(*prompts(tasks)).component_probs
    noises = found.sample_settings(tasks.x, tasks.y, 10_000)["noise"]
    np.testing.assert_allclose(noises.mean(axis=1), probs @ np.ravel(grid(300, NOISES)), rtol=0.03)


def test_a_low_noise_is_found_behind_a_high_one_that_also_fits():
    """Between the noise of the true task and that of its many near copies, the evidence falls and rises."""
    rng = np.random.default_rng(0)
    pool = np.concatenate([[[1.0]], 1.3 + 1e-3 * rng.standard_normal((2**16, 1))])
    x = rng.standard_normal((4, 1))
    noise = stats.loguniform(1e-4, 1)
    posterior = PosteriorMean(TaskPool(pool, noise=noise)).posterior(
        x, x[:, 0] + 2e-4 * rng.standard_normal(4), [1.0]
    )
    assert posterior.mean == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("prior", [Linear(1, NOISES), replace(waves, noise=NOISES, noise_family="gaussian")])
def test_each_task_has_one_noise_for_its_examples_and_its_queries(prior):
    tasks = prior.sample(300, 0, 2000)
    assert stats.kstest((tasks.y_query - tasks.truth).std(axis=1), NOISES.cdf).pvalue > 1e-3
    flat = Linear(1, NOISES, scale=1e-9).sample(50, 4000, 4000)
    np.testing.assert_allclose(flat.y.std(axis=1), flat.y_query.std(axis=1), rtol=0.08)


@pytest.mark.parametrize("prior", [PROCESS, GAUSSIAN["period"][0]])
def test_tasks_and_functions_have_the_covariance_of_the_hyperpriors(prior):
    _, model, nodes = GAUSSIAN["process" if prior is PROCESS else "period"]
    x = np.array([[0.0], [0.2], [0.5]])
    expected = np.mean([model(*each)[0](x) for each in nodes[::7]], axis=0)
    tasks = replace(prior, inputs=lambda rng, shape: np.resize(x, shape)).sample(3000, 0, 3)
    for values in tasks.truth, prior.functions(3000)(x):
        np.testing.assert_allclose(values.T @ values / len(values), expected, atol=0.09)


@engines
def test_the_periodic_kernel_is_that_of_scikit_learn(engine):
    prior = GaussianProcess("periodic", 0.7, period=0.4, scale=2)
    prompt = prompts(prior.sample(1, 9, 4), 0)
    expected = Dense(lambda: (scaled(ExpSineSquared(0.7, 0.4), 2), 0.1), [()], *prompt)
    found = PosteriorMean(prior, **engine).posterior(*prompt)
    for name in ("mean", "std", "log_evidence"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 12), st.floats(0.01, 100), st.integers(0, 99))
def test_the_posterior_follows_the_units_and_ignores_the_batch(n, unit, seed):
    x, y, x_query = prompts(PROCESS.sample(3, n, 2, seed))
    whole = PosteriorMean(PROCESS).posterior(x, y, x_query)
    other = GaussianProcess(lengthscale=LENGTHS, scale=stats.uniform(0.3 * unit, unit), noise=0.05 * unit)
    alone = PosteriorMean(other).posterior(x[1, ::-1], unit * y[1, ::-1], x_query[1, :1])
    assert alone.mean / unit == pytest.approx(whole.mean[1, 0], abs=1e-7)
    assert alone.std / unit == pytest.approx(whole.std[1, 0], rel=1e-6)
    assert alone.log_evidence + n * np.log(unit) == pytest.approx(whole.log_evidence[1], abs=1e-6)


def test_a_heavy_tail_of_the_scale_is_in_the_variance():
    posterior = PosteriorMean(Linear(1, scale=stats.lognorm(1.5))).posterior(np.zeros((0, 1)), [], [1.0])
    assert posterior.std**2 == pytest.approx(np.exp(2 * 1.5**2), rel=0.01)


@pytest.mark.parametrize(
    "prior",
    [
        Linear(3, stats.uniform()),
        SparseLinear(4, 2, stats.gamma(0.5, scale=0.1)),
        GaussianProcess("matern", noise=stats.gamma(1e-4)),
    ],
)
def test_a_noise_may_reach_down_to_zero(prior):
    tasks = prior.sample(200, 1, 4)
    posterior = PosteriorMean(prior).posterior(*prompts(tasks))
    assert rms(posterior.mean - tasks.truth) == pytest.approx(rms(posterior.std), rel=0.25)


def test_a_noise_that_float64_cannot_resolve_is_refused():
    x = np.linspace(0, 1, 60)
    with pytest.raises(LimitError, match="raise the lower end of the noise"):
        PosteriorMean(GaussianProcess(noise=stats.loguniform(1e-12, 1)))(x, np.sin(x), [0.5])


def test_data_beyond_the_tail_of_a_setting_are_refused():
    tasks = Linear(2, noise=10).sample(1, 5000)
    with pytest.raises(ConvergenceError, match="widen the distribution"):
        PosteriorMean(Linear(2, noise=stats.lognorm(0.1, scale=0.1)))(*prompts(tasks))


def test_a_subclass_with_its_own_solver_is_integrated_through_that():
    @dataclass(frozen=True)
    class Doubled(Linear):
        def coefficients(self, keys):
            return 2 * super().coefficients(keys)

        def solver(self, tolerance):
            return Linear(self.dim, self.noise, 2.0).solver(tolerance)

    prompt = prompts(Doubled(2, NOISES).sample(3, 4, 2))
    expected = PosteriorMean(Linear(2, NOISES, 2.0))(*prompt)
    np.testing.assert_allclose(PosteriorMean(Doubled(2, NOISES))(*prompt), expected, atol=1e-4)


def test_priors_are_described_by_their_distributions():
    prior = GAUSSIAN["lengthscales"][0]
    read = from_description(json.loads(json.dumps(prior.describe())))
    assert read == prior == pickle.loads(pickle.dumps(prior))
    assert (read.sample(2, 3).y == prior.sample(2, 3).y).all()
    assert Linear(noise=stats.uniform(0.1, 1)) == Linear(noise=stats.uniform(loc=0.1))
    assert Linear(noise=stats.uniform(0.1, 1)) != Linear(noise=stats.uniform(0.1, 1 + 1e-9))
    own, other = (Linear(noise=stats.rv_histogram(([1, it], [0.1, 0.2, 0.3]))) for it in (2, 3))
    assert from_description(own.describe()) == own != other


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Linear(noise=stats.norm(1, 0.1)), ValueError, "noise must be above 0.*-inf"),
        (lambda: Linear(noise=stats.uniform(1, -1)), ValueError, "noise must be above 0"),
        (lambda: Linear(noise=stats.randint(1, 3)), ValueError, "use a Mixture"),
        (lambda: Linear(noise=stats.gamma), ValueError, "lacks its parameters"),
        (lambda: Linear(noise=NOISES, likelihood="probit"), ValueError, "not both"),
        (lambda: Besov(2, scale=SCALES), ValueError, "scale must be a finite number"),
        (
            lambda: GaussianProcess(lengthscale=stats.gamma([1, 2]), dim=2),
            ValueError,
            "list of distributions",
        ),
        (lambda: GaussianProcess(lengthscale=[LENGTHS] * 21, dim=21), LimitError, "at most 20"),
        (lambda: GaussianProcess(period=1), ValueError, "period goes with"),
        (lambda: PosteriorMean(PROCESS).check(5000), LimitError, "4,096"),
        (
            lambda: PosteriorMean(GaussianProcess("rbf", [LENGTHS] * 4, 4, likelihood="probit")),
            LimitError,
            "at most 3",
        ),
        (lambda: PosteriorMean(Linear(1)).sample_settings([1], [1]), ValueError, "no random setting"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()
