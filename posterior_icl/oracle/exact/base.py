"""What lets an exact posterior stand among the samplers."""

from typing import Any

import numpy as np

from ...kernels import Array, Backend
from ..cut import check_precision
from ..rounds import Batch


class ExactPosterior:
    """A `Sampler` with one run, which has its answer from the start."""

    runs, slack = 1, 1.0

    def __init__(self, batch: Batch, log_evidence: np.ndarray) -> None:
        self.kernels, self.points = batch.kernels, batch.points
        self.ceiling, self.log_evidence = log_evidence, log_evidence[:, None, None]
        self.ess, self.squared_residual = np.full((len(batch.y), 1), np.inf), np.zeros((len(batch.y), 1))

    @staticmethod
    def check(prior: Any, n: int) -> None:
        check_precision(n, prior.scale, prior.noise)

    def draws(self, effort: int) -> int:
        return 0

    def can_afford(self, effort: int) -> bool:
        return True

    def sample(self, rows: np.ndarray, effort: int) -> None:
        """There is nothing to improve."""


class WeightPosterior(ExactPosterior):
    """For g(x) = wᵀx, through the posterior mean [B, d] and covariance [B, d, d] of w."""

    mean: Array
    covariance: Array

    @property
    def values_per_point(self) -> int:
        return 2 * self.points.shape[2]

    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        put, get = self.kernels.put, self.kernels.get
        here, x = put(rows), put(self.points[rows, part])
        variance = ((x @ self.covariance[here]) * x).sum(-1)
        return get(self.mean[here][:, None] @ x.mT)[:, None], get(variance)[:, None]


def triangles(kernels: Backend, x: np.ndarray, y: np.ndarray, noise: float) -> Array:
    """Upper R [B, d + 1, d + 1] such that ‖R (w, -1)‖ is the residual of w, in units of the noise.

    Unlike the sums of products, it gives a small residual without cancellation.
    """
    (count, n, dim), factors = x.shape, np.zeros((len(x), 0, x.shape[2] + 1))
    step = max(1024, 4 * dim)  # a block of examples stays in the cache
    for start in range(0, n, step):
        rows = np.concatenate([x[:, start : start + step], y[:, start : start + step, None]], axis=2)
        factors = np.asarray(np.linalg.qr(np.concatenate([factors, rows], axis=1), mode="r"))
    square = np.zeros((count, dim + 1, dim + 1))
    square[:, : factors.shape[1]] = factors / noise
    return kernels.put(square)
