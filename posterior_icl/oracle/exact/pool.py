"""A finite pool of linear tasks: every one of them, weighted by its likelihood."""

import math

import numpy as np

from ...batching import slices
from ...priors import TaskPool
from ..atoms import Atoms
from ..rounds import Batch
from ..weights import Weights
from .base import WeightPosterior, triangles

_PART = 2**17  # tasks; a large pool keeps every thread busy even for one prompt


class PoolPosterior(WeightPosterior):
    def __init__(self, prior: TaskPool, batch: Batch) -> None:
        kernels, xp = batch.kernels, batch.kernels.xp
        factors, pool = triangles(kernels, batch.x, batch.y, prior.noise), kernels.constant(prior.pool)
        self.pool, self.factors = prior.pool, factors[:, : min(batch.x.shape[1:])]
        self.log_scale = kernels.get(-0.5 * factors[:, -1, -1] ** 2) - math.log(len(pool))
        self.log_scale += batch.y.shape[1] * prior.noise_law.log_peak
        parts = kernels.map_jobs(
            lambda part: kernels.pool_moments(pool[part], self.factors), slices(len(pool), _PART)
        )
        references, sums = (xp.stack(each, axis=1) for each in zip(*parts, strict=True))
        shares = Weights.from_log(references)
        sums = (shares.normalised[..., None, None] * sums).sum(1)
        mass, sums = sums[:, -1, -1], (sums + xp.triu(sums, k=1).mT) / sums[:, -1:, -1:]
        super().__init__(batch, kernels.get(shares.log_total + xp.log(mass)) + self.log_scale)
        self.mean = -sums[:, -1, :-1]
        self.covariance = sums[:, :-1, :-1] - self.mean[..., None] * self.mean[:, None]

    @staticmethod
    def values_per_prompt(prior: TaskPool, n: int, points: int, tolerance: float) -> int:
        return (prior.dim + 1) * (min(n, 1024) + points + prior.dim * (1 + len(prior.pool) // _PART))

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        factor, squares = self.kernels.get(self.factors[row]), np.empty(len(self.pool))
        for part in slices(len(self.pool), 2**12):
            residuals = factor[:, :-1] @ self.pool[part].T - factor[:, -1:]
            squares[part] = np.einsum("ik,ik->k", residuals, residuals)
        return [Atoms(self.log_scale[row] - 0.5 * squares, lambda chosen, x: (self.pool[chosen] @ x.T, 0.0))]
