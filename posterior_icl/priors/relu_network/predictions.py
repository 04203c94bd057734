"""The Gaussian process that a network is once its hidden layer is given, and mixtures of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...batching import map_points, slices
from ...inference import GaussianMixture
from ...kernels import HOST, Array, Backend

_IN_CACHE = 2**17  # values, on the CPU


class HiddenLayers:
    """The posteriors of B prompts given each of M hidden layers.

    Args:
        backend: That of the arrays.
        inner: The weights w, [B, M, hidden, dim].
        x: The examples' inputs, times the factor on each unit, [B, n, dim].
        y: Their responses, [B, n].
        noise_variance: That of each prompt, [B].
    """

    def __init__(self, backend: Backend, inner: Array, x: Array, y: Array, noise_variance: Array) -> None:
        self._backend = backend
        self._inner = inner
        self._noise_variance = noise_variance
        self._features = self._features_at(x)
        prompts, count, _, n = self._features.shape
        gram = (self._features.mT @ self._features).reshape(prompts * count, n, n)
        ones = backend.full((prompts, count, n), 1.0)
        diagonal = (noise_variance[:, None, None] * ones).reshape(prompts * count, n)
        self._factors = backend.cholesky(gram, diagonal)
        self._whitened = self._whiten((y[:, None] * ones)[:, :, None])

    def moments(self, points: Array) -> Sequence[Array]:
        """Return the means and variances [B, M, P] at points [B, P, dim], which are scaled as x is."""
        xp = self._backend.xp
        features = self._features_at(points)
        cross = self._whiten(features.mT @ self._features)
        return (cross @ self._whitened.mT)[..., 0], (features * features).sum(2) - xp.vecdot(cross, cross)

    def root(self, points: np.ndarray) -> np.ndarray:
        """Return a root [P, hidden + n] of the covariance, for one prompt and one layer on the host."""
        own = self._features[0, 0]
        features = self._features_at(points)[0, 0].T
        smoother = HOST.solve(self._factors, (features @ own)[None])[0]
        return np.hstack([features - smoother @ own.T, np.sqrt(self._noise_variance) * smoother])

    def _features_at(self, points: Array) -> Array:
        prompts, count, hidden, dim = self._inner.shape
        inputs = self._inner.reshape(prompts, count * hidden, dim) @ points.mT
        return inputs.clip(min=0).reshape(prompts, count, hidden, points.shape[1])

    def _whiten(self, vectors: Array) -> Array:
        flat = vectors.reshape(len(self._factors), *vectors.shape[2:])
        return self._backend.whiten(self._factors, flat).reshape(vectors.shape)


def layer_moments(
    backend: Backend, inner: Array, prompt: Sequence[Array], points: Array, part: slice
) -> Sequence[Array]:
    """Return the means and variances [B, M, P] under some of the hidden layers."""
    layers = HiddenLayers(backend, inner[:, part], *prompt)
    values = (part.stop - part.start) * (inner.shape[2] + prompt[1].shape[1])
    return map_points(layers.moments, points, values, backend.budget)


def parts_of(backend: Backend, inner: Array, n: int) -> list[slice]:
    """Return runs of the hidden layers that are few enough to be conditioned together."""
    prompts, count, hidden, _ = inner.shape
    budget = _IN_CACHE if backend is HOST else backend.budget
    return slices(count, budget // (prompts * (n + 32) * (n + hidden)))


def mixture(
    log_weights: np.ndarray, inner: np.ndarray, prompt: Sequence[np.ndarray], amplitude: float, unit: float
) -> GaussianMixture:
    """Return one prompt's posterior, from its hidden layers [M, hidden, dim] and its arrays as a batch of 1."""

    def moments(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distinct, places = np.unique(chosen, return_inverse=True)
        layers = inner[distinct][None]
        of_part = partial(layer_moments, HOST, layers, prompt, amplitude / unit * points[None])
        found = HOST.map_jobs(of_part, parts_of(HOST, layers, prompt[1].shape[1]))
        means, variances = np.concatenate(found, axis=2)[:, 0, places]
        return unit * means, unit**2 * variances

    def root(layer: int, points: np.ndarray) -> np.ndarray:
        return HiddenLayers(HOST, inner[None, None, layer], *prompt).root(amplitude * points[None])

    return GaussianMixture(log_weights, moments, root)
