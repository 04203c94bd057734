"""The parts of the sampler that uses gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import prompts, rms
from torch.overrides import TorchFunctionMode

from posterior_icl import LatentPrior, Linear, PosteriorMean
from posterior_icl.auditing.gradient_chain import GradientChain, moves_by_gradient
from posterior_icl.inference import normals
from posterior_icl.inference.fits import PromptLikelihood
from posterior_icl.inference.gradients import Annealing, DeviceLikelihood, Hamiltonian, Target
from posterior_icl.inference.gradients.mass import fitted_mass
from posterior_icl.kernels import HOST


def linear_prior(latents, noise):
    return LatentPrior(lambda z, x: z @ x.T, latents, dim=latents, noise=noise, tensors=True)


def kernel_for(prior, x, y, seed=0):
    return Hamiltonian(DeviceLikelihood(PromptLikelihood(prior, x, y), HOST), 1, np.random.default_rng(seed))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(latents=st.integers(1, 30), n=st.integers(1, 12), noise=st.floats(0.05, 5), power=st.floats(0.01, 1))
def test_a_move_keeps_its_target(latents, n, noise, power):
    prior = linear_prior(latents, noise)
    x, y, _ = prompts(prior.sample(1, n), 0)
    target = Target(slice(n // 2, n), power)
    precisions = np.where(np.arange(n) < n // 2, 1, power) / noise**2
    precision = np.eye(latents) + x.T * precisions @ x
    mean = np.linalg.solve(precision, x.T @ (precisions * y))
    root = np.linalg.cholesky(precision)
    kernel = kernel_for(prior, x, y)
    start = torch.as_tensor(mean + kernel.normals(2064).numpy() @ np.linalg.inv(root))
    kernel.retune(start[:64], [], target)
    z, terms = start[64:], kernel.terms(start[64:], target)
    for _ in range(5):
        z, terms, chances, _ = kernel.move(z, terms, target)
    whitened = (z.numpy() - mean) @ root
    assert chances.mean() > 0.3
    assert np.abs(whitened.mean(axis=0)).max() < 4.5 / len(z) ** 0.5
    assert abs(np.mean(whitened**2) - 1) < 4.5 * (2 / whitened.size) ** 0.5
    np.testing.assert_allclose(terms, kernel.terms(z, target))


def test_the_prior_adds_no_error_however_many_latents():
    kernel = kernel_for(linear_prior(3000, 1), np.zeros((0, 3000)), np.zeros(0))
    start = kernel.normals(8)
    moved = kernel.move(start, np.zeros((2, 8)), Target(slice(0, 0), 1))
    assert moved.chances == pytest.approx(1, abs=1e-9)
    assert abs(float((moved.z * start).mean())) < 0.5


def test_the_evidence_is_unbiased():
    prior = linear_prior(6, 0.3)
    x, y, x_query = prompts(prior.sample(1, 8), 0)
    exact = PosteriorMean(Linear(6, noise=0.3)).posterior(x, y, x_query).log_evidence
    annealing = Annealing(kernel_for(prior, x, y), len(y), 400, 8, np.random.default_rng(1))
    ratios = np.exp(annealing.run().log_mean[0] - exact)
    assert ratios.std() < 1
    assert abs(ratios.mean() - 1) < 3.5 * ratios.std() / len(ratios) ** 0.5


def test_the_mass_has_an_axis_for_each_steep_direction_and_no_other():
    deviations = np.append([100, 10], np.ones(298))
    gradients = deviations * np.random.default_rng(0).standard_normal((12, 32, 300))
    mass = fitted_mass(torch.as_tensor(gradients), 1)
    np.testing.assert_allclose(mass.values(1), [10_001, 101, 2], rtol=0.3)


def test_the_host_is_asked_once_for_a_trajectory():
    class Waits(TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.count += getattr(function, "__name__", "") in {"cpu", "item", "__bool__", "__float__"}
            return function(*args, **(kwargs or {}))

    prior = linear_prior(30, 1)
    x, y, _ = prompts(prior.sample(1, 5), 0)
    kernel = kernel_for(prior, x, y)
    target = Target(slice(0, 5), 1)
    z = kernel.normals(32)
    kernel.retune(z, [], target)
    terms = kernel.terms(z, target)
    with Waits() as waits:
        kernel.move(z, terms, target)
    assert kernel.steps > 2
    assert waits.count == 2  # for the values of f, and for the energy


def test_the_chains_of_the_audit_start_at_the_truth_and_fill_the_posterior():
    prior = linear_prior(40, 0.5)
    assert moves_by_gradient(prior)
    assert not moves_by_gradient(linear_prior(4, 0.5))
    rng = np.random.default_rng(0)
    key = np.array([7])
    x, x_query = rng.standard_normal((2, 20, 40))
    z = normals(key, 40)[0]
    y = x @ z + 0.5 * rng.standard_normal(20)
    path = GradientChain([prior]).run((x, y, x_query), 0, key, 100, rng)
    exact = PosteriorMean(Linear(40, noise=0.5)).posterior(x, y, x_query)
    np.testing.assert_allclose(path[0], x_query @ z)
    assert rms((path[1:] - exact.mean) / exact.std) == pytest.approx(1, abs=0.15)
