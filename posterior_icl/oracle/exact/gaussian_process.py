"""Gaussian process regression with fixed hyperparameters."""

import math

import numpy as np

from ...kernels import Array
from ...priors import GaussianProcess
from ...priors.gaussian_process import covariance_root
from ..atoms import Atoms
from ..cut import check_precision
from ..rounds import Batch
from .base import ExactPosterior

# The variance is the prior's less nearly all of it, so it needs more spare digits than a mean does.
MAX_PRECISION = 2e12


class ProcessPosterior(ExactPosterior):
    """Works in units of the lengthscale and the prior's scale."""

    def __init__(self, prior: GaussianProcess, batch: Batch) -> None:
        kernels, xp, n = batch.kernels, batch.kernels.xp, batch.y.shape[1]
        self.prior, self.values_per_point = prior, n
        self.x, y = kernels.put(batch.x / prior.lengthscale), kernels.put(batch.y / prior.scale)
        covariance = kernels.correlations(self.x, self.x, prior.smoothness)
        self.factor = kernels.cholesky(covariance, xp.full_like(y, (prior.noise / prior.scale) ** 2))
        self.targets = kernels.whiten(self.factor, y[:, None])
        log_density = -0.5 * self.targets[:, 0] ** 2 - xp.log(xp.linalg.diagonal(self.factor))
        super().__init__(batch, kernels.get(log_density.sum(-1)) - n * math.log(math.tau**0.5 * prior.scale))

    @staticmethod
    def check(prior: GaussianProcess, n: int) -> None:
        prior.check_size(n)
        check_precision(n, prior.scale, prior.noise, MAX_PRECISION)

    @staticmethod
    def values_per_prompt(prior: GaussianProcess, n: int, points: int, tolerance: float) -> int:
        return 2 * (n + prior.dim) * (n + min(points, 64)) + points

    def _gain(self, rows: np.ndarray, points: np.ndarray) -> tuple[Array, Array]:
        """The whitened correlations with the examples [b, P, n], and the whitened responses [b, 1, n]."""
        kernels = self.kernels
        here = slice(None) if len(rows) == len(self.x) else kernels.put(rows)
        scaled = kernels.put(points / self.prior.lengthscale)
        correlations = kernels.correlations(scaled, self.x[here], self.prior.smoothness)
        return kernels.whiten(self.factor[here], correlations), self.targets[here]

    def _at(self, rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (gain, targets), get, scale = self._gain(rows, points), self.kernels.get, self.prior.scale
        explained = get(self.kernels.xp.vecdot(gain, gain))
        return scale * get(gain @ targets.mT)[..., 0], scale**2 * np.maximum(1 - explained, 0)

    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self._at(rows, self.points[rows, part])
        return mean[:, None, None], variance[:, None]

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        rows, kernels = np.array([row]), self.kernels

        def root(atom: int, x: np.ndarray) -> np.ndarray:
            gain, scaled = self._gain(rows, x[None])[0], kernels.put(x[None] / self.prior.lengthscale)
            covariance = kernels.correlations(scaled, scaled, self.prior.smoothness) - gain @ gain.mT
            return self.prior.scale * covariance_root(kernels.get(covariance[0]))

        return [Atoms(self.ceiling[rows], lambda chosen, x: self._at(rows, x[None]), root)]
