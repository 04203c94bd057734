"""The parts of the search for modes: thinning, the witness, the climb and the pooling."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtr
from user_priors import linear

from posterior_icl import LatentPrior
from posterior_icl.inference import envelope, search
from posterior_icl.inference.envelope import pool
from posterior_icl.inference.fits import PromptLikelihood
from posterior_icl.inference.modes import Mode, find_modes
from posterior_icl.inference.sample import Sample
from posterior_icl.inference.witness import Effort, witness

RUNS = np.arange(16)


def constant(value, y, noise):
    """Return the likelihood of responses `y` around one `value` of the latents [M, 1]."""
    prior = LatentPrior(lambda z, x: value(z) * np.ones(len(x)), 1, noise=noise)
    return PromptLikelihood(prior, np.zeros((len(y), 1)), np.array(y, dtype=float))


def assert_mean_is(values, expected):
    assert abs(np.mean(values) - expected) <= 4.5 * stats.sem(values) + 1e-9 * abs(expected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0, 8), st.integers(20, 200), st.integers(50, 200))
def test_thinning_keeps_the_weight_of_the_best_and_of_the_worst_draws(slope, count, rivals):
    rng = np.random.default_rng(0)
    z = rng.random((1000, 1))
    sample = Sample(z, slope * z[:, 0], rng.random(1000), np.zeros(1000, dtype=int))
    thinned = [sample.thinned(count, rivals, rng) for _ in range(100)]
    assert np.mean([len(each) for each in thinned]) < count + rivals
    for side in (1, -1):
        whole, *parts = (np.exp(it[side * (it.z[:, 0] - 0.5) > 0.3].log_total) for it in (sample, *thinned))
        assert_mean_is(parts, whole)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 40), st.floats(0.3, 3), st.booleans())
def test_the_witness_is_unbiased_however_many_draws_it_drops(n, noise, keeps_rivals):
    rng = np.random.default_rng(n)
    y = np.sort(0.7 + noise * rng.standard_normal(n))  # so that the first examples mislead
    fit = constant(np.asarray, y, noise)
    exact = stats.multivariate_normal(cov=1 + noise**2 * np.eye(n)).logpdf(y) if n else 0
    found = [witness(fit, 1, key, Effort(2048, 8, 16, keeps_rivals), rng).sample for key in range(40)]
    assert_mean_is([math.exp(each.log_total - exact) for each in found], 1)


def test_a_mode_that_starts_badly_is_thinned_at_most_256_times_and_keeps_its_weight():
    fit = constant(np.sign, [-1] * 4 + [1] * 12, noise=0.1)
    seen = witness(fit, 1, 0, Effort(2**16, 8, 2048), np.random.default_rng(0))
    assert seen.draws == pytest.approx(2**16 / 256)
    assert seen.sample.log_total == pytest.approx(fit(np.ones((1, 1)))[0] - math.log(2), abs=0.3)


@pytest.mark.parametrize(("ratio", "worth"), [(0.11, 1), (0.01, 0.1)])
def test_no_draw_is_dropped_while_it_has_a_tenth_of_the_average_likelihood(ratio, worth):
    # The first example gives a rare mode that `ratio` of the others' likelihood, and the second picks it.
    fit = constant(lambda z: 1.0 * (z > 2.5), [0.5 + math.log(ratio), 50], noise=1)
    seen = witness(fit, 1, 0, Effort(2**16, 8, 2048), np.random.default_rng(0))
    assert seen.draws == pytest.approx(worth * 2**16, rel=0.02)


@pytest.mark.parametrize(("noise", "n", "draws"), [(0.01, 3, 2**20), (10, 1, 2**16)])
def test_the_witness_has_the_draws_that_the_manual_promises(noise, n, draws, monkeypatch):
    efforts = []
    monkeypatch.setattr(search, "witness", lambda *given: efforts.append(given[3]) or witness(*given))
    fit = PromptLikelihood(LatentPrior(linear, 3, dim=3, noise=noise), np.eye(3)[:n], np.ones(n))
    search.search(fit, 512, 0, 0, np.random.default_rng(0))
    assert [effort.draws for effort in efforts] == [draws]


def test_the_climb_fits_each_mode_and_knows_who_found_it():
    fit = constant(np.abs, [1.0], noise=1e-3)
    z = np.append(-1.3, np.linspace(0.7, 1.3, 15))[:, None]
    modes = find_modes(fit, Sample(z, fit(z), np.zeros(16), RUNS), 8, np.random.default_rng(0))
    left, right = sorted(modes, key=lambda mode: mode.centre[0])
    np.testing.assert_allclose([left.centre, right.centre], [[-1], [1]], atol=1e-3)
    np.testing.assert_allclose([left.deviations, right.deviations], 1e-3, rtol=0.4)
    assert left.finders.tolist() == (~right.finders).tolist() == (RUNS == 0).tolist()


def pooled_without_the_left(fit, centre, width, modes, draws):
    """Pool modes and a witness with particles that are exact on the right, and have missed the rest."""
    rng = np.random.default_rng(0)
    z = centre + width * rng.standard_normal((2048, 1))
    log_masses = stats.norm.logpdf(z[:, 0]) - stats.norm.logpdf(z[:, 0], centre, width) - math.log(2048)
    tempered = Sample(z, fit(z), log_masses, np.repeat(RUNS, 128))
    return pool(fit, tempered, witness(fit, 1, 0, Effort(draws, 8, 2048), rng), modes, 128, rng)


@pytest.mark.parametrize(("finders", "lone_share"), [(1, 0.5), (2, 0)])
def test_a_mode_that_one_search_found_is_weighed_and_calls_for_more(finders, lone_share):
    right = Mode(np.ones(1), np.eye(1), np.full(1, 1e-7), RUNS >= 0)
    left = replace(right, centre=-np.ones(1), finders=finders > RUNS)
    found = pooled_without_the_left(constant(np.abs, [1.0], noise=1e-7), 1, 1e-7, [right, left], 2**12)
    assert found.shares[1] == pytest.approx(lone_share, abs=0.03)
    assert found.sample.log_total == pytest.approx(math.log(2 * stats.norm.pdf(1)), abs=0.06)


@pytest.mark.parametrize(("finders", "refinement", "missed"), [(3, 0, 1), (4, 0, 0), (3, 1, 0), (1, 1, 0.01)])
def test_even_a_light_mode_that_few_found_calls_for_a_second_attempt(
    finders, refinement, missed, monkeypatch
):
    shares = 0.01 * (np.arange(17) == finders)
    monkeypatch.setattr(search, "pool", lambda *given: pool(*given)._replace(shares=shares))
    found = search.search(constant(np.asarray, [0.0], noise=1), 512, refinement, 0, np.random.default_rng(0))
    assert found.missed_share == missed


def test_a_draw_in_a_scattered_mode_is_not_cut_down_to_its_fragment():
    def value(z):  # the fragments hold a ten-thousandth of the prior, in pieces of 1e-13
        return np.where((z < 0) & (ndtr(z) * 1e9 % 1 < 2e-4), 1.0, z)

    fit = constant(value, [1.0], noise=1e-5)
    rng = np.random.default_rng(0)
    draws = witness(fit, 1, 0, Effort(2**17, 8, 2048), rng).sample
    draws = draws[(draws.z[:, 0] < 0) & (draws.fits > 0)]
    fragments = [
        Mode(z, np.eye(1), np.full(1, 1e-13), run == RUNS) for z, run in zip(draws.z, draws.runs, strict=True)
    ]
    found = pooled_without_the_left(fit, 1, 1e-5, fragments, 2**17).sample
    assert len(draws) > 5
    assert found[found.z[:, 0] < 0].log_total == pytest.approx(draws.log_total, abs=0.05)


def test_a_mode_of_the_promised_mass_is_weighed_though_its_draws_do_not_stand_out(monkeypatch):
    monkeypatch.setattr(envelope, "_FALSE_ALARM", 0)
    fit = constant(lambda z: np.where(ndtr(z) < 3e-5, 1.0002, z), [1.0], noise=2e-4)
    found = pooled_without_the_left(fit, 1, 2e-4, [], 2**20).sample
    draws = witness(fit, 1, 0, Effort(2**20, 8, 2048), np.random.default_rng(0)).sample
    kept, seen = (each[each.z[:, 0] < 0].log_total for each in (found, draws))
    assert kept == pytest.approx(seen, abs=0.05)
