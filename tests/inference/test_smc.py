"""Particles, and sequential Monte Carlo on models with known answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax

from posterior_icl.inference import Particles, Targets, smc
from posterior_icl.inference.smc import systematic_ancestors
from posterior_icl.inference.tempering import ESS_TARGET, Tempering, next_rise
from posterior_icl.kernels import select_backend

both = pytest.mark.parametrize(
    "kernels", [select_backend(it, "cpu") for it in ("numba", "torch")], ids=["numba", "torch"]
)


@both
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(0, 1), min_size=1, max_size=9).filter(lambda w: sum(w) > 1e-6),
    st.sampled_from([0.0, 0.4, 1 - 2**-53]),
)
def test_resampling_stays_in_bounds_and_in_proportion(kernels, weights, uniform):
    shares = np.tile([*weights, 0.0], (3, 1)) / sum(weights)
    chosen = kernels.get(
        systematic_ancestors(kernels.put(shares * (1 - 1e-9)), kernels.put(np.full(3, uniform)), 50)
    )
    for row in chosen:
        counts = np.bincount(row, minlength=shares.shape[1])
        assert counts[-1] == 0 and np.abs(counts - 50 * shares[0]).max() <= 1 + 1e-6


@pytest.mark.parametrize("uniform", [0.0, np.nextafter(1, 0)])
def test_resampling_stays_in_bounds_when_the_weights_fall_short_of_one(uniform):
    weights = np.tile([0, 0.5, 0.5 - 1e-9, 0], (3, 1))
    assert set(systematic_ancestors(weights, np.full(3, uniform), 8).ravel()) == {1, 2}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(1, 40), st.integers(0, 100))
def test_a_step_hits_its_target_however_skewed_the_likelihoods(skew, seed):
    misfit = 100 * np.exp(skew * np.random.default_rng(seed).standard_normal((1, 500)))
    weights = softmax(-next_rise(-misfit, np.ones(1), 1.0) * misfit)
    assert 1 / (weights**2).sum() / 500 == pytest.approx(ESS_TARGET, abs=0.01)


def test_tempering_reaches_the_posterior_under_a_skewed_likelihood():
    targets = Tempering(
        lambda z, examples: -np.exp(20 * (z[:, 0] + 3)) * examples.stop, 1, 1, 24, np.random.default_rng(0)
    )
    particles = smc(targets.start(16, 256), targets)
    axis = np.linspace(-8, 0, 80_001)
    density = stats.norm.pdf(axis) * np.exp(-np.exp(20 * (axis + 3)))
    assert np.exp(particles.log_mean).mean() == pytest.approx(density.sum() * 1e-4, rel=0.15)
    assert particles.state["z"].mean() == pytest.approx(axis @ density / density.sum(), abs=0.02)


@both
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([0.3, 0.8, np.inf]))
def test_resampling_keeps_each_runs_mean_weight_and_its_own_particles(kernels, seed, below):
    rng = np.random.default_rng(seed)
    log_weights = -900 + rng.normal(size=(2, 3, 8)) * 3 * rng.random((2, 3, 1))
    labels = np.arange(48.0).reshape(2, 1, 24)
    before = Particles(kernels.put(log_weights.copy()), {"label": kernels.put(labels.copy())})
    after = before.resampled(kernels.put(rng.random((2, 3))), kernels, below=below)
    np.testing.assert_allclose(kernels.get(after.log_mean), logsumexp(log_weights, axis=2) - np.log(8))
    found = kernels.get(after.state["label"]).reshape(2, 3, 8)
    assert (found // 8 == np.arange(6).reshape(2, 3, 1)).all()
    is_healthy = kernels.get(before.ess) >= 8 * below
    assert (found == labels.reshape(2, 3, 8))[is_healthy].all()
    np.testing.assert_allclose(kernels.get(after.ess)[~is_healthy], 8)
    assert np.array_equal(kernels.get(before.log_weights), log_weights)


class RandomWalk(Targets):
    """A bootstrap filter: a Gaussian random walk that is seen through unit noise."""

    resample_below = 0.5

    def __init__(self, observations, rng):
        self.waiting, self.rng, self.is_finished = list(observations), rng, False

    def reweight(self, particles):
        position = particles.state["position"] + self.rng.normal(size=particles.state["position"].shape)
        log_likelihood = stats.norm.logpdf(self.waiting.pop(0), position)
        self.is_finished = not self.waiting
        return particles.updated(log_likelihood, position=position)

    def uniforms(self, runs):
        return self.rng.random((1, runs))


def test_the_same_smc_filters_a_state_space_model_without_bias():
    rng, steps, runs = np.random.default_rng(0), np.arange(1, 11), 2000
    exact = stats.multivariate_normal(cov=np.minimum.outer(steps, steps) + np.eye(10))
    observations = exact.rvs(random_state=rng)
    start = Particles(np.zeros((1, runs, 32)), {"position": np.zeros((1, runs * 32))})
    ratios = np.exp(smc(start, RandomWalk(observations, rng)).log_mean[0] - exact.logpdf(observations))
    assert stats.sem(ratios) < 0.03
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))


def test_joining_and_filling_keep_each_run_apart_and_its_total_weight():
    one = Particles(np.log([[[1.0], [2.0]]]), {"z": np.array([[10.0, 20.0]])})
    other = Particles(np.log([[[3.0, 4.0], [5.0, 6.0]]]), {"z": np.array([[30.0, 40.0, 50.0, 60.0]])})
    joined = one.joined(other).filled_up(4)
    assert joined.state["z"].tolist() == [[10, 30, 40, 0, 20, 50, 60, 0]]
    assert np.exp(joined.log_total) == pytest.approx(np.array([[8, 13]]))
    joined[[0]] = other.filled_up(4)
    assert np.exp(joined.log_total) == pytest.approx(np.array([[7, 11]]))
