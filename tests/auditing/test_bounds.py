"""The audit's bounds hold the Bayes risk, which exact or independent solvers give."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from faulty_oracles import overconfident
from hypothesis import given, settings
from hypothesis import strategies as st
from support import exact_bayes_risk
from user_priors import besov_as_latents, linear, sparse

from posterior_icl import (
    Barron,
    Besov,
    GaussianProcess,
    LatentPrior,
    Linear,
    Mixture,
    MultiIndex,
    PosteriorMean,
    SparseLinear,
    TaskPool,
    audit,
)
from posterior_icl.auditing.chains import Chains
from posterior_icl.priors.tasks import task_keys


def paths(prior, n, count, steps):
    """Return some tasks, and g at the start and at the ends of each one's chains."""
    tasks = prior.sample(count, n, 8)
    keys = task_keys(prior, count, 0)[:, None]
    chains = Chains(prior, n)
    rng = np.random.default_rng(0)
    found = []
    for *prompt, component, key in zip(tasks.x, tasks.y, tasks.x_query, tasks.component, keys, strict=True):
        chain, member = chains.of_task(component, key)
        found.append(chain.run(prompt, member, key, steps, rng))
    return tasks, np.array(found)


def assert_samples_the_posterior(prior, n, count, steps, least=0.9):
    tasks, found = paths(prior, n, count, steps)
    posterior = PosteriorMean(prior).posterior(tasks.x, tasks.y, tasks.x_query)
    variance = (posterior.std**2).mean(axis=1)
    spread = found[:, 1:].var(axis=1, ddof=1).mean(axis=1) / variance
    error = ((found[:, 1:] - posterior.mean[:, None]) ** 2).mean(axis=(1, 2)) / variance
    margin = 3.5 / np.sqrt(count)
    assert abs(error.mean() - 1) < margin * error.std() + 0.02
    assert least - margin * spread.std() < spread.mean() < 1.02 + margin * spread.std()


UNLIKE_LINES = Mixture([Linear(2, noise=0.5), SparseLinear(2, 1, noise=1, scale=3)], [3, 1])
UNLIKE_SERIES = Mixture([Besov(1.5, noise=0.5, coarse_range=(0, 1)), Besov(4, noise=1, scale=4)], [1, 3])
UNLIKE_INDICES = Mixture([MultiIndex(2, dim=2, noise=0.5), MultiIndex(4, dim=2, noise=0.8, scale=3)], [1, 3])


@pytest.mark.parametrize(
    "prior", [UNLIKE_LINES, UNLIKE_SERIES, UNLIKE_INDICES], ids=["lines", "series", "index"]
)
def test_chains_sample_the_posterior_of_a_mixture(prior):
    assert_samples_the_posterior(prior, 3, 30, 200, least=0.8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        UNLIKE_LINES,
        UNLIKE_SERIES,
        UNLIKE_INDICES,
        MultiIndex(3, dim=3, index_dim=2, noise=1),
        Barron(waves=3),
    ],
)
def test_chains_sample_the_posterior_on_many_prompts(prior):
    assert_samples_the_posterior(prior, 3, 300, 400)


@pytest.mark.parametrize(
    "prior",
    [
        Barron(),
        TaskPool(5, dim=2),
        SparseLinear(6, 2, scale=2),
        Mixture([Besov(2, basis="line"), Besov(4, basis="line")]),
        Mixture([Besov(2, basis="cdv"), Besov(4, basis="cdv"), Besov(3, wavelet="db4")]),
        Besov(3, dim=2, coarse_range=(1, 2)),
        MultiIndex(3, dim=4, index_dim=2),
    ],
)
def test_chains_start_at_the_true_task(prior):
    tasks, found = paths(prior, 2, 4, 4)
    np.testing.assert_allclose(found[:, 0], tasks.truth, atol=1e-5 * np.abs(tasks.truth).max())


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.floats(0.01, 3), st.integers(0, 6), st.integers(1, 20))
def test_the_bounds_hold_however_short_the_chains(dim, noise, n, steps):
    (row,) = audit(Linear(dim, noise), n, 25, steps=steps).itertuples()
    assert 0 <= row.lower <= row.upper
    assert row.lower < row.variance + 4 * row.lower_se
    assert row.upper > row.variance - 4 * np.hypot(row.upper_se, row.variance_se)
    assert row.verdict == "pass"


def test_the_bounds_hold_however_wrong_the_oracle():
    prior = replace(overconfident, noise_factor=6)
    (wrong,) = audit(prior, 6, 40, steps=100).itertuples()
    bayes = exact_bayes_risk(Linear(3, 0.5), 6)
    assert abs(wrong.lower - bayes) < 3 * wrong.lower_se
    assert wrong.upper > 2 * bayes


def test_a_latent_prior_is_bounded_closely():
    (row,) = audit(LatentPrior(linear, 3, dim=3, noise=0.5), 6, 6, steps=200).itertuples()
    assert row.lower == pytest.approx(row.upper, rel=0.1)
    assert (row.verdict, row.note.split(";")[0]) == ("inconclusive", "a verdict needs at least 20 tasks")


def test_the_chains_move_among_many_latents():
    (row,) = audit(Linear(40), 20, 2).itertuples()
    assert row.lower > 0.8 * row.upper


def test_a_built_in_family_with_too_many_latents_gets_no_chain():
    (row,) = audit(Linear(200), 2, 2).itertuples()
    assert np.isnan(row.lower)
    assert "the calibration tests stand alone" in row.note


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "exact", "n", "closeness"),
    [
        (LatentPrior(linear, 5, dim=5, noise=0.5), Linear(5, 0.5), 8, 0.9),
        (LatentPrior(sparse, 12, dim=6, noise=0.3), SparseLinear(6, 3, 0.3), 8, 0.5),
        (besov_as_latents(Besov(2), 4), Besov(2), 16, 0.5),
    ],
)
def test_the_bounds_hold_the_exact_risk_of_priors_written_as_latents(written, exact, n, closeness):
    (row,) = audit(written, n, 100).itertuples()
    bayes = exact_bayes_risk(exact, n)
    assert row.lower - 3 * row.lower_se < bayes < row.upper + 3 * row.upper_se
    assert row.lower > closeness * row.upper
    assert row.verdict == "pass"


def test_a_subclass_that_draws_other_tasks_gets_no_chain():
    @dataclass(frozen=True)
    class Doubled(Linear):
        def coefficients(self, keys):
            return 2 * super().coefficients(keys)

        def solver(self, tolerance):
            return Linear(self.dim, self.noise, 2 * self.scale).solver(tolerance)

    (row,) = audit(Doubled(2), 2, 20, steps=2).itertuples()
    assert np.isnan(row.lower)
    assert (row.upper, row.verdict) == (row.risk, "pass")
    assert "the calibration tests stand alone" in row.note


def test_a_component_without_a_chain_only_loosens_the_lower_bound():
    prior = Mixture([Linear(1, inputs="cube"), GaussianProcess()])
    (row,) = audit(prior, 2, 30, steps=20).itertuples()
    assert 0 < row.lower < row.variance
    assert "GaussianProcess has no Markov chain" in row.note
