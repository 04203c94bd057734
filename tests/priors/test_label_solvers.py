"""Gaussian functions under labels and counts, against plain prior draws and against quadrature."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle.test_devices import WAITS, strictly
from scipy import special, stats
from support import assert_agrees, engines, prompts, rms

from posterior_icl import GaussianProcess, LatentPrior, LimitError, Linear, Mixture, PosteriorMean, audit
from posterior_icl.inference import Batch
from posterior_icl.kernels import torch_backend
from posterior_icl.priors.label_solvers import LinearLabelSolver

MEANS = {"logistic": special.expit, "probit": special.ndtr, "poisson": np.exp}
each_name = pytest.mark.parametrize("name", MEANS)


def probs(name, y, f):
    g = MEANS[name](f)
    if name == "poisson":
        return np.exp(y * f - g - special.gammaln(y + 1))
    return np.where(y == 1, g, MEANS[name](-f))


def weighted_draws(prior, x, y, x_query, count=100_000):
    """Return f at the queries [count, q] for draws from the prior's definition, and their likelihoods."""
    points = np.concatenate([x, x_query])
    if isinstance(prior, Linear):
        covariance = points @ points.T
    else:
        covariance = np.exp(-0.5 * ((points - points.T) / prior.lengthscale) ** 2)
    f = prior.scale * np.random.default_rng(0).multivariate_normal(0 * points[:, 0], covariance, count)
    return f[:, len(y) :], probs(prior.likelihood_name, y, f[:, : len(y)]).prod(axis=1)


def brute_force(prior, *prompt):
    parts = [weighted_draws(each, *prompt) for each in prior.components]
    g = np.concatenate(
        [MEANS[it.likelihood_name](f) for it, (f, _) in zip(prior.components, parts, strict=True)]
    )
    masses = np.array(prior.weights)[:, None] * [likelihoods / len(f) for f, likelihoods in parts]
    weights = masses.ravel() / masses.sum()
    mean = weights @ g
    return {
        "mean": mean,
        "std": np.sqrt(weights @ (g - mean) ** 2),
        "mc_error": np.sqrt(weights**2 @ (g - mean) ** 2),
        "ess": 1 / (weights @ weights),
        "log_evidence": np.log(masses.sum()),
        "component_probs": masses.sum(axis=1) / masses.sum(),
    }


FAMILIES = {  # the prior for a likelihood, and n
    "weights": (lambda name: Linear(2, scale=0.7, likelihood=name), 6),
    "span": (lambda name: Linear(6, scale=0.3, likelihood=name), 3),
    "process": (lambda name: GaussianProcess(lengthscale=0.3, scale=0.8, likelihood=name), 5),
}


@each_name
@pytest.mark.parametrize("family", FAMILIES)
def test_small_prompts_match_brute_force_on_both_backends(name, family):
    build, n = FAMILIES[family]
    prior = build(name)
    prompt = prompts(prior.sample(1, n, 4), 0)
    found = PosteriorMean(prior, tolerance=0.03).posterior(*prompt)
    assert_agrees(found, brute_force(prior, *prompt), 0.02)
    on_torch, _ = strictly(lambda: PosteriorMean(prior, tolerance=0.03, backend="torch").posterior(*prompt))
    for field in ("mean", "std", "log_evidence"):
        np.testing.assert_allclose(getattr(on_torch, field), getattr(found, field), rtol=1e-5)


def test_a_process_of_low_rank_matches_brute_force():
    prior = GaussianProcess(lengthscale=0.5, likelihood="logistic")
    prompt = prompts(prior.sample(1, 40, 4), 0)
    assert_agrees(PosteriorMean(prior, tolerance=0.03).posterior(*prompt), brute_force(prior, *prompt), 0.02)


@each_name
def test_a_latent_prior_has_the_same_posterior(name):
    linear = Linear(2, scale=0.5, likelihood=name)
    prompt = prompts(linear.sample(1, 6, 4), 0)
    latent = LatentPrior(lambda z, x: 0.5 * z @ x.T, latents=2, dim=2, likelihood=name)
    assert_agrees(PosteriorMean(latent).posterior(*prompt), brute_force(linear, *prompt), 0.1)


def test_a_mixture_weighs_labels_against_counts():
    prior = Mixture([Linear(2, scale=0.7, likelihood=name) for name in MEANS])
    x, y, x_query = prompts(prior.components[0].sample(1, 5, 4), 0)
    oracle = PosteriorMean(prior, tolerance=0.03)
    assert_agrees(oracle.posterior(x, y, x_query), brute_force(prior, x, y, x_query), 0.02)
    assert oracle.posterior(x, y + 2, x_query).component_probs.tolist() == [0, 0, 1]


@each_name
def test_offsets_and_other_features_are_honoured(name):
    """f = 0.8 + 0.5 z x² has the posterior of a grid on z."""
    x, y, x_query = np.array([[0.5], [1.0], [-1.2]]), np.array([0.0, 1, 0]), np.array([[0.3], [2.0]])
    prior = SimpleNamespace(
        dim=1,
        likelihood=Linear(likelihood=name).likelihood,
        whitened=lambda x: (x**2 * [0.3, 0.4], np.full(x.shape[:-1], 0.8)),
    )
    found = LinearLabelSolver(prior, 0.02).condition(Batch(x[None], y[None], x_query[None], np.arange(1)), 0)
    z, step = np.linspace(-12, 12, 2001, retstep=True)
    masses = step * stats.norm.pdf(z) * probs(name, y[:, None], 0.8 + 0.5 * z * x**2).prod(axis=0)
    expected = MEANS[name](0.8 + 0.5 * z * x_query**2) @ masses / masses.sum()
    np.testing.assert_allclose(found.mean[0, 0].mean(axis=0), expected, rtol=0.02)
    assert found.log_evidence.mean() == pytest.approx(np.log(masses.sum()), abs=0.01)


def separate_weights(name, dim, scale):
    """Return a prior, labels at x = I, and the log posterior mass [dim, grid] of each weight on a grid."""
    prior, rng = Linear(dim, scale=scale, likelihood=name), np.random.default_rng(0)
    y = prior.likelihood.sample(rng, scale * rng.normal(size=dim))
    f, step = np.linspace(-15 * scale, 15 * scale, 8001, retstep=True)
    with np.errstate(divide="ignore"):
        return prior, y, f, np.log(step * probs(name, y[:, None], f)) + stats.norm.logpdf(f, 0, scale)


@pytest.mark.parametrize(
    ("name", "dim", "scale", "seeds"),
    [
        ("logistic", 6, 3, 40),
        ("probit", 20, 10, 20),  # importance sampling fails, so these anneal
        pytest.param("logistic", 50, 30, 20, marks=pytest.mark.slow),
    ],
)
def test_separable_labels_match_quadrature_within_an_honest_error(name, dim, scale, seeds):
    prior, y, f, log_masses = separate_weights(name, dim, scale)
    weights, g = special.softmax(log_masses, axis=1), MEANS[name](f)
    mean = weights @ g
    std = np.sqrt(weights @ g**2 - mean**2)
    found = [PosteriorMean(prior, seed=seed).posterior(np.eye(dim), y, np.eye(dim)) for seed in range(seeds)]
    error = rms([(each.mean - mean) / std for each in found])
    assert error < 0.1 and 1 / 1.5 < error / rms([each.mc_error / std for each in found]) < 1.5
    assert rms([each.std / std for each in found]) == pytest.approx(1, abs=0.05)
    assert rms([each.log_evidence - special.logsumexp(log_masses, axis=1).sum() for each in found]) < 0.15


@pytest.mark.parametrize(("dim", "scale", "size"), [(6, 1.5, 1), (30, 3, 0.1)])
def test_rates_with_heavy_tails_have_the_right_moments(dim, scale, size):
    prior, y, f, log_masses = separate_weights("poisson", dim, scale)
    x_query = size * np.random.default_rng(1).normal(size=(4, dim))
    log_weights = special.log_softmax(log_masses, axis=1)
    mean, square = (
        np.exp(special.logsumexp(log_weights + power * x_query[..., None] * f, axis=2).sum(axis=1))
        for power in (1, 2)
    )
    found = PosteriorMean(prior, tolerance=0.05).posterior(np.eye(dim), y, x_query)
    np.testing.assert_allclose(found.mean, mean, rtol=0.1)
    np.testing.assert_allclose(found.std, np.sqrt(square - mean**2), rtol=0.15)


def test_a_huge_count_leaves_the_other_directions_alone():
    prior, x = Linear(2, likelihood="poisson"), np.array([[0.6, -0.8], [0.8, 0.6]])
    found = PosteriorMean(prior, tolerance=0.03).posterior(x, [2, 1e15], x)
    alone = PosteriorMean(prior, tolerance=0.03).posterior(x[:1], [2], x[:1])
    np.testing.assert_allclose(found.mean, [alone.mean[0], 1e15], rtol=0.03)
    np.testing.assert_allclose(found.std, [alone.std[0], 1e15**0.5], rtol=0.05)
    of_huge = stats.norm.logpdf(np.log(1e15)) - np.log(1e15)
    assert found.log_evidence == pytest.approx(alone.log_evidence + of_huge, abs=0.03)


@each_name
@pytest.mark.parametrize("family", FAMILIES)
def test_quantiles_draws_and_probabilities_match_brute_force(name, family):
    build, n = FAMILIES[family]
    prior = build(name)
    x, y, x_query = prompt = prompts(prior.sample(1, n, 3), 0)
    f, likelihoods = weighted_draws(prior, *prompt)
    weights, g, oracle = likelihoods / likelihoods.sum(), MEANS[name](f), PosteriorMean(prior)

    levels = np.array([0.1, 0.5, 0.9])
    below = np.tensordot(weights, g[..., None] <= oracle.quantiles(*prompt, levels), 1)
    assert np.abs(below - levels).max() < 0.03

    values = np.arange(12 if name == "poisson" else 2)
    expected = np.array([weights @ probs(name, value, f) for value in values])
    for value in (0, 1):
        found = oracle.log_density(x, y, x_query, np.full(3, value))
        np.testing.assert_allclose(found, np.log(expected[value]), atol=0.05)
    quantiles = oracle.quantiles(*prompt, levels, noise=True).astype(int)
    cumulative = np.pad(expected.cumsum(axis=0), ((1, 0), (0, 0))).T
    assert (np.take_along_axis(cumulative, quantiles + 1, axis=1) > levels - 0.02).all()
    assert (np.take_along_axis(cumulative, quantiles, axis=1) < levels + 0.02).all()

    inverse = {"logistic": special.logit, "probit": special.ndtri, "poisson": np.log}[name]
    covariance = np.cov(f.T, aweights=weights)
    units = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert np.abs((np.cov(inverse(oracle.sample(*prompt, 4000)).T) - covariance) / units).max() < 0.12


@engines
@each_name
def test_empty_prompts_give_the_prior(name, engine):
    for prior in (Linear(2, likelihood=name), GaussianProcess(dim=2, likelihood=name)):
        oracle, x = PosteriorMean(prior, tolerance=0.03, **engine), np.array([[0.6, 0.8]])  # f is N(0, 1)
        found = oracle.posterior(x[:0], [], x)
        mean, std = {"logistic": (0.5, 0.2083), "probit": (0.5, 12**-0.5), "poisson": (1.6487, 2.1612)}[name]
        assert found.log_evidence == pytest.approx(0, abs=1e-12)
        assert found.mean == pytest.approx(mean, rel=1e-4) and found.std == pytest.approx(std, rel=0.03)
        assert oracle.sample(x[:0], [], x, 3).shape == (3, 1)
        assert oracle(x, [1], x[:0]).shape == (0,)
        assert oracle(np.zeros((0, 3, 2)), np.zeros((0, 3)), np.zeros((0, 4, 2))).shape == (0, 4)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(list(MEANS)),
    family=st.sampled_from([Linear, GaussianProcess]),
    dim=st.integers(1, 8),
    n=st.integers(1, 45),
    scale=st.floats(0.1, 2),
)
def test_an_answer_depends_on_its_own_prompt_alone(name, family, dim, n, scale):
    prior = family(dim=dim, scale=scale, likelihood=name)
    x, y, x_query = prompts(prior.sample(3, n, 3))
    x[:, -1] = x[:, 0]
    oracle, order = PosteriorMean(prior), np.random.default_rng(0).permutation(n)
    together, alone = (
        oracle.posterior(x, y, x_query),
        oracle.posterior(x[1, order], y[1, order], x_query[1, 2:]),
    )
    np.testing.assert_allclose(alone.mean, together.mean[1, 2:], rtol=1e-6)
    assert alone.log_evidence == pytest.approx(together.log_evidence[1], abs=1e-9)


def test_annealing_ignores_the_batch_and_keeps_to_the_rules_of_a_gpu():
    prior = Linear(10, scale=30, likelihood="probit")
    x, y, x_query = prompts(prior.sample(3, 12, 3))
    batch, solver = Batch(x, y, x_query, np.arange(3)), prior.solver(0.1)
    together = solver.condition(batch, refinement=2)
    np.testing.assert_array_equal(solver.condition(batch[np.array([1])], 2).mean[0], together.mean[1])
    on_torch = replace(batch, backend=torch_backend.TorchBackend("cpu"))
    found, _ = strictly(lambda: solver.condition(on_torch, 2).log_evidence.cpu().numpy())
    assert np.median(np.abs(found - together.log_evidence)) < 0.01


@pytest.mark.parametrize("prior", [Linear(4, likelihood="poisson"), GaussianProcess(likelihood="logistic")])
def test_calls_and_waits_do_not_grow_with_the_prompts(prior, monkeypatch):
    monkeypatch.setattr(torch_backend, "_budget", lambda device: 2**28)
    tasks, oracle = prior.sample(1, 8, 3), PosteriorMean(prior, backend="torch")
    one, many = (strictly(lambda rows=rows: oracle(*prompts(tasks, rows)))[1] for rows in ([0], [0] * 8))
    assert many.total() == one.total() and all(many[name] == one[name] for name in WAITS)


@pytest.mark.parametrize(
    ("prior", "n", "message"),
    [
        (GaussianProcess(likelihood="probit"), 4097, "at most 4,096 labels"),
        (Linear(1024, likelihood="logistic"), 10**6, "n times the number of weights"),
    ],
)
def test_sizes_past_the_limits_are_refused_in_advance(prior, n, message):
    with pytest.raises(LimitError, match=message):
        PosteriorMean(prior).check(n)


def test_what_float64_cannot_hold_is_refused():
    x = 1e9 * np.random.default_rng(0).normal(size=(30, 1)) * np.ones(3)
    with pytest.raises(LimitError, match="standardise x"):
        PosteriorMean(Linear(3, likelihood="logistic"))(x, np.arange(30) % 2, x[:1])
    with pytest.raises(LimitError, match=r"rate exp\(f\) is past"):
        PosteriorMean(Linear(1, scale=100, likelihood="poisson"))([], [], [1.0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "n"),
    [
        (Linear(20, likelihood="logistic"), 40),
        (GaussianProcess(scale=2, likelihood="probit"), 30),
        (Linear(3, scale=0.4, likelihood="poisson"), 12),
    ],
)
def test_the_audit_passes(prior, n):
    assert audit(prior, n=n, tasks=100)["verdict"].tolist() == ["pass"]
