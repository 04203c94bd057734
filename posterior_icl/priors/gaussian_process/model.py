"""A Gaussian process whose hyperparameters are random."""

from copy import copy
from typing import Any

import numpy as np

from ...batching import map_points
from ...errors import LimitError
from ...inference import Batch
from ...inference.collapsed import GaussianModel
from ...kernels import HOST
from ...kernels.numba_backend import processes
from .embedding import embedded, node_settings
from .regression import MAX_PRECISION, Fit
from .shared_factors import SharedFactors

MAX_EXAMPLES_WITH_HYPERPRIORS = 2**12

_MOST_UNSHARED = (
    100  # examples; up to here a factor at each node costs less than an eigendecomposition shared
)
_HARMLESS_FLOOR = 0.01  # the mean change in log evidence, from doubling the least variance of the noise


class ProcessModel(GaussianModel):
    """A process whose hyperparameters are the latents. Short prompts have a Cholesky factor at each node."""

    def __init__(self, prior: Any, batch: Batch) -> None:
        super().__init__(prior, batch)
        n = batch.y.shape[1]
        self._floor = max(n, 1) / MAX_PRECISION  # of the noise's variance over the process's
        self._is_in_lanes = batch.backend is HOST and n <= processes.MOST_EXAMPLES
        repeats_lengthscales = self.is_on_lattice(prior) and {"noise", "scale"} & set(prior.hyperpriors.names)
        is_shared = batch.backend is HOST and n > _MOST_UNSHARED and repeats_lengthscales
        self._shared = SharedFactors(prior, batch) if is_shared else None

    @staticmethod
    def is_smooth(prior: Any) -> bool:
        return (
            "period" not in prior.hyperpriors.names
        )  # every multiple of a period that fits is a narrow peak

    @staticmethod
    def check_length(n: int) -> None:
        if n > MAX_EXAMPLES_WITH_HYPERPRIORS:
            raise LimitError(
                f"a Gaussian process with hyperpriors takes at most {MAX_EXAMPLES_WITH_HYPERPRIORS:,} "
                f"examples, not {n:,}"
            )

    def values_per_node(self, points: int) -> int:
        _, n, dim = self.batch.x.shape
        return 2 * (n + points + 1) * (dim if self._is_in_lanes else dim + n)

    def log_evidences(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        if self._shared:
            return self._shared.log_evidence(rows, z, *self._variances(z))
        return super().log_evidences(rows, z)

    def all_moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self._shared and points.size:
            return self._shared.moments(rows, z, *self._variances(z), points)
        return super().all_moments(rows, z, points)

    def log_evidence(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._regress(rows, z, self.batch.x[rows, :0])[0]

    def moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._regress(rows, z, points[rows])[1:]

    def root(self, row: int, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        examples, points, scale = self._in_units(np.array([row]), z, points[None])
        return scale * Fit.of(self.batch.backend, self.prior.smoothness, *examples).root(points)

    def check(self, rows: np.ndarray, z: np.ndarray, log_shares: np.ndarray) -> None:
        """Refuse a prompt for which it matters that noises too small for float64 were raised to a floor."""
        signal, noise = self._variances(z)
        if not (is_floored := noise == self._floor * signal).any():
            return
        higher = copy(self)
        higher._floor *= 2
        at_floor, above = (it.log_evidences(rows[is_floored], z[is_floored]) for it in (self, higher))
        changes = np.bincount(rows[is_floored], np.exp(log_shares[is_floored]) * np.abs(above - at_floor))
        if (changes > _HARMLESS_FLOOR).any():
            raise LimitError(
                f"the data allow a noise so low that n (scale / noise)² is past {MAX_PRECISION:g}, the most "
                "that float64 resolves; raise the lower end of the noise"
            )

    def _variances(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the variances [N] of the process and of the noise."""
        signal, noise = (self.prior.hyperpriors.values(name, z) ** 2 for name in ("scale", "noise"))
        return signal, np.maximum(noise, self._floor * signal)

    def _in_units(
        self, rows: np.ndarray, z: np.ndarray, points: np.ndarray
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return what `Fit.of` takes and the points, in units of the settings, and the scales [N, 1]."""
        signal, noise = self._variances(z)
        scales = np.sqrt(signal)[:, None]
        settings = node_settings(self.prior, z)
        examples = embedded(self.batch.x[rows], *settings), self.batch.y[rows] / scales, noise / signal
        return examples, embedded(points, *settings), scales

    def _regress(
        self, rows: np.ndarray, z: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the log evidence [N], and the mean and variance [N, P] at each node's points [N, P, d]."""
        backend = self.batch.backend
        n = self.batch.y.shape[1]
        (x, y, noise), points, scales = self._in_units(rows, z, points)
        if self._is_in_lanes:
            log_evidence, mean, variance = processes.regress(x, y, noise, points, self.prior.smoothness)
        else:
            fit = Fit.of(backend, self.prior.smoothness, x, y, noise)
            moments = map_points(fit.moments, points, n, backend.budget)
            log_evidence, mean, variance = map(backend.get, (fit.regression.log_evidence, *moments))
        return log_evidence - n * np.log(scales[:, 0]), scales * mean, scales**2 * variance
