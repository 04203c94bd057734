"""Gaussian process regression, at fixed hyperparameters."""

import math
from typing import Any

import numpy as np

from ...batching import FEWEST_POINTS, map_points
from ...inference import Batch, Conditioned, GaussianMixture, Solver
from ...inference.gaussian import check_precision
from ...inference.kernel_regression import KernelRegression
from ...kernels import Array, Backend

# The variance is the prior's less nearly all of it, so it needs more spare digits than a mean does.
MAX_PRECISION = 2e12


class Fit:
    """N regressions of processes with unit variance, on points that are `embedded`."""

    def __init__(self, backend: Backend, smoothness: float, x: Array, regression: KernelRegression) -> None:
        self._backend = backend
        self._smoothness = smoothness
        self._x = x
        self.regression = regression

    @classmethod
    def of(
        cls, backend: Backend, smoothness: float, x: np.ndarray, y: np.ndarray, noise: np.ndarray
    ) -> "Fit":
        """Fit responses [N, n], whose noise has the variance [N]."""
        x, y, noise = map(backend.put, (x, y, noise))
        return cls(
            backend,
            smoothness,
            x,
            KernelRegression(backend, backend.correlations(x, x, smoothness), y, noise),
        )

    def __getitem__(self, rows: slice) -> "Fit":
        return Fit(self._backend, self._smoothness, self._x[rows], self.regression[rows])

    def moments(self, points: np.ndarray) -> tuple[Array, Array]:
        cross = self._backend.correlations(self._backend.put(points), self._x, self._smoothness)
        return self.regression.moments(cross, 1.0)

    def root(self, points: np.ndarray) -> np.ndarray:
        own = self._backend.put(points)
        return self.regression.root(
            *(self._backend.correlations(own, it, self._smoothness) for it in (self._x, own))
        )


class GaussianProcessSolver(Solver):
    """One Cholesky factor for each prompt."""

    def check(self, n: int) -> None:
        self.prior.check_length(n)
        check_precision(n, self.prior.scale, self.prior.noise, MAX_PRECISION)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        return 2 * (n + self.prior.dim) * (n + min(points, FEWEST_POINTS))

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        prior = self.prior
        backend = batch.backend
        count, n = batch.y.shape
        noise = np.full(count, (prior.noise / prior.scale) ** 2)
        fit = Fit.of(backend, prior.smoothness, prior.scaled(batch.x), batch.y / prior.scale, noise)
        log_evidence = fit.regression.log_evidence - n * math.log(prior.scale)

        def moments(own: Fit, points: np.ndarray) -> tuple[Array, Array]:
            mean, variance = own.moments(prior.scaled(points))
            return prior.scale * mean, prior.scale**2 * variance

        def distribution(row: int) -> list[GaussianMixture]:
            rows = slice(row, row + 1)
            mixture = GaussianMixture(
                backend.get(log_evidence[rows]),
                lambda _, points: tuple(map(backend.get, moments(fit[rows], points[None]))),  # type: ignore[arg-type, return-value]
                lambda _, points: prior.scale * fit[rows].root(prior.scaled(points[None])),
            )
            return [mixture]

        mean, variance = map_points(lambda points: moments(fit, points), batch.x_query, n, backend.budget)
        return Conditioned.exact(log_evidence, mean, variance, distribution)
