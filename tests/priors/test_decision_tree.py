"""`DecisionTree`, against sums over every tree."""

import itertools
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle.test_devices import WAITS, strictly
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_calibrated, engines, prompts

from posterior_icl import DecisionTree, LimitError, Linear, Mixture, PosteriorMean
from posterior_icl.inference import Batch
from posterior_icl.kernels import select_backend, torch_backend
from posterior_icl.priors.decision_tree.cells import list_cells
from posterior_icl.priors.decision_tree.statistics import cell_statistics
from posterior_icl.priors.records import from_description

SMALL = DecisionTree(dim=3, depth=2, noise=0.3, scale=1.5)
NOISELESS = DecisionTree(dim=5, depth=3, noise=0)


class EveryTree:
    """Given its splits a tree is a Gaussian process, whose kernel tells whether two points share a leaf."""

    def __init__(self, prior, x, y, x_query):
        n = len(y)
        points = np.concatenate([x, x_query])
        all_splits = np.array(list(itertools.product(range(prior.dim), repeat=2**prior.depth - 1)))
        nodes = np.zeros((len(all_splits), len(points)), dtype=int)
        for _ in range(prior.depth):
            coordinates = all_splits[np.arange(len(all_splits))[:, None], nodes]
            nodes = 2 * nodes + np.where(points[np.arange(len(points)), coordinates] > 0, 2, 1)
        kernels = prior.scale**2 * (nodes[:, :, None] == nodes[:, None])
        of_y = kernels[:, :n, :n] + prior.noise**2 * np.eye(n)
        inverses = np.linalg.inv(of_y)
        log_likelihoods = -0.5 * (inverses @ y @ y + np.linalg.slogdet(math.tau * of_y).logabsdet)
        self.log_evidence = logsumexp(log_likelihoods) - math.log(len(all_splits))
        self.weights = softmax(log_likelihoods)
        self.means = kernels[:, n:, :n] @ inverses @ y
        covariances = kernels[:, n:, n:] - kernels[:, n:, :n] @ inverses @ kernels[:, :n, n:]
        self.variances = np.diagonal(covariances, axis1=1, axis2=2)
        self.mean = self.weights @ self.means
        gaps = self.means - self.mean
        self.covariance = np.tensordot(self.weights, covariances + gaps[:, :, None] * gaps[:, None], 1)

    def at_queries(self, noise):
        return stats.norm(self.means, np.sqrt(self.variances + noise**2))


def assert_is_exact(prior, prompt, **engine):
    found = PosteriorMean(prior, **engine).posterior(*prompt)
    expected = EveryTree(prior, *prompt)
    np.testing.assert_allclose(found.mean, expected.mean, atol=1e-9)
    np.testing.assert_allclose(found.std**2, np.diag(expected.covariance), atol=1e-9)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-8)
    assert not found.mc_error.any()


def condition(prior, x, y, x_query, backend="numba"):
    batch = Batch(x, y, x_query, np.arange(len(y)), select_backend(backend, "cpu"))
    return prior.solver(0.1).condition(batch, 0)


@engines
@pytest.mark.parametrize(("dim", "depth"), [(1, 1), (1, 4), (2, 3), (3, 3), (7, 2), (35, 1)])
@pytest.mark.parametrize("n", [0, 1, 12])
def test_the_posterior_is_that_over_every_tree(dim, depth, n, engine):
    prior = replace(SMALL, dim=dim, depth=depth)
    assert_is_exact(prior, prompts(prior.sample(1, n, 5), 0), **engine)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    data=st.data(),
    dim=st.integers(1, 4),
    depth=st.integers(1, 2),
    noise=st.floats(0.05, 5),
    scale=st.floats(0.1, 3),
)
def test_any_prompt_gets_the_posterior_over_every_tree(data, dim, depth, noise, scale):
    """The inputs repeat and have zeros, and the responses are not from the prior."""
    point = st.lists(st.sampled_from([-1.0, -0.0, 0.0, 1e-300, 2.0]), min_size=dim, max_size=dim)
    y = np.array(data.draw(st.lists(st.floats(-4, 4), max_size=8)))
    points = np.array(data.draw(st.lists(point, min_size=len(y) + 2, max_size=len(y) + 2)))
    assert_is_exact(DecisionTree(dim, depth, noise, scale), (points[2:], y, points[:2]))


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(("dim", "depth", "n"), [(7, 3, 9), (7, 3, 2000), (11, 2, 400), (11, 2, 9000)])
def test_groups_of_any_size_give_the_statistics_of_each_cell(dim, depth, n, backend):
    tasks = DecisionTree(dim, depth).sample(2, n)
    backend = select_backend(backend, "cpu")
    found = backend.get(cell_statistics(backend, tasks.x, tasks.y, depth))[:, 1]
    cells = list_cells(dim, depth)
    for subset, start in zip(cells.subsets, cells.starts, strict=False):
        subset = subset[subset >= 0]
        places = (tasks.x[1][:, subset] > 0) @ 2 ** np.arange(len(subset))
        for place in range(2 ** len(subset)):
            y = tasks.y[1][places == place]
            expected = (len(y), y.mean(), len(y) * y.var()) if len(y) else (0, 0, 0)
            assert tuple(found[:, start + place]) == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("n", [20, 100])
def test_the_posterior_is_calibrated_on_the_published_trees(n):
    tasks = DecisionTree().sample(150, n, 64)
    assert_calibrated(PosteriorMean(DecisionTree()).posterior(*prompts(tasks)), tasks)


@engines
def test_a_tiny_noise_loses_no_precision(engine):
    prior = DecisionTree(dim=1, depth=2, noise=1e-10)
    x, y, x_query = prompts(prior.sample(1, 10_000, 4), 0)
    posterior = PosteriorMean(prior, **engine).posterior(x, y, x_query)
    log_evidence = 0
    for side in (False, True):
        own = y[(x[:, 0] > 0) == side]
        mean = math.fsum(own) / len(own)
        at = (x_query[:, 0] > 0) == side
        np.testing.assert_allclose(posterior.mean[at], mean, rtol=0, atol=1e-14)
        np.testing.assert_allclose(posterior.std[at], 1e-10 / math.sqrt(len(own)), rtol=1e-4)
        log_evidence += stats.norm.logpdf(own, mean, 1e-10).sum() + stats.norm.logpdf(mean)
        log_evidence += math.log(1e-10 * math.sqrt(math.tau / len(own)))
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.01)


@engines
def test_rounding_does_not_choose_among_trees_that_all_fit_badly(engine):
    prior = DecisionTree(dim=10, depth=4)
    prompt = prompts(prior.sample(10, 60, 32))
    small, tiny = (
        PosteriorMean(replace(prior, noise=it), **engine).posterior(*prompt) for it in (1e-5, 1e-12)
    )
    np.testing.assert_allclose([tiny.mean, tiny.std], [small.mean, small.std], atol=1e-4)
    np.testing.assert_allclose(tiny.log_evidence, 1e14 * small.log_evidence, rtol=1e-6)


@engines
def test_an_answer_depends_on_its_own_prompt_alone(engine):
    prior = DecisionTree(6, 3)
    x, y, x_query = prompts(prior.sample(5, 30, 7))
    oracle = PosteriorMean(prior, **engine)
    together = oracle(x, y, x_query)
    np.testing.assert_allclose(oracle(x[3, ::-1], y[3, ::-1], x_query[3, 2:4]), together[3, 2:4], atol=1e-12)
    np.testing.assert_allclose(oracle.prefixes(x, y)[:, 9], oracle(x[:, :9], y[:, :9], x[:, 9:10])[:, 0])
    np.testing.assert_array_equal(
        oracle.sample(x, y, x_query, 9)[3], oracle.sample(x[3], y[3], x_query[3], 9)
    )
    assert oracle(x, y, x_query[:, :0]).shape == (5, 0)
    assert oracle(x[:0], y[:0], x_query[:0]).shape == (0, 7)
    assert oracle.quantiles(x, y, x_query[:, :0]).shape == (5, 0, 2)
    assert oracle.log_density(x, y, x_query[:, :0], y[:, :0]).shape == (5, 0)


def test_weighing_prior_draws_gives_the_same_posterior():
    prompt = prompts(SMALL.sample(4, 4, 6))
    exact = PosteriorMean(SMALL).posterior(*prompt)
    weighed = PosteriorMean(SMALL, "prior", draws=50_000).posterior(*prompt)
    assert (np.abs(weighed.mean - exact.mean) < 4.5 * weighed.mc_error).all()
    assert (np.abs(weighed.log_evidence - exact.log_evidence) < 4.5 / np.sqrt(weighed.ess)).all()


def test_a_mixture_weighs_trees_by_their_evidence():
    components = [SMALL, replace(SMALL, depth=1), Linear(3)]
    prompt = prompts(SMALL.sample(1, 4, 2), 0)
    log_evidences = [EveryTree(each, *prompt).log_evidence for each in components[:2]]
    log_evidences.append(PosteriorMean(components[2]).posterior(*prompt).log_evidence)
    found = PosteriorMean(Mixture(components)).posterior(*prompt)
    np.testing.assert_allclose(found.component_probs, softmax(log_evidences), atol=1e-10)


@engines
def test_joint_draws_have_the_posterior_mean_and_covariance(engine):
    prior = replace(SMALL, dim=2, depth=3)
    prompt = prompts(prior.sample(1, 3, 8), 0)
    expected = EveryTree(prior, *prompt)
    gaps = PosteriorMean(prior, **engine).sample(*prompt, 20_000) - expected.mean
    for errors in (gaps, gaps[:, :, None] * gaps[:, None] - expected.covariance):
        assert (np.abs(errors.mean(axis=0)) < 4.5 * errors.std(axis=0) / math.sqrt(len(gaps))).all()


@engines
def test_quantiles_and_densities_are_exact_even_in_a_mixture(engine):
    components = [SMALL, replace(SMALL, depth=1, noise=0.5)]
    prompt = prompts(SMALL.sample(1, 6, 4), 0)
    expected = [EveryTree(each, *prompt) for each in components]
    shares = softmax([each.log_evidence for each in expected])
    weights = np.concatenate([share * each.weights for share, each in zip(shares, expected, strict=True)])
    oracle = PosteriorMean(Mixture(components), **engine)

    def of_response(method, values):
        pairs = zip(expected, components, strict=True)
        return weights @ np.concatenate([method(it.at_queries(prior.noise), values) for it, prior in pairs])

    for level in (1e-4, 0.5, 0.95):
        found = oracle.quantiles(*prompt, level, noise=True)
        np.testing.assert_allclose(of_response(lambda it, y: it.cdf(y), found), level, rtol=1e-6)
    y_query = np.array([-9.0, -1.0, 0.3, 4.0])
    densities = of_response(lambda it, y: it.pdf(y), y_query)
    np.testing.assert_allclose(oracle.log_density(*prompt, y_query), np.log(densities), atol=1e-6)


def test_each_point_has_its_exact_gaussians():
    x, y, x_query = prompts(SMALL.sample(1, 6, 3))
    (mixture,) = condition(SMALL, x, y, x_query).distribution(0)
    expected = EveryTree(SMALL, x[0], y[0], x_query[0])
    assert logsumexp(mixture.log_weights) == pytest.approx(expected.log_evidence)
    for query, point in enumerate(x_query[0]):
        exact = mixture.at_point(point)
        means, variances = exact.moments(np.arange(len(exact.log_weights)), point[None])
        for value in (-2, 0.1, 1):
            found = np.exp(exact.log_weights) @ stats.norm.cdf(value, means, np.sqrt(variances))
            assert found[0] == pytest.approx((expected.weights @ expected.at_queries(0).cdf(value))[query])


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("scale", [1e-3, 1.0, 50.0])
@pytest.mark.parametrize("n", [0, 1, 6, 40])
def test_no_noise_is_the_limit_of_little_noise(n, scale, backend):
    prior = replace(NOISELESS, scale=scale)
    prompt = prompts(prior.sample(20, n, 6))
    limit = condition(prior, *prompt, backend)
    noise = 1e-11 * scale
    near = condition(replace(prior, noise=noise), *prompt)
    np.testing.assert_allclose(np.asarray(limit.mean), near.mean, atol=1e-6 * scale)
    np.testing.assert_allclose(np.asarray(limit.variance), near.variance, atol=1e-6 * scale**2)
    log_factor = np.asarray(limit.diagnostics.surplus)[..., None] * math.log(math.sqrt(math.tau) * noise)
    np.testing.assert_allclose(np.asarray(limit.log_evidence), near.log_evidence + log_factor, atol=1e-6)


def test_the_fewest_leaves_win_however_unlikely_their_values():
    """Only the first coordinate keeps the two equal responses together."""
    prior = DecisionTree(dim=2, depth=1, noise=0)
    x = np.array([[[1.0, 1.0], [1.0, -1.0]]])
    found = condition(prior, x, np.full((1, 2), 300.0), np.array([[[-1.0, 1.0], [2.0, 2.0]]]))
    assert found.diagnostics.surplus.item() == 1
    assert found.log_evidence.item() == pytest.approx(stats.norm.logpdf(300) - math.log(2 * math.sqrt(2)))
    np.testing.assert_allclose([found.mean.ravel(), found.variance.ravel()], [[0, 300], [1, 0]], atol=1e-12)


@engines
def test_rounded_responses_give_the_same_answer(engine):
    x, y, x_query = prompts(NOISELESS.sample(30, 25, 6))
    oracle = PosteriorMean(NOISELESS, **engine)
    expected = oracle.posterior(x, y, x_query)
    signs = np.random.default_rng(0).choice([-1, 0, 1], y.shape)
    single = y.astype(np.float32)
    for rounded in (single, single + signs * np.spacing(single), y + 1e-15 * signs):
        found = oracle.posterior(x.astype(np.float32), rounded, x_query)
        np.testing.assert_allclose([found.mean, found.std], [expected.mean, expected.std], atol=1e-6)


@pytest.mark.parametrize("value", [0.0, 1.0, -4.0])
def test_close_leaves_are_told_apart(value):
    x = np.random.default_rng(0).standard_normal((50_000, 3))
    x[:, 1] = np.abs(x[:, 1])
    x[0, 1] = -1
    y = value + 1e-4 * (x[:, 1] < 0)
    found = PosteriorMean(DecisionTree(3, 1, noise=0))(x, y, [[1, 1, 1], [1, -1, 1]])
    np.testing.assert_allclose(found, [value, value + 1e-4], rtol=0, atol=1e-12)


@engines
def test_data_that_no_tree_fits_are_an_error(engine):
    x, y, x_query = prompts(NOISELESS.sample(3, 200, 2))
    oracle = PosteriorMean(NOISELESS, **engine)
    ramp = 1e-7 * np.arange(200)  # each step could be rounding, but not all of them together
    for spoilt in (y[1] + 1e-4 * (np.arange(200) == 7), ramp):
        with pytest.raises(ValueError, match=r"no task of the prior fits .* of prompt 1 "):
            oracle(x, np.stack([y[0], spoilt, y[2]]), x_query)
    unfitted = condition(NOISELESS, x[:1], ramp[None], x_query[:1])
    assert unfitted.log_evidence.item() == -math.inf
    assert np.isfinite([unfitted.mean.ravel(), unfitted.variance.ravel()]).all()


def test_without_noise_the_draws_and_quantiles_pass_through_the_examples():
    x, y, _ = prompts(NOISELESS.sample(2, 12))
    oracle = PosteriorMean(NOISELESS)
    assert np.abs(oracle.sample(x, y, x, 50) - y[:, None]).max() < 1e-12
    assert np.abs(oracle.quantiles(x, y, x) - y[..., None]).max() < 1e-9


@pytest.mark.parametrize("noise", [0.1, 0])
def test_the_torch_backend_keeps_to_the_rules_of_a_gpu(noise, monkeypatch):
    monkeypatch.setattr(torch_backend, "_budget", lambda device: 2**28)  # as on a large GPU
    prior = DecisionTree(6, 3, noise)
    tasks = prior.sample(16, 20, 3)
    oracle = PosteriorMean(prior, backend="torch")
    _, alone = strictly(lambda: oracle(*prompts(tasks, [0])))
    found, together = strictly(lambda: oracle(*prompts(tasks)))
    assert together == alone
    assert sum(together[name] for name in WAITS) <= 4
    np.testing.assert_allclose(found, PosteriorMean(prior)(*prompts(tasks)), atol=1e-9)
    assert strictly(lambda: oracle.sample(*prompts(tasks), 2))[0].shape == (16, 2, 3)


def test_the_prior_survives_pickling_and_description():
    for prior in (DecisionTree(), NOISELESS, replace(SMALL, inputs="ball")):
        assert pickle.loads(pickle.dumps(prior)) == from_description(prior.describe()) == prior


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"depth": 0}, ValueError, "depth must be"),
        ({"dim": 2.5}, ValueError, "dim must be"),
        ({"noise": -1}, ValueError, "noise must be"),
        ({"scale": 0}, ValueError, "scale must be"),
        ({"depth": 13}, LimitError, "depth from 1 to 12"),
        ({"dim": 1025}, LimitError, "dim from 1 to 1024"),
        ({"depth": 7}, LimitError, "lower dim or depth"),
        ({"dim": 1024, "depth": 12}, LimitError, "lower dim or depth"),
        ({"noise": 1e-200}, LimitError, "use noise=0"),
    ],
)
def test_faulty_settings_and_sizes_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        PosteriorMean(DecisionTree(**keywords)).check(10)
