"""What the exact solvers for f(x) = wᵀx share. They all go through the posterior moments of w."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..batching import map_points, slices
from ..inference import Batch, GaussianMixture, Solver
from ..inference.gaussian import check_precision
from ..kernels import Array

QR_EXAMPLES = 1024  # factorised at once, so that they stay in the cache

_ARRAYS_A_SUPPORT = 6  # of the size of its covariance, that a solver holds at once
_UNRESOLVED = 1e-14  # of ‖x‖² times the largest mean square of a weight: the rounding error of a variance


def triangular_factors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return upper R [B, d + 1, d + 1] such that ‖R (w, -1)‖ is the residual of w.

    Unlike the sums of products, it gives a small residual without cancellation. The factorisation is the
    host's, since that of a GPU takes the matrices one at a time.
    """
    count, n, dim = x.shape
    factors = np.zeros((count, 0, dim + 1))
    for part in slices(n, max(QR_EXAMPLES, 4 * dim)):
        rows = np.concatenate([x[:, part], y[:, part, None]], axis=2)
        factors = np.asarray(np.linalg.qr(np.concatenate([factors, rows], axis=1), mode="r"))
    square = np.zeros((count, dim + 1, dim + 1))
    square[:, : factors.shape[1]] = factors
    return square


class WeightSolver(Solver):
    """The base of the exact solvers for f(x) = wᵀx."""

    def check(self, n: int) -> None:
        if self.prior.noise:
            check_precision(n, self.prior.scale, self.prior.noise)

    def residual_factors(self, batch: Batch) -> Array:
        """Return the `triangular_factors` in units of the noise, on the backend."""
        return batch.backend.put(triangular_factors(batch.x, batch.y) / self.prior.noise)

    @staticmethod
    def moments(
        batch: Batch, mean: Array, covariance: Array, may_be_certain: bool = False
    ) -> Sequence[Array]:
        """Return the mean and variance of f at the queries, from those of w: [B, d] and [B, d, d].

        If the posterior `may_be_certain`, a variance within its rounding error is returned as exactly 0.
        """
        backend = batch.backend
        xp = backend.xp

        def at_points(x: Array) -> tuple[Array, Array]:
            variance = xp.vecdot(x @ covariance, x)
            if may_be_certain:
                largest = xp.max(mean**2 + covariance.diagonal(0, 1, 2), axis=1, keepdims=True)
                variance = xp.where(variance <= _UNRESOLVED * largest * xp.vecdot(x, x), 0.0, variance)
            return (mean[:, None] @ x.mT)[:, 0], variance

        return map_points(at_points, backend.put(batch.x_query), mean.shape[1], backend.budget)


@lru_cache(maxsize=8)
def _supports(dim: int, nonzeros: int) -> tuple[np.ndarray, np.ndarray]:
    supports = np.array(list(itertools.combinations(range(dim), nonzeros)))
    return supports, (supports[:, :, None] * dim + supports[:, None]).ravel()


class SupportSolver(WeightSolver):
    """The base of the solvers that find a Gaussian posterior on each of the S supports of size s."""

    @property
    def supports(self) -> tuple[np.ndarray, np.ndarray]:
        """Each support [S, s], and the flat positions of its block in a d × d matrix [S s²]."""
        return _supports(self.prior.dim, self.prior.nonzeros)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        dim = self.prior.dim
        blocks = math.comb(dim, self.prior.nonzeros) * self.prior.nonzeros**2
        return _ARRAYS_A_SUPPORT * blocks + (dim + 1) * (min(n, QR_EXAMPLES) + dim)

    def distribution(
        self, log_weights: np.ndarray, means: np.ndarray, roots: np.ndarray
    ) -> list[GaussianMixture]:
        """Return one prompt's posterior, from each support's mean [S, s] and covariance's root [S, s, s]."""
        supports, _ = self.supports

        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            used = x.T[supports[chosen]]
            return (means[chosen, None] @ used)[:, 0], ((roots[chosen].mT @ used) ** 2).sum(axis=1)

        def root(support: int, x: np.ndarray) -> np.ndarray:
            return x[:, supports[support]] @ roots[support]

        return [GaussianMixture(log_weights, moments, root)]
