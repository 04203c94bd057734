"""`method="prior"` is Lemma 9 to the letter."""

import tracemalloc
from dataclasses import replace

import brute_force
import numpy as np
import pytest
from support import DEFAULT, assert_agrees, engines, prompts, rms

from posterior_icl import Besov, CollapseWarning, ConvergenceError, Mixture, MultiIndex, PosteriorMean

PRIORS = {
    "two-noises": Mixture([Besov(2, noise=0.3), Besov(4, noise=0.6, basis="line")], weights=[1, 2]),
    "low-noise": Besov(2, noise=0.01),
    "long-filter": Besov(3, wavelet="db13", noise=0.5),
    "square": Besov(2, dim=2, noise=0.5),
    "cube": Besov(3, dim=3, noise=1.0),
    "indices": Mixture([MultiIndex(2, noise=0.3, basis="line"), MultiIndex(3, index_dim=2, noise=0.5)]),
}


@engines
@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
@pytest.mark.parametrize("count", [1, 5, 700])
@pytest.mark.parametrize("name", PRIORS)
def test_it_equals_the_formula_on_the_same_draws(name, count, engine):
    prior = PRIORS[name]
    tasks, functions = prior.sample(3, 7, 4), prior.functions(count, n=8)
    posterior = PosteriorMean(prior, "prior", draws=functions, **engine).posterior(*prompts(tasks))
    for row in range(3):
        values = functions(np.concatenate([tasks.x[row], tasks.x_query[row]]))
        expected = brute_force.weigh(values, functions.component, prior, tasks.y[row])
        for field in ("mean", "ess", "log_evidence", "component_probs"):
            np.testing.assert_allclose(
                getattr(posterior, field)[row], expected[field], rtol=1e-10, atol=1e-10
            )
        np.testing.assert_allclose(posterior.std[row], expected["std"], atol=3e-7)


@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
@pytest.mark.parametrize(("alpha", "noise", "n"), [(2, 0.01, 30), (1, 0.1, 5), (3, 0.5, 40)])
def test_screening_single_index_draws_drops_none_that_count(alpha, noise, n):
    prior = MultiIndex(alpha, noise=noise, basis="line")
    tasks, functions = prior.sample(128, n, 2), prior.functions(1000, n=8)
    oracle = PosteriorMean(prior, "prior", draws=functions)
    one_by_one = [oracle(*prompts(tasks, row)) for row in range(0, 128, 8)]
    np.testing.assert_allclose(oracle(*prompts(tasks))[::8], one_by_one, atol=1e-12)


def test_its_own_draws_agree_with_brute_force():
    prior = PRIORS["two-noises"]
    prompt = prompts(prior.sample(1, 3, 8), 0)
    posterior = PosteriorMean(prior, "prior", draws=300_000).posterior(*prompt)
    assert_agrees(posterior, brute_force.posterior(prior, *prompt, 6, 300_000), posterior.ess**-0.5)


def test_the_spread_over_seeds_matches_mc_error():
    prior = Besov(2, noise=0.5)
    prompt = prompts(prior.sample(1, 4, 8), 0)
    answers = [PosteriorMean(prior, "prior", draws=4000, seed=seed).posterior(*prompt) for seed in range(50)]
    ratio = rms(np.std([each.mean for each in answers], axis=0)) / rms([each.mc_error for each in answers])
    assert 1 / 1.5 < ratio < 1.5


@engines
def test_a_collapse_is_marked(engine):
    prior = Besov(2, noise=0.01)
    tasks = prior.sample(2, 512, 8)
    with pytest.warns(CollapseWarning, match='method="auto"'):
        posterior = PosteriorMean(prior, "prior", draws=1000, **engine).posterior(*prompts(tasks))
    assert (posterior.ess < 1.1).all()
    assert (posterior.mc_error > np.abs(posterior.mean - tasks.truth)).all()


@engines
@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("rows", "value", "message"), [(slice(3, 4), np.nan, "NaN"), (slice(None), 1e200, "every log-weight")]
)
def test_weights_that_mean_nothing_are_an_error(rows, value, message, engine):
    functions = Besov(2).functions(200)
    functions.groups[0].coefficients[rows] = value
    with pytest.raises(ConvergenceError, match=message):
        PosteriorMean(Besov(2), "prior", draws=functions, **engine)([0.1, 0.5, 0.7], [0, 0, 0], [0.2])


@engines
@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning", "ignore::RuntimeWarning")
def test_draws_without_any_likelihood_are_ignored(engine):
    functions, prompt = Besov(2).functions(200), ([0.1, 0.5], [0, 0], [0.2])
    functions.groups[0].coefficients[:30] = 1e154
    oracles = (
        PosteriorMean(Besov(2), "prior", draws=draws, **engine) for draws in (functions, functions[30:])
    )
    np.testing.assert_allclose(*(oracle(*prompt) for oracle in oracles), atol=1e-12)


def test_memory_does_not_grow_with_the_draws():
    prompt, peaks = prompts(DEFAULT.sample(2, 2, 4)), []
    for draws in (200_000, 200_000, 2_000_000):
        tracemalloc.start()
        PosteriorMean(DEFAULT, "prior", draws=draws)(*prompt)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2.5 * peaks[1]


def test_functions_of_another_prior_are_refused():
    with pytest.raises(ValueError, match="same prior"):
        PosteriorMean(Besov(2), "prior", draws=replace(Besov(2), alpha=3).functions(4))
    with pytest.raises(ValueError, match='method="prior"'):
        PosteriorMean(Besov(2), draws=Besov(2).functions(4))
