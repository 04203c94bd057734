"""The solvers of Gaussian functions that are seen through labels or counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..batching import FEWEST_POINTS
from ..errors import LimitError
from ..inference import Batch
from ..inference.gaussian import covariance_root
from ..inference.labels import Basis, LabelSolver, Located
from ..kernels import HOST, Array

MAX_PROCESS_EXAMPLES = 2**12

_FEWEST_LATENTS = 32  # a lower rank saves too little to be worth a group of its own


class LinearLabelSolver(LabelSolver):
    """The solver for a prior that has `whitened(x)`."""

    @cached_property
    def _weights(self) -> int:
        return self.prior.whitened(np.zeros((1, 1, self.prior.dim)))[0].shape[-1]

    def most_latents(self, n: int) -> int:
        return min(n, self._weights)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        features = 2 * self._weights * (n + min(points, FEWEST_POINTS))
        return super().values_per_prompt(plan, n, points, refinement) + features

    def bases(self, batch: Batch) -> Iterator[tuple[np.ndarray, Basis]]:
        features, offsets = self.prior.whitened(batch.x)
        axes = None
        if features.shape[1] < features.shape[2]:
            # On the host, since a GPU would take the matrices one at a time.
            axes, triangle = np.linalg.qr(features.mT)
            axes = batch.backend.put(axes)
            features = np.ascontiguousarray(triangle.mT)
        yield np.arange(len(features)), _WeightBasis(batch.backend, features, offsets, self.prior, axes)


@dataclass(frozen=True)
class _WeightBasis(Basis):
    """The latents are the weights or, if there are fewer examples, their part in the examples' span."""

    prior: Any
    axes: Array | None  # [B, K, n], orthonormal

    def _split(self, features: Array) -> tuple[Array, Array]:
        """Return the coordinates of features [B, P, K] along the axes, and what is left of them."""
        if self.axes is None:
            return features, features[..., :0]
        seen = features @ self.axes
        return seen, features - seen @ self.axes.mT

    def locate(self, points: np.ndarray) -> Located:
        features, offsets = map(self.backend.put, self.prior.whitened(points))
        seen, unseen = self._split(features)
        return Located(seen, offsets, self.backend.xp.vecdot(unseen, unseen))

    def unseen_root(self, points: np.ndarray) -> np.ndarray:
        return self.backend.get(self._split(self.backend.put(self.prior.whitened(points[None])[0]))[1][0])


class ProcessLabelSolver(LabelSolver):
    """The solver for a prior that has `scaled(x)`, `smoothness` and `scale`."""

    def check(self, n: int) -> None:
        if n > MAX_PROCESS_EXAMPLES:
            raise LimitError(
                f"a Gaussian process takes at most {MAX_PROCESS_EXAMPLES:,} labels or counts, not {n:,}"
            )
        super().check(n)

    def most_latents(self, n: int) -> int:
        return n

    def bases(self, batch: Batch) -> Iterator[tuple[np.ndarray, Basis]]:
        """A smooth kernel has a low rank in float64, which a pivoted Cholesky factorisation finds."""
        backend = batch.backend
        scaled = self.prior.scaled(batch.x)
        prompts, n = batch.y.shape
        factors = HOST.correlations(scaled, scaled, self.prior.smoothness)
        orders = np.empty((prompts, n), dtype=int)
        ranks = np.zeros(prompts, dtype=int)
        for row, correlations in enumerate(factors if n else ()):
            factor, order, ranks[row], _ = lapack.dpstrf(correlations.T, lower=1, overwrite_a=True)
            factors[row] = np.tril(factor)
            orders[row] = order - 1

        # Ranks are rounded up, so that prompts share a size that depends on none of the others.
        sizes = np.minimum(2 ** np.ceil(np.log2(np.maximum(ranks, _FEWEST_LATENTS))).astype(int), n)
        for size in np.unique(sizes).tolist():
            rows = np.flatnonzero(sizes == size)
            is_used = (np.arange(size) < ranks[rows, None])[:, None]
            lower = np.where(is_used, factors[rows, :, :size], 0.0)
            features = self.prior.scale * np.take_along_axis(lower, orders[rows].argsort()[..., None], axis=1)
            pivots = scaled[rows[:, None], orders[rows, :size]]
            upper = np.where(is_used, lower[:, :size].mT, np.eye(size))
            on_device = map(backend.put, (pivots, np.ascontiguousarray(upper), is_used))
            yield rows, _ProcessBasis(backend, features, np.zeros((len(rows), n)), self.prior, *on_device)


@dataclass(frozen=True)
class _ProcessBasis(Basis):
    """The latents are the whitened values of the process at those examples that determine the others."""

    prior: Any
    pivots: Array  # [B, r, d], the scaled inputs of those examples
    factor: Array  # [B, r, r], the upper Cholesky factor of their correlations
    is_used: Array  # [B, 1, r], false for the latents that only fill up the size

    def _gain(self, scaled: Array) -> Array:
        correlations = self.backend.correlations(scaled, self.pivots, self.prior.smoothness)
        return self.backend.whiten(self.factor, correlations) * self.is_used

    def locate(self, points: np.ndarray) -> Located:
        gain = self._gain(self.backend.put(self.prior.scaled(points)))
        unexplained = (1 - self.backend.xp.vecdot(gain, gain)).clip(min=0.0)
        return Located(self.prior.scale * gain, 0 * unexplained, self.prior.scale**2 * unexplained)

    def unseen_root(self, points: np.ndarray) -> np.ndarray:
        scaled = self.backend.put(self.prior.scaled(points[None]))
        gain = self._gain(scaled)
        covariance = self.backend.correlations(scaled, scaled, self.prior.smoothness) - gain @ gain.mT
        return self.prior.scale * covariance_root(self.backend.get(covariance[0]))
