"""The Gaussian process that a network is once its hidden layer is given, and mixtures of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...batching import map_points, slices
from ...inference import Conditioned, Diagnostics, GaussianMixture, Particles
from ...inference.solver import PROBES
from ...kernels import HOST, Array, Backend
from .path import Path

_IN_CACHE = 2**17  # values, on the CPU


class _Prompts(NamedTuple):
    """B prompts, in the units of their `Path`."""

    x: Array  # [B, n, dim], times the factor on each unit
    y: Array  # [B, n]
    noise_variance: Array  # [B]


class _Processes:
    """The posteriors of B prompts, given each of their hidden `layers` [B, M, hidden, dim]."""

    def __init__(self, backend: Backend, layers: Array, prompts: _Prompts) -> None:
        self._backend = backend
        self._layers = layers
        self._noise_variance = prompts.noise_variance
        self._features = self._features_at(prompts.x)
        *leading, _, n = self._features.shape
        count = math.prod(leading)
        gram = (self._features.mT @ self._features).reshape(count, n, n)
        ones = backend.full((*leading, n), 1.0)
        self._factors = backend.cholesky(
            gram, (prompts.noise_variance[:, None, None] * ones).reshape(count, n)
        )
        self._whitened = self._whiten((prompts.y[:, None] * ones)[:, :, None])

    def moments(self, points: Array) -> Sequence[Array]:
        """Return the means and variances [B, M, P] at points [B, P, dim], which are scaled as x is."""
        features = self._features_at(points)
        cross = self._whiten(features.mT @ self._features)
        explained = self._backend.xp.vecdot(cross, cross)
        return (cross @ self._whitened.mT)[..., 0], (features * features).sum(2) - explained

    def root(self, points: np.ndarray) -> np.ndarray:
        """Return a root [P, hidden + n] of the covariance, for one prompt and one layer on the host.

        Its columns are what each output weight and each example's noise add to the error of the mean.
        """
        at_examples = self._features[0, 0]
        features = self._features_at(points)[0, 0].T
        cross = features @ at_examples
        smoother = HOST.solve(self._factors, cross[None])[0] if cross.size else cross
        return np.hstack([features - smoother @ at_examples.T, np.sqrt(self._noise_variance) * smoother])

    def _features_at(self, points: Array) -> Array:
        prompts, count, hidden, dim = self._layers.shape
        inputs = self._layers.reshape(prompts, count * hidden, dim) @ points.mT
        return inputs.clip(min=0).reshape(prompts, count, hidden, points.shape[1])

    def _whiten(self, vectors: Array) -> Array:
        flat = vectors.reshape(len(self._factors), *vectors.shape[2:])
        return self._backend.whiten(self._factors, flat).reshape(vectors.shape)


def _moments(backend: Backend, layers: Array, prompts: _Prompts, points: Array) -> list[Array]:
    """Return what `_Processes.moments` does, from some layers and some points at a time."""
    _, count, hidden, _ = layers.shape
    n = prompts.y.shape[1]
    budget = _IN_CACHE if backend is HOST else backend.budget

    def of_some(part: slice) -> Sequence[Array]:
        processes = _Processes(backend, layers[:, part], prompts)
        return map_points(processes.moments, points, (part.stop - part.start) * (n + hidden), budget)

    found = backend.map_jobs(of_some, slices(count, budget // (len(layers) * (n + PROBES) * (n + hidden))))
    return [backend.xp.concat(each, axis=1) for each in zip(*found, strict=True)]


def conditioned(path: Path, log_weights: Array, layers: Array, x_query: np.ndarray) -> Conditioned:
    """Return the answer from R replicates' hidden layers [B, R, M, hidden, dim] and their weights."""
    backend = path.backend
    _, runs, size = log_weights.shape
    log_weights = log_weights + backend.put(path.wide_log_evidence)[:, None, None]
    particles = Particles(log_weights)
    weights = particles.weights[:, :, None]
    prompts = _Prompts(path.x, path.y, backend.put(path.noise_variance))
    # Queries get the factor on each unit but not the `unit` of y, so that f comes out in the caller's.
    points = backend.put(x_query * path.amplitude)

    def of_run(run: int) -> tuple[Array, Array]:
        means, variances = _moments(backend, layers[:, run], prompts, points)
        mean = weights[:, run] @ means
        return mean, weights[:, run] @ (variances + (means - mean) ** 2)

    def distribution(row: int) -> list[GaussianMixture]:
        own_layers = backend.get(layers[row]).reshape(runs * size, *layers.shape[3:])
        prompt = _Prompts(*(backend.get(each[row : row + 1]) for each in prompts))
        shares = backend.get(log_weights[row]).ravel() - math.log(runs * size)
        return [_mixture(shares, own_layers, prompt, path.amplitude)]

    by_run = backend.map_jobs(of_run, range(runs))
    means, variances = (backend.xp.concat(each, axis=1) for each in zip(*by_run, strict=True))
    variance = Particles(particles.log_total).weights[:, None] @ variances
    diagnostics = Diagnostics(ess=particles.in_runs(1).ess)
    return Conditioned(particles.log_mean[:, None], means[:, None], variance, diagnostics, distribution)


def _mixture(
    log_weights: np.ndarray, layers: np.ndarray, prompt: _Prompts, amplitude: float
) -> GaussianMixture:
    """Return one prompt's posterior, from its hidden layers [M, hidden, dim]."""

    def moments(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distinct, places = np.unique(chosen, return_inverse=True)
        means, variances = _moments(HOST, layers[None, distinct], prompt, amplitude * points[None])
        return means[0, places], variances[0, places]

    def root(layer: int, points: np.ndarray) -> np.ndarray:
        return _Processes(HOST, layers[None, None, layer], prompt).root(amplitude * points[None])

    return GaussianMixture(log_weights, moments, root)
