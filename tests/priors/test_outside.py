"""A prior, a solver and a likelihood from outside the package are full citizens."""

import inspect
import pickle
from dataclasses import dataclass, replace

import numpy as np
import outside_likelihood
import outside_prior
import outside_uses
import pandas as pd
import pytest
from outside_likelihood import Counts
from outside_prior import Enumeration, Steps
from outside_uses import log_rate, rates, steps
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_calibrated, command, engines, prompts, rms

from posterior_icl import (
    Besov,
    Conditioned,
    ConvergenceError,
    GaussianProcess,
    LatentPrior,
    Likelihood,
    Linear,
    Mixture,
    PosteriorMean,
    Prior,
    Solver,
    evaluate,
    score,
)
from posterior_icl.bench.work import user_code
from posterior_icl.inference import Diagnostics, Particles, derive, normals
from posterior_icl.likelihoods import GaussianNoise
from posterior_icl.priors import from_description
from posterior_icl.transformer import load_transformer
from posterior_icl.transformer.constructions import ExactMapTransformer

NAMES = ["steps", "counted_steps", "rates", "mixed", "mixed_counts"]
for_each_prior = pytest.mark.parametrize("prior", [getattr(outside_uses, name) for name in NAMES], ids=NAMES)


def test_they_are_short():
    assert len(inspect.getsource(outside_prior).splitlines()) <= 40
    assert len(inspect.getsource(outside_likelihood).splitlines()) <= 20


def on_a_grid(component, x):
    """Return the log prior and f at x for every task, or for a fine grid of them. No solver is used."""
    if isinstance(component, Steps):
        f = np.array([sign * np.sign(x[:, 0] - knot) for knot in np.linspace(-2, 2, 9) for sign in (1, -1)])
        return np.full(18, -np.log(18)), f
    z = np.linspace(-7, 7, 1401)[:, None]
    return stats.norm.logpdf(z[:, 0]) + np.log(0.01), log_rate(z, x) if component is rates else z @ x.T


def quadrature(prior, x, y, x_query):
    """Return each task's log weight and g at the queries, and the law of a response there."""
    is_count = isinstance(prior.components[0].likelihood, Counts)

    def law(f):
        return stats.poisson(np.exp(f)) if is_count else stats.norm(f, 0.5)

    log_weights, at_queries = [], []
    for component, weight in zip(prior.components, prior.weights, strict=True):
        log_prior, f = on_a_grid(component, x)
        log_likelihood = law(f).logpmf(y) if is_count else law(f).logpdf(y)
        log_weights.append(np.log(weight) + log_prior + log_likelihood.sum(axis=1))
        at_queries.append(on_a_grid(component, x_query)[1])
    responses = law(np.concatenate(at_queries))
    return np.concatenate(log_weights), responses.mean(), responses


@engines
@for_each_prior
@pytest.mark.parametrize("method", ["auto", "prior"])
def test_the_posterior_is_that_of_quadrature(prior, method, engine):
    tasks = prior.sample(6, 4, 3)
    found = PosteriorMean(prior, method, draws=20_000, **engine).posterior(*prompts(tasks))
    for row in range(6):
        log_weights, g, _ = quadrature(prior, *prompts(tasks, row))
        mean = softmax(log_weights) @ g
        std = np.sqrt(softmax(log_weights) @ (g - mean) ** 2)
        is_exact = np.isinf(found.ess[row])
        assert rms((found.mean[row] - mean) / (found.mc_error[row] + 1e-6)) < 4
        np.testing.assert_allclose(found.std[row], std, rtol=1e-6 if is_exact else 0.15, atol=1e-6)
        assert found.log_evidence[row] == pytest.approx(
            logsumexp(log_weights), abs=1e-6 if is_exact else 0.15
        )


@for_each_prior
def test_quantiles_draws_and_densities_are_those_of_quadrature(prior):
    oracle, tasks = PosteriorMean(prior), prior.sample(1, 3, 2)
    prompt = prompts(tasks, 0)
    log_weights, g, responses = quadrature(prior, *prompt)
    weights, y = softmax(log_weights), tasks.y_query[0]
    density = weights @ (responses.pmf(y) if hasattr(responses.dist, "pmf") else responses.pdf(y))
    np.testing.assert_allclose(oracle.log_density(*prompt, y), np.log(density), atol=0.15)
    for noise, cdf in ((True, responses.cdf), (False, lambda values: g <= values)):
        upper = oracle.quantiles(*prompt, 0.8, noise=noise)
        assert (weights @ cdf(upper - 1e-9) < 0.83).all() and (weights @ cdf(upper + 1e-9) > 0.77).all()
        assert oracle.quantiles(*prompt[:2], prompt[2][1:], 0.8, noise=noise) == pytest.approx(upper[1:])
    draws = oracle.sample(*prompt, 1000)
    np.testing.assert_allclose(draws.mean(axis=0), weights @ g, atol=0.2 * draws.std(axis=0).max() + 1e-3)


@for_each_prior
def test_evaluate_finds_the_oracle_calibrated_and_best(prior):
    tasks = prior.sample(150, 3, 8)
    posterior = PosteriorMean(prior).posterior(*prompts(tasks))
    gaps = ((posterior.mean - tasks.truth) ** 2 - posterior.std**2).mean(axis=1)
    assert abs(gaps.mean()) < 3.5 * stats.sem(gaps)
    assert abs((tasks.y_query - tasks.truth).mean()) < 3.5 * stats.sem((tasks.y_query - tasks.truth).ravel())
    table = evaluate(
        {"mean": lambda x, y, x_query: y.mean(1)[:, None] + 0 * x_query[..., 0]}, prior, 3, 60, 8
    )
    assert table.set_index("predictor").loc["mean", "bayes_ratio"] > 1.2


@pytest.mark.parametrize("name", ["steps", "rates", "mixed", "mixed_counts"])
def test_train_bench_export_and_the_checkpoint(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prior, own = getattr(outside_uses, name), f"--prior outside_uses:{name}"
    small = (
        "--layers 1 --heads 1 --width 8 --hidden 8 --lengths 2 4 --steps 4 --batch 8 --validation-prompts 2"
    )
    for _ in range(2):  # the second finds its own run
        assert command(f"train {own} {small} --report-every 4 --out model").exit_code == 0
    model = load_transformer("model")
    assert model.prior == prior and prior == model.prior != Steps(knots=8)
    assert command(f"train --prior outside_uses:counted_steps {small} --out model").exit_code == 1

    size = "--n 3 --tasks 12 --queries 2"
    result = command(f"bench {own} --model model {size} --out run")
    assert result.exit_code == 0 and "another prior" not in result.output
    benched = pd.read_csv("run/risks.csv").query("predictor == 'transformer'")
    assert len(benched) and np.isfinite(benched["risk"]).all()

    assert command(f"export {own} {size} --out tasks.npz").exit_code == 0
    with np.load("tasks.npz") as saved:
        scored = score("tasks.npz", {"mine": model(saved["x"], saved["y"], saved["x_query"])}, force=True)
    pd.testing.assert_frame_equal(scored, evaluate({"mine": model}, prior, 3, 12, 2), check_dtype=False)


@for_each_prior
def test_descriptions_and_pickles_keep_the_prior_and_files_hold_no_code(prior):
    read = from_description(prior.describe(), prior.probes())
    assert read == pickle.loads(pickle.dumps(prior)) == prior and hash(read) == hash(prior)
    with pytest.raises(ValueError, match="build it again"):
        read.sample(20, 1)
    with pytest.raises(ValueError, match="build it again"):
        PosteriorMean(read)([0.5], [1.0], [0.5])


def steps_with(**members):
    """Return a prior whose class has been edited, and kept its name."""
    solver = {"solver": lambda self, tolerance: Enumeration(self, tolerance)}
    return type("Steps", (Steps,), solver | members)()


def test_an_edit_to_the_tasks_or_to_the_solver_is_noticed():
    rarely_other = steps_with(table=lambda self, x: Steps.table(self, np.where(x > 3, -x, x)))
    assert steps_with() == steps != rarely_other
    assert rarely_other.describe() == steps.describe()  # only the probes can tell
    assert from_description(steps.describe(), steps.probes()) != rarely_other

    def with_solver(factor):
        class Edited(Enumeration):
            def condition(self, batch, refinement):
                return replace(super().condition(batch, refinement), variance=factor)

        return steps_with(solver=lambda self, tolerance: Edited(self, tolerance))

    assert user_code([with_solver(1)]) == user_code([with_solver(1)]) != user_code([with_solver(2)])

    class Doubled(Counts):
        def mean(self, f):
            return 2 * np.exp(f)

    assert replace(rates) == rates != replace(rates, likelihood=Doubled())


def test_the_noise_of_a_latent_prior_follows_its_settings():
    plain = LatentPrior(log_rate, 1)
    assert replace(plain, noise=0.3).likelihood == GaussianNoise(0.3)
    assert replace(plain, likelihood=Counts()) == rates
    with pytest.raises(ValueError, match="not both"):
        replace(rates, noise=0.3)
    with pytest.raises(ValueError, match="instance of a Likelihood"):
        replace(plain, likelihood=Counts)
    with pytest.raises(TypeError, match="derive from Likelihood"):
        type("Skewed", (GaussianNoise,), {})


@dataclass(frozen=True)
class Unsolved(Prior):
    noise: float = 0.5

    def draw(self, keys):
        return lambda x: normals(keys, 1) * x[..., 0]


@dataclass(frozen=True)
class Positive(Linear):
    def coefficients(self, keys):
        return np.abs(super().coefficients(keys))


class Counted(Linear):
    likelihood = Counts()


class Shifted(Besov):
    def sample(self, *arguments, **keywords):
        tasks = super().sample(*arguments, **keywords)
        return replace(tasks, y=tasks.y + 1, truth=tasks.truth + 1)


class Squared(GaussianProcess):
    def values(self, *arguments):
        return [each**2 for each in super().values(*arguments)]


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (Unsolved(), "Unsolved defines no solver"),
        (Positive(1), "Positive redefines coefficients but inherits solver from Linear"),
        (Counted(1), "redefines likelihood"),
        (Shifted(2), "redefines sample"),
        (Squared(), "redefines values"),
    ],
)
def test_a_prior_whose_posterior_is_unknown_is_an_error_alone_and_mixed(prior, message):
    with pytest.raises(ValueError, match=message):
        evaluate({}, prior, 4, 10)
    with pytest.raises(ValueError, match=message):
        PosteriorMean(Mixture([Linear(1, inputs=prior.default_inputs), prior]))


@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
@pytest.mark.parametrize("prior", [Unsolved(), Positive(1, noise=1.0), Counted(1, scale=0.3)])
def test_plain_prior_draws_still_give_its_own_posterior(prior):
    tasks = prior.sample(600, 2, 4)
    assert_calibrated(PosteriorMean(prior, "prior", draws=4000).posterior(*prompts(tasks)), tasks)


def test_prior_draws_refuse_a_prior_whose_tasks_are_not_its_functions():
    with pytest.raises(ValueError, match="redefines sample but inherits draw"):
        PosteriorMean(Shifted(2), "prior")([0.5], [1.0], [0.5])


def test_a_subclass_that_only_presets_its_parent_keeps_the_solver():
    class Narrow(Linear):
        def __init__(self):
            super().__init__(dim=2, scale=0.1)

    prompt = prompts(Narrow().sample(3, 4, 2))
    np.testing.assert_array_equal(
        PosteriorMean(Narrow())(*prompt), PosteriorMean(Linear(2, scale=0.1))(*prompt)
    )


@pytest.mark.parametrize("method", ["auto", "prior"])
def test_probabilities_are_not_weighed_against_densities(method):
    with pytest.raises(ValueError, match="Counts and GaussianNoise would weigh probabilities"):
        PosteriorMean(Mixture([rates, Linear(1)]), method)


def test_a_setting_cannot_take_the_place_of_a_method():
    with pytest.raises(TypeError, match="cannot have a setting 'weights'"):

        class Weighted(Prior):
            weights: tuple = (0.3, 0.7)


def test_the_hand_built_transformer_refuses_what_its_proof_does_not_cover():
    for prior in (Linear(1), steps_with(likelihood=Counts(), bound=3.0)):
        with pytest.raises(ValueError, match="bounded functions and Gaussian noise"):
            ExactMapTransformer(prior.functions(4))


class LikelihoodWeighting(Solver):
    """A sampler from outside: each replicate weighs its own draws from the prior."""

    is_exact = False

    def draws(self, refinement):
        return 64 * 4**refinement

    def condition(self, batch, refinement):
        z = normals(derive(batch.keys, refinement), self.draws(refinement)).reshape(len(batch.y), 1, 16, -1)
        f = z[..., None] * batch.x[:, None, None, None, :, 0]
        runs = Particles(self.prior.likelihood.log_likelihood(batch.y[:, None, None, None], f))
        slope = np.vecdot(runs.weights, z)
        spread = np.vecdot(Particles(runs.log_total).weights, np.vecdot(runs.weights, z**2) - slope**2)
        at = batch.x_query[:, None, :, 0]
        diagnostics = Diagnostics(Particles(runs.log_weights.reshape(len(z), 1, -1)).ess)
        return Conditioned(
            runs.log_mean, slope[..., None] * at[:, None], spread[..., None] * at**2, diagnostics
        )


class Sampled(Unsolved):
    def solver(self, tolerance):
        return LikelihoodWeighting(self, tolerance)


def test_an_outside_sampler_is_refined_until_it_meets_the_tolerance():
    prompt = prompts(Sampled().sample(200, 4, 2))
    known = PosteriorMean(Linear(1, noise=0.5)).posterior(*prompt)
    found = PosteriorMean(Sampled(), tolerance=0.05).posterior(*prompt)
    assert (found.mc_error <= 0.05 * found.std).all() and (found.ess >= 400).all()
    assert 0.7 < rms((found.mean - known.mean) / found.mc_error) < 1.5
    with pytest.raises(ConvergenceError, match="draws=64") as caught:
        PosteriorMean(Sampled(), tolerance=0.05, draws=64)(*prompt)
    assert pickle.loads(pickle.dumps(caught.value)).diagnostic in ("mc_error", "low_ess", "evidence_error")


def answering(answer, is_exact=True):
    members = {"condition": lambda self, batch, refinement: answer(batch), "is_exact": is_exact}
    solver = type("Faulty", (Solver,), members)
    return PosteriorMean(steps_with(solver=lambda self, tolerance: solver(self, tolerance)))


def exact(batch, log_evidence=0.0, mean=0.0, variance=1.0):
    ones = np.ones(batch.x_query.shape[:2])
    return Conditioned.exact(np.full(len(ones), log_evidence), mean * ones, variance * ones)


@pytest.mark.parametrize(
    ("oracle", "error", "message"),
    [
        (answering(exact, is_exact=False), ValueError, r"Faulty gave log_evidence of shape \[1, 1, 1\]"),
        (answering(lambda batch: None), ValueError, "Faulty.condition must return a Conditioned"),
        (answering(lambda batch: exact(batch, mean=np.nan)), ConvergenceError, "not finite"),
        (answering(lambda batch: exact(batch, variance=np.nan)), ConvergenceError, "not finite"),
        (answering(lambda batch: exact(batch, log_evidence=np.nan)), ConvergenceError, "NaN"),
        (answering(lambda batch: exact(batch, log_evidence=-np.inf)), ConvergenceError, "no_support"),
        (answering(lambda batch: batch.y.fill(0) or exact(batch)), ValueError, "no distribution"),
    ],
)
def test_a_faulty_solver_is_an_error(oracle, error, message):
    y = np.ones(1)
    with pytest.raises(error, match=message):
        oracle([0.5], y, [0.5, 0.7])
        oracle.quantiles([0.5], y, [0.5])
    assert y == 1


class Bounded(Likelihood):
    def sample(self, rng, f):
        return f + rng.uniform(-0.3, 0.3, f.shape)

    def log_prob(self, y, f):
        return np.where(np.abs(y - f) <= 0.3, -np.log(0.6), -np.inf)

    def mean(self, f):
        return f


def test_a_likelihood_that_rules_tasks_out():
    oracle = PosteriorMean(LatentPrior(lambda z, x: z @ x.T, 1, likelihood=Bounded()))
    found = oracle.posterior([1.0, 1.0], [0.9, 1.1], [1.0])
    known = stats.truncnorm(0.8, 1.2)
    assert found.mean[0] == pytest.approx(known.mean(), abs=4 * found.mc_error[0])
    assert found.std[0] == pytest.approx(known.std(), rel=0.1)
    assert found.log_evidence == pytest.approx(np.log(np.diff(stats.norm.cdf([0.8, 1.2]))[0] / 0.36), abs=0.2)
    with pytest.raises(ConvergenceError) as caught:
        oracle([1.0, 1.0], [0.0, 1.0], [1.0])
    assert caught.value.diagnostic == "no_support"


def test_a_component_that_rules_the_prompt_out_gets_no_weight():
    prior = Mixture([LatentPrior(lambda z, x: z @ x.T, 1, likelihood=Bounded()), Linear(1, noise=0.5)])
    prompt = [1.0, 1.0], [0.0, 1.0], [1.0]
    found = PosteriorMean(prior).posterior(*prompt)
    assert found.component_probs.tolist() == [0, 1]
    np.testing.assert_allclose(found.mean, PosteriorMean(prior.components[1])(*prompt))
