"""Two-layer ReLU networks: their posterior against brute force, and the kernels against plain formulas."""

import pickle
from dataclasses import replace
from functools import cache

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle.test_devices import WAITS, strictly
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_agrees, assert_calibrated, engines, prompts, rms

from posterior_icl import ConvergenceError, LimitError, Linear, Mixture, PosteriorMean, ReluNetwork, audit
from posterior_icl.inference import Batch
from posterior_icl.kernels import HOST, select_backend, torch_backend
from posterior_icl.kernels.numba_backend import networks
from posterior_icl.priors.records import from_description
from posterior_icl.priors.relu_network import chains, solver
from posterior_icl.priors.relu_network.path import Path, wide_kernel

SMALL = ReluNetwork(dim=2, hidden=3, noise=0.5, scale=1.5)
QUICK = ReluNetwork(dim=5, hidden=10)
TORCH = select_backend("torch", "cpu")


class Annealer(solver.NetworkSolver):
    def without_evidence(self):
        return None


class ByAnnealing(ReluNetwork):
    """Takes the solver that gives the evidence, in every call."""

    def solver(self, tolerance):
        return Annealer(self, tolerance)


@cache
def weighed_draws(n):
    """Return a prompt of `SMALL`, and plain prior draws: their log-likelihoods and values at the queries."""
    x, y, x_query = prompts(SMALL.sample(1, n, 4, seed=n), 0)
    rng = np.random.default_rng(0)
    inner = rng.standard_normal((600_000, 3, 2))
    outer = rng.standard_normal((600_000, 1, 3))
    f = 1.5 * np.sqrt(2 / 3) * (outer @ np.maximum(inner @ np.concatenate([x, x_query]).T, 0))[:, 0]
    return (x, y, x_query), stats.norm.logpdf(y, f[:, :n], 0.5).sum(1), f[:, n:]


def summary(log_likelihoods, means, variances=0.0):
    weights = softmax(log_likelihoods)
    mean = weights @ means
    return {
        "mean": mean,
        "std": np.sqrt(weights @ ((means - mean) ** 2 + variances)),
        "mc_error": np.sqrt(weights**2 @ (means - mean) ** 2),
        "ess": 1 / (weights @ weights),
        "log_evidence": logsumexp(log_likelihoods) - np.log(len(weights)),
        "component_probs": 1.0,
    }


def test_draws_have_the_covariance_of_the_wide_limit():
    x = np.random.default_rng(0).standard_normal((4, 2))
    f = SMALL.functions(200_000)(x)
    np.testing.assert_allclose(f.var(axis=0), 1.5**2 * (x**2).sum(1), rtol=0.03)
    np.testing.assert_allclose(np.cov(f.T), wide_kernel(1.5 * x[None])[0], atol=0.02 * f.var(axis=0).max())


@pytest.mark.parametrize("n", [1, 7])
def test_the_posterior_agrees_with_brute_force(n):
    prompt, log_likelihoods, f = weighed_draws(n)
    posterior = PosteriorMean(SMALL, tolerance=0.03).posterior(*prompt)
    assert_agrees(posterior, summary(log_likelihoods, f), 0.01)


@engines
def test_each_backend_agrees_with_brute_force(engine):
    prompt, log_likelihoods, f = weighed_draws(7)
    assert_agrees(PosteriorMean(SMALL, **engine).posterior(*prompt), summary(log_likelihoods, f), 0.05)


def test_with_little_noise_the_posterior_agrees_with_weighted_hidden_layers():
    prior = ReluNetwork(dim=3, hidden=8, noise=1e-4)
    x, y, x_query = prompts(prior.sample(1, 5, 4), 0)
    inner = np.random.default_rng(0).standard_normal((100_000, 3, 8))
    features = np.maximum(np.concatenate([x, x_query]) @ inner, 0) / 2
    joint = features @ features.mT
    covariance = joint[:, :5, :5] + 1e-8 * np.eye(5)
    precision = np.linalg.inv(covariance)
    log_likelihoods = -0.5 * (precision @ y @ y + np.linalg.slogdet(2 * np.pi * covariance)[1])
    smoother = joint[:, 5:, :5] @ precision
    variances = (features[:, 5:] ** 2).sum(2) - np.vecdot(smoother, joint[:, 5:, :5])
    posterior = PosteriorMean(prior, tolerance=0.05).posterior(x, y, x_query)
    assert_agrees(posterior, summary(log_likelihoods, smoother @ y, variances), 0.02)


def test_quantiles_joint_draws_and_densities_agree_with_brute_force():
    prompt, log_likelihoods, f = weighed_draws(7)
    weights = softmax(log_likelihoods)
    expected = summary(log_likelihoods, f)
    oracle = PosteriorMean(SMALL, tolerance=0.05)
    below = np.einsum("m,mql->ql", weights, f[..., None] < oracle.quantiles(*prompt, [0.1, 0.5, 0.9]))
    assert np.abs(below - [0.1, 0.5, 0.9]).max() < 0.025
    error = np.cov(oracle.sample(*prompt, 4000).T) - np.cov(f.T, aweights=weights)
    assert np.abs(error / np.outer(expected["std"], expected["std"])).max() < 0.15
    y_query = expected["mean"] + expected["std"]
    densities = weights @ stats.norm.pdf(y_query, f, 0.5)
    np.testing.assert_allclose(oracle.log_density(*prompt, y_query), np.log(densities), atol=0.06)


def test_a_mixture_weighs_the_network_by_its_evidence():
    prompt, log_likelihoods, f = weighed_draws(7)
    line = Linear(dim=2, noise=1.0)
    evidences = (
        summary(log_likelihoods, f)["log_evidence"],
        PosteriorMean(line).posterior(*prompt).log_evidence,
    )
    # These weights make the two equally likely afterwards.
    mixture = Mixture([SMALL, line], softmax(-np.array(evidences)))
    np.testing.assert_allclose(PosteriorMean(mixture).posterior(*prompt).component_probs, 0.5, atol=0.04)


def test_prior_draws_agree_with_brute_force():
    prompt, log_likelihoods, f = weighed_draws(1)
    assert_agrees(PosteriorMean(SMALL, "prior").posterior(*prompt), summary(log_likelihoods, f), 0.02)


def test_the_spread_over_seeds_is_the_claimed_error():
    prompt = prompts(QUICK.sample(1, 12, 16), 0)
    answers = [PosteriorMean(QUICK, seed=seed).posterior(*prompt) for seed in range(24)]
    spread = np.std([each.mean for each in answers], axis=0, ddof=1)
    assert 1 / 1.5 < rms(spread) / rms([each.mc_error for each in answers]) < 1.5
    assert np.std([each.log_evidence for each in answers]) < 0.2


@engines
def test_chains_agree_with_annealing(engine, monkeypatch):
    prior = ByAnnealing(dim=16, hidden=16, noise=0.3)
    prompt = prompts(prior.sample(1, 16, 32), 0)
    expected = PosteriorMean(prior, tolerance=0.05).posterior(*prompt)
    monkeypatch.delattr(solver, "survey")  # so that the chains cannot hand the prompt over
    found = PosteriorMean(ReluNetwork(16, 16, 0.3), **engine).posterior(*prompt)
    assert rms(found.mean - expected.mean) < 1.5 * rms(np.hypot(found.mc_error, expected.mc_error))
    assert rms(found.std / expected.std - 1) < 0.08


def test_the_evidence_is_computed_only_when_it_is_read(monkeypatch):
    prior = ReluNetwork(dim=16, hidden=16, noise=0.3)
    x, y, x_query = prompts(prior.sample(2, 8, 3))
    expected = PosteriorMean(ByAnnealing(16, 16, 0.3)).posterior(x, y, x_query).log_evidence
    oracle = PosteriorMean(prior)
    with monkeypatch.context() as patch:
        patch.delattr(solver, "survey")  # which only the annealer calls by this name
        posterior = oracle.posterior(x, y, x_query)
        np.testing.assert_array_equal(posterior.mean, oracle(x, y, x_query))
    y[:] = 0
    copied = pickle.loads(pickle.dumps(posterior))
    np.testing.assert_allclose([posterior.log_evidence, copied.log_evidence], [expected, expected])


def test_chains_that_cannot_move_hand_the_prompt_over(monkeypatch):
    prior = ReluNetwork(dim=16, hidden=16, noise=0.3)
    prompt = prompts(prior.sample(1, 24, 8), 0)
    expected = PosteriorMean(ByAnnealing(16, 16, 0.3), tolerance=0.3).posterior(*prompt)
    draw_rounds = chains.draw_rounds
    monkeypatch.setattr(chains, "draw_rounds", lambda *given: draw_rounds(*given[:-1], [0] * len(given[-1])))
    np.testing.assert_array_equal(PosteriorMean(prior, tolerance=0.3)(*prompt), expected.mean)


@pytest.mark.parametrize("prior", [QUICK, ReluNetwork(16, 16)], ids=["annealing", "chains"])
def test_an_answer_depends_on_the_prompt_and_the_seed_alone(prior, monkeypatch):
    x, y, x_query = prompts(prior.sample(3, 6, 4))
    oracle = PosteriorMean(prior)
    together = oracle(x, y, x_query)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr(networks, "_SMALL_WORK", 0)
    for row in range(3):
        alone = oracle(x[row, ::-1], y[row, ::-1], x_query[row, :2])
        np.testing.assert_allclose(alone, together[row, :2], rtol=1e-9)


@engines
def test_empty_repeated_and_zero_inputs(engine):
    x, y, x_query = prompts(SMALL.sample(2, 3, 4))
    oracle = PosteriorMean(SMALL, **engine)
    empty = oracle.posterior(x[:, :0], y[:, :0], x_query)
    assert not empty.mean.any() and np.abs(empty.log_evidence).max() < 1e-12
    np.testing.assert_allclose(empty.std, 1.5 * np.linalg.norm(x_query, axis=2), rtol=0.1)
    assert oracle.sample(x[0, :0], y[0, :0], x_query[0], 5).shape == (5, 4)
    assert oracle(x, y, x_query[:, :0]).shape == (2, 0)
    assert oracle(x[:0], y[:0], x_query[:0]).shape == (0, 4)
    # Every network is 0 at the origin.
    at_origin = oracle.posterior(0 * x[0], y[0], x_query[0])
    assert not at_origin.mean.any()
    assert at_origin.log_evidence == pytest.approx(stats.norm.logpdf(y[0], 0, 0.5).sum(), abs=1e-5)

    repeated = oracle.posterior(x[0].repeat(4, 0), y[0].repeat(4) + np.tile([-0.3, 0.3], 6), x_query[0])
    averaged = PosteriorMean(replace(SMALL, noise=0.25)).posterior(x[0], y[0], x_query[0])
    assert rms((repeated.mean - averaged.mean) / np.hypot(repeated.mc_error, averaged.mc_error)) < 3


def test_the_answer_follows_the_units_of_y():
    x, y, x_query = prompts(SMALL.sample(1, 5, 4), 0)
    usual = PosteriorMean(SMALL).posterior(x, y, x_query)
    tiny = PosteriorMean(ReluNetwork(2, 3, noise=0.5e-30, scale=1.5e-30)).posterior(x, 1e-30 * y, x_query)
    assert rms((1e30 * tiny.mean - usual.mean) / usual.std) < 0.15
    assert tiny.log_evidence + 5 * np.log(1e-30) == pytest.approx(usual.log_evidence, abs=0.2)


def test_the_prior_survives_pickling_and_its_description():
    assert pickle.loads(pickle.dumps(SMALL)) == SMALL == from_description(SMALL.describe())
    assert replace(SMALL, hidden=4) != SMALL


@pytest.mark.parametrize("setting", [{"dim": 0}, {"hidden": 2.5}, {"noise": 0}, {"scale": -1}])
def test_a_faulty_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ReluNetwork(**setting)


def test_the_limits_are_refused():
    with pytest.raises(LimitError, match="hidden"):
        ReluNetwork(hidden=10**6)
    with pytest.raises(LimitError, match="512 examples"):
        PosteriorMean(ReluNetwork()).check(513)
    with pytest.raises(LimitError, match="float64"):
        PosteriorMean(ReluNetwork(noise=1e-7)).check(100)
    with pytest.raises(LimitError, match="tolerance"):
        PosteriorMean(ReluNetwork(hidden=5000), tolerance=0.01).check(100)
    x, y, x_query = prompts(QUICK.sample(1, 20), 0)
    with pytest.raises(LimitError, match="float64"):
        PosteriorMean(QUICK)(1e7 * x, y, x_query)
    with pytest.raises(ConvergenceError, match="far outside"):
        PosteriorMean(QUICK)(x, 1e4 * y, x_query)


def kernel_inputs(dim, hidden, n, backend, precision):
    """Return 2 runs of 16 networks for each of 2 prompts, the models at two positions, and a generator."""
    prior = ReluNetwork(dim, hidden)
    tasks = prior.sample(2, n)
    path = Path(prior, Batch(*prompts(tasks), np.arange(2), backend))
    allowed = np.full(2, precision == 32)
    models = [path.model(np.array(it))._replace(allows_float32=allowed) for it in ([0.1, 0.5], [0.3, 1.0])]
    rng = np.random.default_rng(0)
    return backend.put(rng.standard_normal((2, 2, hidden, dim + 1, 16))), models, rng


sizes = given(
    st.integers(1, 9),
    st.integers(1, 9) | st.just(131),
    st.integers(1, 14),
    st.sampled_from([32, 64]),
    st.sampled_from([1, 16]),
)


@settings(max_examples=15, deadline=None, derandomize=True)
@sizes
def test_collapse_gives_gaussian_likelihoods_and_the_same_draws_on_each_backend(
    dim, hidden, n, precision, stride
):
    found = []
    for backend in (TORCH, HOST):
        weights, models, rng = kernel_inputs(dim, hidden, n, backend, precision)
        normals = backend.put(rng.standard_normal((2, 2, (hidden + n) * stride + 16)))
        found.append(
            (backend.get(backend.networks.collapse(weights, *models, normals)), backend.get(weights))
        )
    features = np.maximum(models[0].x[1] @ weights[1, 1, :, :-1, 9].T, 0)
    old, new = (
        stats.multivariate_normal(cov=it.gain[1] ** 2 * features @ features.T + it.covariance[1]).logpdf(
            it.y[1]
        )
        for it in models
    )
    tolerance = 1e-3 if precision == 32 else 1e-9
    assert found[1][0][1, 1, 9] == pytest.approx(new - old, abs=tolerance)
    for on_torch, on_numba in zip(*found, strict=True):
        np.testing.assert_allclose(on_numba, on_torch, atol=tolerance)


@settings(max_examples=15, deadline=None, derandomize=True)
@sizes
def test_a_move_is_the_same_on_each_backend(dim, hidden, n, precision, stride):
    found = []
    for backend in (TORCH, HOST):
        weights, (_, model), rng = kernel_inputs(dim, hidden, n, backend, precision)
        step_sizes = backend.put(rng.uniform(0.02, 0.1, (2, 2, 16)))
        momenta = backend.put(rng.standard_normal((2, 2, hidden * (dim + 1) * stride + 16)))
        thresholds = backend.put(np.tile([-100.0, 100.0], (2, 2, 8)))
        before = backend.get(weights).copy()
        log_ratios = backend.networks.move(weights, model, step_sizes, np.array([1, 3]), momenta, thresholds)
        found.append((backend.get(log_ratios), backend.get(weights)))
    assert (weights != before)[..., ::2].all() and (weights == before)[..., 1::2].all()
    for on_torch, on_numba in zip(*found, strict=True):
        np.testing.assert_allclose(on_numba, on_torch, atol=2e-3 if precision == 32 else 1e-9)


@pytest.mark.parametrize("backend", [HOST, TORCH], ids=["numba", "torch"])
def test_a_move_that_diverges_is_rejected(backend):
    weights, (_, model), rng = kernel_inputs(3, 2, 10, backend, 32)
    stiff = model._replace(precision=1e3 * model.precision)
    before = backend.get(weights).copy()
    step_sizes = backend.put(rng.uniform(0.3, 0.8, (2, 2, 16)))
    thresholds = backend.full((2, 2, 16), -1.0)
    for steps in range(2, 12):
        momenta = backend.put(rng.standard_normal((2, 2, 8 + 16)))
        backend.networks.move(weights, stiff, step_sizes, np.full(2, steps), momenta, thresholds)
        assert np.abs(backend.get(weights)).max() < 2 * np.abs(before).max()


@pytest.mark.parametrize("prior", [SMALL, ReluNetwork(16, 16)], ids=["annealing", "chains"])
def test_the_torch_backend_keeps_to_the_rules_of_a_gpu(prior, monkeypatch):
    monkeypatch.setattr(torch_backend, "_budget", lambda device: 2**28)
    tasks = prior.sample(4, 4, 3)
    oracle = PosteriorMean(prior, tolerance=0.3, backend="torch")

    def cost(rows):
        means, calls = strictly(lambda: oracle(*prompts(tasks, rows)))
        return means, np.array([calls.total(), sum(calls[name] for name in WAITS)])

    means, costs = zip(*(cost([row]) for row in range(4)), strict=True)
    together, total = cost(np.arange(4))
    np.testing.assert_allclose(together, np.concatenate(means), rtol=1e-6)
    assert (cost([0] * 4)[1] == costs[0]).all()
    assert (total <= 1.5 * np.max(costs, axis=0)).all()
    assert strictly(lambda: oracle.sample(*prompts(tasks, 0), 2))[0].shape == (2, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "n"), [(QUICK, 20), (ReluNetwork(8, 30, noise=1e-3), 24), (ReluNetwork(10, 30), 40)]
)
def test_the_posterior_is_calibrated(prior, n):
    tasks = prior.sample(100, n, 16)
    assert_calibrated(PosteriorMean(prior).posterior(*prompts(tasks)), tasks)


@pytest.mark.slow
def test_the_published_network_passes_the_audit():
    assert audit(ReluNetwork(), n=40, tasks=30).verdict.tolist() == ["pass"]
