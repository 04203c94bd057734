"""Linear regression with Gaussian weights, at many settings or on many sets of features."""

import math
from typing import Any

import numpy as np

from ..inference import Batch
from ..inference.collapsed import GaussianModel
from ..inference.kernel_regression import KernelRegression
from ..inference.spectrum import Spectrum
from ..kernels import Array, Backend
from .weights import triangular_factors


class SpectralModel(GaussianModel):
    """`Linear` with a random scale or noise. One singular value decomposition serves all the nodes."""

    def __init__(self, prior: Any, batch: Batch) -> None:
        super().__init__(prior, batch)
        x, y = batch.x, batch.y
        if y.shape[1] > prior.dim:  # d + 1 rows then have the same sums of products
            factors = triangular_factors(x, y)
            x, y = factors[..., :-1], factors[..., -1]
        left, singular_values, self._axes = np.linalg.svd(x, full_matrices=False)  # on the host, like the QR
        self._spectra = Spectrum.of(left, singular_values**2, y)

    def values_per_node(self, points: int) -> int:
        return 4 * (self.prior.dim + points)

    def _at(self, rows: np.ndarray, z: np.ndarray) -> tuple[Spectrum, np.ndarray, np.ndarray]:
        """Return each node's spectrum, and the variances [N] of a weight and of the noise."""
        signal, noise = (self.prior.hyperpriors.values(it, z) ** 2 for it in ("scale", "noise"))
        return Spectrum(*(values[rows] for values in self._spectra)), signal, noise

    def log_evidence(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        spectrum, signal, noise = self._at(rows, z)
        return spectrum.log_evidence(self.batch.y.shape[1], signal, noise)

    def _weights(self, rows: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weights' means and variances along the axes [N, rank], and variance across [N, 1]."""
        spectrum, signal, noise = self._at(rows, z)
        gains = signal[:, None] / spectrum.variances(signal, noise)
        return (
            gains * np.sqrt(spectrum.eigenvalues) * spectrum.projections,
            gains * noise[:, None],
            signal[:, None],
        )

    def moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, along, across = self._weights(rows, z)
        mean, variance = np.empty((2, len(rows), points.shape[1]))
        prompts, starts = np.unique(rows, return_index=True)
        for row, start, stop in zip(prompts, starts, [*starts[1:], len(rows)], strict=True):
            seen, unseen = self._split(row, points[row])
            own = slice(start, stop)
            mean[own] = means[own] @ seen.T
            variance[own] = along[own] @ seen.T**2 + across[own] * np.vecdot(unseen, unseen)
        return mean, variance

    def root(self, row: int, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        _, along, across = self._weights(np.array([row]), z)
        seen, unseen = self._split(row, points)
        return np.hstack([seen * np.sqrt(along), unseen * np.sqrt(across)])

    def _split(self, row: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates of points [P, d] along the examples' axes, and what is left of them."""
        axes = self._axes[row]
        seen = points @ axes.T
        return seen, points - seen @ axes if len(axes) < self.prior.dim else points[:, :0]


class FeatureModel(GaussianModel):
    """A `FeaturePrior`, whose own latents follow those of its hyperpriors."""

    @staticmethod
    def latents(prior: Any) -> int:
        return len(prior.hyperpriors) + prior.latents

    @staticmethod
    def is_smooth(prior: Any) -> bool:
        return False  # nothing is known of the user's function

    def values_per_node(self, points: int) -> int:
        return 2 * (self.batch.y.shape[1] + points + 1) * self.prior.width

    def log_evidence(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self.batch.backend.get(self._fit(rows[0], z).log_evidence)

    def moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moments = np.empty((2, len(rows), points.shape[1]))
        for row in np.unique(rows):  # the user's function takes the points of one prompt at a time
            own = z[rows == row]
            found = self._fit(row, own).moments(self._features(own, points[row]))
            moments[:, rows == row] = list(map(self.batch.backend.get, found))
        return moments[0], moments[1]

    def root(self, row: int, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._fit(row, z).root(self._features(z, points))

    def _features(self, z: np.ndarray, x: np.ndarray) -> Array:
        """Return features [N, P, K] whose weights are standard normal."""
        features = self.prior.evaluate_features(z[:, len(self.prior.hyperpriors) :], x)
        features *= self.prior.hyperpriors.values("scale", z)[:, None, None]
        return self.batch.backend.put(features)

    def _fit(self, row: int, z: np.ndarray) -> "_OnWeights | _OnExamples":
        backend = self.batch.backend
        features = self._features(z, self.batch.x[row])
        y = backend.xp.broadcast_to(backend.put(self.batch.y[row]), features.shape[:2])
        noise_variance = backend.put(self.prior.hyperpriors.values("noise", z) ** 2)
        form = _OnExamples if y.shape[1] < features.shape[2] else _OnWeights
        return form(backend, features, y, noise_variance)


class _OnWeights:
    """N regressions on features [N, n, K], through the precision of the weights."""

    def __init__(self, backend: Backend, features: Array, y: Array, noise_variance: Array) -> None:
        xp = backend.xp
        count, n, width = features.shape
        self._backend = backend
        self._noise_variance = noise_variance[:, None]
        self._factor = backend.cholesky(
            features.mT @ features, xp.broadcast_to(self._noise_variance, (count, width))
        )
        self._means = backend.solve(self._factor, y[:, None] @ features)
        residuals = y - (self._means @ features.mT)[:, 0]
        squares = xp.vecdot(residuals, residuals) / noise_variance + xp.vecdot(self._means, self._means)[:, 0]
        log_determinant = 2 * xp.log(xp.linalg.diagonal(self._factor)).sum(-1) + (n - width) * xp.log(
            noise_variance
        )
        self.log_evidence = -0.5 * (squares + log_determinant + n * math.log(math.tau))

    def moments(self, features: Array) -> tuple[Array, Array]:
        roots = self._backend.whiten(self._factor, features)
        return (self._means @ features.mT)[:, 0], self._noise_variance * self._backend.xp.vecdot(roots, roots)

    def root(self, features: Array) -> np.ndarray:
        return self._backend.get(self._noise_variance**0.5 * self._backend.whiten(self._factor, features)[0])


class _OnExamples:
    """The same, through the covariance of the examples, for when they are fewer than the features."""

    def __init__(self, backend: Backend, features: Array, y: Array, noise_variance: Array) -> None:
        self._xp = backend.xp
        self._transposed = features.mT
        self._regression = KernelRegression(backend, features @ features.mT, y, noise_variance)
        self.log_evidence = self._regression.log_evidence

    def moments(self, features: Array) -> tuple[Array, Array]:
        return self._regression.moments(features @ self._transposed, self._xp.vecdot(features, features))

    def root(self, features: Array) -> np.ndarray:
        return self._regression.root(features @ self._transposed, features @ features.mT)
