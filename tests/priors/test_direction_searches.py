"""The searches for the directions of a short prompt: their moves, their pooling, and what they may miss."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import prompts

from posterior_icl import Mixture, MultiIndex, PosteriorMean
from posterior_icl.inference import Particles
from posterior_icl.kernels import HOST, select_backend
from posterior_icl.priors.multi_index.annealing import Annealer, rare_shares
from posterior_icl.priors.multi_index.frames import FrameMixture, GramSchmidt, closeness
from posterior_icl.priors.multi_index.surrogate import Links, cooling_schedule

PAPER = Mixture([MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
NEEDLES = MultiIndex(4, dim=3, noise=0.001)
SHAPES = [(1, 1), (2, 1), (5, 1), (2, 2), (3, 2), (6, 2)]  # dim, index_dim


def links_of(prior):
    parts = prior.components
    series, noises = zip(*((it.series, it.noise) for it in parts), strict=True)
    return Links(tuple(range(len(parts))), prior.weights, series, noises, prior.dim, parts[0].index_dim)


def annealer_of(prior, tasks, backend=HOST):
    x, y, keys = map(backend.put, (tasks.x, tasks.y, np.arange(len(tasks.y))))
    return Annealer(links_of(prior), backend, x, y, keys)


def gaps_over_errors(one, other):
    squared_errors = one.mc_error**2 + other.mc_error**2
    return np.sqrt(((one.mean - other.mean) ** 2).mean(axis=-1) / squared_errors.mean(axis=-1))


@pytest.mark.parametrize("index_dim", [1, 2])
def test_both_backends_give_the_same_evidence_and_force(index_dim):
    prior = Mixture([MultiIndex(alpha, index_dim=index_dim, noise=0.05 * alpha) for alpha in (2, 3)])
    tasks = prior.sample(2, 25)
    frames = GramSchmidt(np.random.default_rng(0).normal(size=(2, index_dim, 5, 32))).frames
    torch_backend = select_backend("torch", "cpu")
    for surrogate in cooling_schedule(links_of(prior), 25, 0.15)[::-3]:
        expected = annealer_of(prior, tasks).evaluate(surrogate, frames, with_force=True)
        found = annealer_of(prior, tasks, torch_backend).evaluate(surrogate, torch_backend.put(frames), True)
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(torch_backend.get(one), other, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("index_dim", [1, 2])
def test_the_force_is_the_gradient_of_the_fit(index_dim):
    prior = MultiIndex(3, dim=4, index_dim=index_dim)
    tasks = prior.sample(1, 20)
    surrogate = cooling_schedule(links_of(prior), 20, 0.15)[-2]
    vectors, shift = np.random.default_rng(0).normal(size=(2, 1, index_dim, 4, 16))

    def fit(vectors):  # the log determinant does not depend on y, so this difference is free of it
        frames = GramSchmidt(vectors).frames
        silent = Annealer(links_of(prior), HOST, tasks.x, 0 * tasks.y, np.arange(1))
        return (
            annealer_of(prior, tasks).evaluate(surrogate, frames)[0] - silent.evaluate(surrogate, frames)[0]
        )

    frames = GramSchmidt(vectors)
    force = frames.pull_back(annealer_of(prior, tasks).evaluate(surrogate, frames.frames, with_force=True)[1])
    slopes = (fit(vectors + 1e-7 * shift) - fit(vectors - 1e-7 * shift)) / 2e-7
    np.testing.assert_allclose((force * shift).sum((1, 2)), slopes[:, 0], rtol=1e-4, atol=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(SHAPES), st.floats(0.02, 2), st.integers(0, 2**31))
def test_weighed_draws_of_the_pooled_mixture_are_uniform(shape, width, seed):
    dim, index_dim = shape
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(1, index_dim, dim, 2)).repeat(128, axis=-1)
    cloud = GramSchmidt(centres + width * rng.normal(size=centres.shape)).frames
    mixture = FrameMixture.fit(HOST, cloud)
    drawn = mixture.draw(np.array([seed]), 2**13)
    uniform = GramSchmidt(rng.normal(size=drawn.shape)).frames
    assert np.allclose(closeness(drawn[..., :64], drawn[..., :64])[0].diagonal(), index_dim)

    def probe(frames):  # it tells signs, columns and turns apart, and is largest on the cloud
        return np.exp((frames[0] * cloud[0, ..., :1]).sum((0, 1)))

    weighed = probe(drawn) * np.exp(-mixture.log_density(drawn)[0])
    error = np.hypot(weighed.std(), probe(uniform).std()) / 2**6.5
    assert weighed.mean() == pytest.approx(probe(uniform).mean(), abs=4 * error)


def test_the_pooled_mixture_fits_the_turn_of_a_pair():
    rng = np.random.default_rng(0)
    cloud = GramSchmidt(rng.normal(size=(1, 2, 5, 1)) + 0.01 * rng.normal(size=(1, 2, 5, 512))).frames
    drawn = FrameMixture.fit(HOST, cloud).draw(np.arange(1), 1024)
    assert np.median(closeness(cloud[..., :1], drawn)) > 1.999


@pytest.mark.parametrize(("finders", "once", "seldom"), [(1, 1, 1), (5, 0, 1), (16, 0, 0)])
def test_a_mode_that_few_searches_found_is_noticed(finders, once, seldom):
    tasks = NEEDLES.sample(1, 30, seed=1)
    annealer = annealer_of(NEEDLES, tasks)
    schedule = cooling_schedule(links_of(NEEDLES), 30, 0.15)
    found = annealer.resample(annealer.anneal(schedule, 16, 64), 64)
    frames = found.state["frames"].copy()
    frames[..., 64 * finders :] = np.roll(frames[..., 64 * finders :], 1, axis=2)  # these searches go astray
    log_weights = np.where(np.arange(16)[:, None] < finders, 0.0, -50.0) + np.zeros((1, 16, 64))
    shares = rare_shares(annealer, schedule[-1], Particles(log_weights, {**found.state, "frames": frames}))
    assert np.concatenate(shares) == pytest.approx([once, seldom], abs=0.05)


def test_two_seeds_agree_on_prompts_with_rival_directions():
    # On each of these, a single pilot of 256 particles often misses the heaviest mode.
    prompt = prompts(PAPER.sample(400, n=10, queries=32, seed=77), [231, 133, 371, 121, 269])
    one, other = (PosteriorMean(PAPER, seed=seed).posterior(*prompt) for seed in (1, 2))
    assert gaps_over_errors(one, other).max() < 4.5
    assert np.abs(one.log_evidence - other.log_evidence).max() < 0.6


def test_the_search_goes_on_until_it_finds_a_needle():
    # Nine tenths of this posterior lie in a mode that the first round seldom reaches twice.
    tasks = NEEDLES.sample(1000, 7, seed=5)
    x, y = (np.repeat(each[35:36], 8, axis=0) for each in (tasks.x, tasks.y))
    annealer = Annealer(links_of(NEEDLES), HOST, x, y, np.arange(8))
    schedule = cooling_schedule(links_of(NEEDLES), 7, 0.15)
    first_round = logsumexp(annealer.anneal(schedule, 16, 32).log_weights, axis=(1, 2)) - np.log(512)
    answers = [PosteriorMean(NEEDLES, seed=seed).posterior(x[0], y[0], x[0]) for seed in range(8)]
    assert np.ptp(first_round) > 1
    assert np.ptp([each.log_evidence for each in answers]) < 0.4


@pytest.mark.parametrize(("n", "row"), [(10, 347), (16, 217)])
def test_a_fit_no_better_than_chance_is_not_the_end_of_the_search(n, row):
    # Half or more of these posteriors lies in a mode that the first round often misses in all 16 searches.
    prompt = prompts(PAPER.sample(1000, n, queries=32, seed=100), row)
    answers = [PosteriorMean(PAPER, seed=seed).posterior(*prompt) for seed in range(4)]
    assert max(gaps_over_errors(answers[0], each) for each in answers[1:]) < 4.5
    assert np.ptp([each.log_evidence for each in answers]) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "n", "count"),
    [(PAPER, 10, 200), (NEEDLES, 7, 1000), (MultiIndex(2, index_dim=2), 30, 30)],
    ids=["paper", "needles", "p=2"],
)
def test_two_seeds_differ_by_their_mc_error(prior, n, count):
    prompt = prompts(prior.sample(count, n, queries=32))
    gaps = gaps_over_errors(*(PosteriorMean(prior, seed=seed).posterior(*prompt) for seed in (1, 2)))
    assert 0.7 < np.sqrt(np.mean(gaps**2)) < 1.2
    assert (gaps > 4.5).sum() <= 1
