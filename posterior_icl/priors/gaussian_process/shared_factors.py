"""Long prompts, where one factorisation for each lengthscale serves all the scales and noises."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...batching import CPU_BUDGET, slices
from ...inference import Batch
from ...inference.gaussian import covariance_root
from ...inference.spectrum import Spectrum
from ...kernels.numba_backend import correlations
from .embedding import embedded, node_settings

_KEPT_VALUES = 2**25  # of the eigenvectors that are kept for predicting
_LOW_RANK = 1 / 2  # of the examples; below this, a smooth kernel's few axes are found from its root

Lengthscale = tuple[float, ...]


class SharedFactors:
    """The regressions of a batch on the host. `signal` and `noise` are variances."""

    def __init__(self, prior: Any, batch: Batch) -> None:
        self._prior = prior
        self._batch = batch
        self._n = batch.y.shape[1]
        self._axes = lru_cache(max(_KEPT_VALUES // self._n**2, 1))(self._decompose)
        self._spectrum = cache(lambda row, length: Spectrum.of(*self._axes(row, length), batch.y[row]))

    def log_evidence(
        self, rows: np.ndarray, z: np.ndarray, signal: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        """Return the log density of the responses at each node, [N]."""
        out = np.empty(len(rows))
        for row, length, nodes in self._groups(rows, z):
            out[nodes] = self._spectrum(row, length).log_evidence(self._n, signal[nodes], noise[nodes])
        return out

    def moments(
        self, rows: np.ndarray, z: np.ndarray, signal: np.ndarray, noise: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """Return the mean and the variance [2, N, P] at each prompt's points [B, P, d]."""
        out = np.empty((2, len(rows), points.shape[1]))
        for row, length, nodes in self._groups(rows, z):
            axes, _ = self._axes(row, length)
            spectrum = self._spectrum(row, length)
            gains = signal[nodes, None] / spectrum.variances(signal[nodes], noise[nodes])
            gains_across = (signal / noise)[nodes, None]  # where the eigenvalues are 0
            for part in slices(points.shape[1], CPU_BUDGET // self._n):
                cross = self._correlations(points[row, part], row, length)
                along = cross @ axes
                across = (cross - along @ axes.T) * (axes.shape[1] < self._n)
                mean = (gains * spectrum.projections) @ along.T + gains_across * (across @ self._batch.y[row])
                explained = gains @ along.T**2 + gains_across * np.vecdot(across, across)
                out[0, nodes, part] = mean
                out[1, nodes, part] = signal[nodes, None] * np.maximum(1 - explained, 0)
        return out

    def _groups(self, rows: np.ndarray, z: np.ndarray) -> Iterator[tuple[int, Lengthscale, np.ndarray]]:
        """Yield each prompt and lengthscale, with the positions of its nodes."""
        labels = np.column_stack([rows, node_settings(self._prior, z)[0][:, 0]])
        distinct, groups = np.unique(labels, axis=0, return_inverse=True)
        members = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum())
        for (row, *length), nodes in zip(distinct.tolist(), members, strict=False):
            yield int(row), tuple(length), nodes

    def _correlations(self, points: np.ndarray, row: int, length: Lengthscale) -> np.ndarray:
        left, right = (
            embedded(it[None], np.array(length), self._prior.period) for it in (points, self._batch.x[row])
        )
        return correlations(left, right, self._prior.smoothness)[0]

    def _decompose(self, row: int, length: Lengthscale) -> tuple[np.ndarray, np.ndarray]:
        """Return the axes [n, r] and the eigenvalues [r] of the examples' correlations."""
        matrix = self._correlations(self._batch.x[row], row, length)
        root = covariance_root(matrix.copy())
        if root.shape[1] < _LOW_RANK * self._n:
            axes, singular_values, _ = np.linalg.svd(root, full_matrices=False)
            return axes, singular_values**2
        eigenvalues, axes = np.linalg.eigh(matrix)
        return axes, np.maximum(eigenvalues, 0)
