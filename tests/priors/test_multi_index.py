"""The default method on multi-index priors."""

import math

import brute_force
import numpy as np
import pytest
from scipy import stats
from support import assert_agrees, assert_calibrated, engines, prompts, rms

from posterior_icl import Mixture, MultiIndex, PosteriorMean
from posterior_icl.inference import Batch, Particles
from posterior_icl.inference.smc import log_sum_exp
from posterior_icl.kernels import HOST
from posterior_icl.priors.multi_index import solver
from posterior_icl.priors.multi_index.annealing import Annealer
from posterior_icl.priors.multi_index.chart import Chart, orthonormalise
from posterior_icl.priors.multi_index.frames import FrameMixture, log_volume
from posterior_icl.priors.multi_index.surrogate import Links, cooling_schedule

slow = pytest.mark.slow


def mixture(alphas=(2, 4), index_dims=(1,), **options):
    return Mixture([MultiIndex(alpha, index_dim=p, **options) for p in index_dims for alpha in alphas])


PAPER = mixture((2, 2.5, 3, 4), noise=0.01, basis="line")


@pytest.mark.parametrize(
    ("prior", "depth"),
    [
        (mixture(dim=5, noise=0.2, basis="line"), 4),
        (mixture(dim=3, noise=0.3, basis="line", coarse_range=(0, 1)), 4),
        (mixture(dim=3, noise=0.7, basis="cdv", wavelet="db2"), 4),
        (mixture(dim=1, noise=0.5), 4),
        (mixture(index_dims=(2,), dim=3, noise=1.0), 3),
        (Mixture([MultiIndex(2, 4, 1, noise=0.7), MultiIndex(3, 4, 2, noise=1.0)], [0.3, 0.7]), 3),
    ],
    ids=["line", "shifted", "cdv", "d=1", "p=2", "both"],
)
def test_short_noisy_prompts_agree_with_brute_force(prior, depth):
    prompt = prompts(prior.sample(1, n=4, queries=6, seed=2), 0)
    expected = brute_force.posterior(prior, *prompt, depth, 300_000, per_direction=20)
    # Draws that share a direction are not independent, and its effective size does not know.
    expected["mc_error"] *= 2
    expected["ess"] /= 4
    assert_agrees(PosteriorMean(prior, tolerance=0.03).posterior(*prompt), expected, 0.03)


@pytest.mark.parametrize(
    ("prior", "n", "count"),
    [
        (PAPER, 30, 100),
        (PAPER, 10, 24),
        (PAPER, 512, 40),
        (mixture((4,), dim=3, noise=1e-4), 500, 16),
        (mixture(index_dims=(1, 2)), 300, 24),
        (mixture(dim=20, noise=0.01), 600, 24),
        pytest.param(PAPER, 30, 2000, marks=slow),
        pytest.param(PAPER, 10, 400, marks=slow),
        pytest.param(mixture(index_dims=(2,), basis="line"), 10, 200, marks=slow),
        pytest.param(mixture(index_dims=(2,)), 256, 200, marks=slow),
        pytest.param(mixture(dim=20, basis="line"), 10, 200, marks=slow),
        pytest.param(mixture(dim=20, basis="line", noise=0.01), 512, 200, marks=slow),
    ],
)
def test_risk_equals_the_mean_posterior_variance(prior, n, count):
    tasks = prior.sample(count, n, queries=32)
    posterior = PosteriorMean(prior).posterior(*prompts(tasks))
    assert_calibrated(posterior, tasks)
    assert rms(posterior.mc_error / posterior.std) < 0.1


@engines
@pytest.mark.parametrize(
    ("prior", "n"), [(mixture(), 160), (mixture((3,), (2,), dim=3), 120)], ids=["p=1", "p=2"]
)
def test_peaks_and_annealing_find_the_same_posterior(prior, n, engine, monkeypatch):
    prompt = prompts(prior.sample(1, n, 16, seed=1), 0)
    with monkeypatch.context() as patch:
        patch.delattr(solver, "Searches")
        peaks = PosteriorMean(prior, tolerance=0.05, **engine).posterior(*prompt)
    monkeypatch.setattr(solver, "pilot_length", lambda *_: n)
    annealed = PosteriorMean(prior).posterior(*prompt)
    assert rms((peaks.mean - annealed.mean) / annealed.std) < 0.2
    assert rms(peaks.std / annealed.std - 1) < 0.1
    assert abs(peaks.log_evidence - annealed.log_evidence) < 0.45  # the swapped copy alone is log 2


def test_the_spread_over_seeds_matches_mc_error():
    prompt = prompts(PAPER.sample(1, 30, 16), 0)
    answers = [PosteriorMean(PAPER, seed=seed).posterior(*prompt) for seed in range(50)]
    ratio = rms(np.std([each.mean for each in answers], axis=0)) / rms([each.mc_error for each in answers])
    assert 1 / 1.5 < ratio < 1.5


@pytest.mark.parametrize("n", [20, 200])
def test_an_answer_ignores_the_batch_the_other_queries_and_the_order(n):
    prior = mixture()
    oracle, tasks = PosteriorMean(prior), prior.sample(3, n, 5)
    x, y, x_query = prompts(tasks, 1)
    assert oracle(x[::-1], y[::-1], x_query[2:3]) == pytest.approx(oracle(*prompts(tasks))[1, 2:3], abs=1e-7)


def test_no_examples_no_queries_and_no_prompts():
    oracle, point = PosteriorMean(mixture(coarse_range=(0, 1))), np.full((1, 5), 0.2)
    empty = oracle.posterior(np.empty((0, 5)), [], point)
    assert empty.mean == pytest.approx(1, abs=0.02)
    assert empty.log_evidence == pytest.approx(0, abs=0.05)
    assert oracle(point, [0.3], np.empty((0, 5))).shape == (0,)
    assert oracle(np.empty((0, 3, 5)), np.empty((0, 3)), np.empty((0, 2, 5))).shape == (0, 2)


@pytest.mark.parametrize("n", [30, 200])
def test_zero_responses_on_the_sphere(n):
    x = orthonormalise(np.random.default_rng(0).normal(size=(n + 4, 5, 1)))[..., 0].astype(np.float32)
    posterior = PosteriorMean(mixture()).posterior(x[:n], np.zeros(n), x[n:])
    assert np.abs(posterior.mean).max() < 0.02
    assert posterior.std.max() < 0.1


def test_annealing_reaches_the_true_noise_however_skewed_the_likelihood():
    prior = MultiIndex(3, dim=2, noise=1e-3, basis="line")
    batch = Batch(*prompts(prior.sample(1, 40)), np.array([0]))
    links = Links((0,), (1.0,), (prior.series,), (prior.noise,), dim=2, index_dim=1)
    annealer = Annealer(links, HOST, batch.x, batch.y, batch.keys)
    schedule, angles = cooling_schedule(links, 40, 0.15), np.linspace(0, 2 * np.pi, 2**16, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)])[None, None]
    levels = np.array([annealer.evaluate(model, circle)[0][0, 0] for model in schedule])
    assert schedule[-1].precisions == pytest.approx(1e6, rel=0.2)
    # The effective share that exact draws from one temperature keep on the next.
    log_z = log_sum_exp(levels)
    kept = np.exp(2 * log_z[1:] - log_z[:-1] - log_sum_exp(2 * levels[1:] - levels[:-1]))
    assert np.median(kept) > 0.5
    runs = annealer.anneal(schedule, 16, 64).log_weights.ravel()
    assert log_sum_exp(runs) - math.log(1024) == pytest.approx(log_z[-1] - math.log(2**16), abs=0.4)


@pytest.mark.parametrize(("dim", "index_dim"), [(3, 1), (4, 2)])
def test_densities_of_frames_integrate_to_one(dim, index_dim):
    rng, count = np.random.default_rng(0), 40_000
    cloud = orthonormalise(0.4 * rng.normal(size=(256, dim, index_dim)) + np.eye(dim, index_dim))
    fitted = FrameMixture.fit(HOST, np.ascontiguousarray(cloud.T)[None])
    inverse = np.exp(-fitted.log_density(fitted.draw(np.array([1]), count)))
    assert inverse.mean() == pytest.approx(1, abs=4 * inverse.std() / count**0.5)

    # A chart covers the frames of one orientation, which are half of them.
    chart = Chart(np.broadcast_to(cloud[0], (count, dim, index_dim)))
    cauchy = stats.multivariate_t(np.zeros(chart.angle_count), df=0.5, seed=0)
    angles = cauchy.rvs(count)
    if index_dim == 2:
        cauchy = stats.multivariate_t(np.zeros(chart.tilt_count), df=1, seed=0)
        angles = np.column_stack([cauchy.rvs(count), rng.uniform(-np.pi, np.pi, count)])
    log_density = cauchy.logpdf(angles[:, : chart.tilt_count]) - (index_dim - 1) * math.log(2 * math.pi)
    volumes = np.exp(chart.frames(angles)[1] - log_density - log_volume(dim, index_dim))
    assert volumes.mean() == pytest.approx(0.5, abs=4 * volumes.std() / count**0.5)


@pytest.mark.parametrize("n", [6, 200])
def test_the_moments_are_those_of_the_draws_that_the_solver_hands_over(n):
    prior = mixture(index_dims=(1, 2), dim=3, noise=0.3, coarse_range=(1e3, 1e3 + 1))
    own = solver.MultiIndexSolver(prior, 0.3)
    x, y, x_query = prompts(prior.sample(2, n, 3))
    answer = own.condition(Batch(x, y, x_query, np.arange(2), plan=own.plans(x, np.ones(2))[0]), 1)
    for component in {each.component for each in answer.distribution(1)}:
        parts = [each for each in answer.distribution(1) if each.component == component]
        draws = Particles(np.concatenate([each.log_weights for each in parts]))
        moments = [each.moments(np.arange(len(each.log_weights)), x_query[1]) for each in parts]
        means, variances = map(np.concatenate, zip(*moments, strict=True))
        runs = Particles(answer.log_evidence[1, component])
        mean = runs.weights @ answer.mean[1, component]
        variance = answer.variance[1, component] + runs.weights @ (answer.mean[1, component] - mean) ** 2
        assert runs.log_mean == pytest.approx(draws.log_total)
        assert mean == pytest.approx(draws.weights @ means, abs=1e-8)
        assert variance == pytest.approx(draws.weights @ (variances + (means - mean) ** 2))
