"""Gaussian process regression, at fixed hyperparameters or at many."""

import math
from typing import Any

import numpy as np

from ...batching import FEWEST_POINTS, map_points
from ...errors import LimitError
from ...inference import Batch, Conditioned, GaussianMixture, Solver
from ...inference.collapsed import GaussianModel
from ...inference.gaussian import check_precision
from ...inference.kernel_regression import KernelRegression
from ...kernels import HOST, Array, Backend
from ...kernels.numba_backend import processes
from .embedding import embedded, node_settings

# The variance is the prior's less nearly all of it, so it needs more spare digits than a mean does.
MAX_PRECISION = 2e12

MAX_EXAMPLES_WITH_HYPERPRIORS = 2**12

_HARMLESS_FLOOR = 0.01  # the mean change in log evidence, from doubling the least variance of the noise


class _Fit:
    """N regressions of processes with unit variance, on points that are `embedded`."""

    def __init__(self, backend: Backend, smoothness: float, x: Array, regression: KernelRegression) -> None:
        self._backend = backend
        self._smoothness = smoothness
        self._x = x
        self.regression = regression

    @classmethod
    def of(
        cls, backend: Backend, smoothness: float, x: np.ndarray, y: np.ndarray, noise: np.ndarray
    ) -> "_Fit":
        """Fit responses [N, n], whose noise has the variance [N]."""
        x, y, noise = map(backend.put, (x, y, noise))
        return cls(
            backend,
            smoothness,
            x,
            KernelRegression(backend, backend.correlations(x, x, smoothness), y, noise),
        )

    def __getitem__(self, rows: slice) -> "_Fit":
        return _Fit(self._backend, self._smoothness, self._x[rows], self.regression[rows])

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
        fit = _Fit.of(backend, prior.smoothness, prior.scaled(batch.x), batch.y / prior.scale, noise)
        log_evidence = fit.regression.log_evidence - n * math.log(prior.scale)

        def moments(own: _Fit, points: np.ndarray) -> tuple[Array, Array]:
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


class ProcessModel(GaussianModel):
    """A process whose hyperparameters are the latents. Each node has a Cholesky factor of its own."""

    @staticmethod
    def is_smooth(prior: Any) -> bool:
        return (
            "period" not in prior.hyperpriors.names
        )  # every multiple of a period that fits is a narrow peak

    @staticmethod
    def check_length(n: int) -> None:
        if n > MAX_EXAMPLES_WITH_HYPERPRIORS:
            raise LimitError(
                f"a Gaussian process with hyperpriors takes at most {MAX_EXAMPLES_WITH_HYPERPRIORS:,} examples, not {n:,}"
            )

    def values_per_node(self, points: int) -> int:
        _, n, dim = self.batch.x.shape
        return 2 * (n + points + 1) * (dim if self._is_in_lanes else dim + n)

    @property
    def _is_in_lanes(self) -> bool:
        return self.batch.backend is HOST and self.batch.y.shape[1] <= processes.MOST_EXAMPLES

    def log_evidence(self, rows: np.ndarray, z: np.ndarray, floors: float = 1.0) -> np.ndarray:
        return self._regress(rows, z, self.batch.x[rows, :0], floors)[0]

    def moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._regress(rows, z, points[rows])[1:]

    def root(self, row: int, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        fit = _Fit.of(self.batch.backend, self.prior.smoothness, *self._in_units(np.array([row]), z))
        return self._scales(z) * fit.root(embedded(points[None], *node_settings(self.prior, z)))

    def check(self, rows: np.ndarray, z: np.ndarray, log_shares: np.ndarray) -> None:
        """A noise that is too small for float64 is raised to a floor, which must make no difference."""
        (floored,) = np.nonzero(self._noise_variances(z) < self._floor)
        changes = np.zeros(len(self.batch.y))
        for part in self.in_parts(len(floored), 0):
            nodes = floored[part]
            change = self.log_evidence(rows[nodes], z[nodes], 2) - self.log_evidence(rows[nodes], z[nodes])
            np.add.at(changes, rows[nodes], np.exp(log_shares[nodes]) * np.abs(change))
        if (changes > _HARMLESS_FLOOR).any():
            raise LimitError(
                f"the data allow a noise so low that n (scale / noise)² is past {MAX_PRECISION:g}, the most that "
                "float64 resolves; raise the lower end of the noise"
            )

    @property
    def _floor(self) -> float:
        return max(self.batch.y.shape[1], 1) / MAX_PRECISION

    def _scales(self, z: np.ndarray) -> np.ndarray:
        return self.prior.hyperpriors.values("scale", z)[:, None]

    def _noise_variances(self, z: np.ndarray) -> np.ndarray:
        return (self.prior.hyperpriors.values("noise", z) / self._scales(z)[:, 0]) ** 2

    def _in_units(
        self, rows: np.ndarray, z: np.ndarray, floors: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each node's inputs, responses and variance of the noise, for a unit scale and lengthscale."""
        x = embedded(self.batch.x[rows], *node_settings(self.prior, z))
        return (
            x,
            self.batch.y[rows] / self._scales(z),
            np.maximum(self._noise_variances(z), floors * self._floor),
        )

    def _regress(
        self, rows: np.ndarray, z: np.ndarray, points: np.ndarray, floors: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the log evidence [N], and the mean and variance [N, P] at each node's points [N, P, d]."""
        backend = self.batch.backend
        examples = self._in_units(rows, z, floors)
        points = embedded(points, *node_settings(self.prior, z))
        if self._is_in_lanes:
            log_evidence, mean, variance = processes.regress(*examples, points, self.prior.smoothness)
        else:
            fit = _Fit.of(backend, self.prior.smoothness, *examples)
            moments = map_points(fit.moments, points, self.batch.y.shape[1], backend.budget)
            log_evidence, mean, variance = map(backend.get, (fit.regression.log_evidence, *moments))
        scales = self._scales(z)
        return (
            log_evidence - self.batch.y.shape[1] * np.log(scales[:, 0]),
            scales * mean,
            scales**2 * variance,
        )
