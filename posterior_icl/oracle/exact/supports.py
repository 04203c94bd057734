"""Linear regression with Gaussian weights: a ridge regression on each support that the prior allows."""

import itertools
import math
from functools import lru_cache

import numpy as np

from ...batching import slices
from ...errors import LimitError
from ...kernels import Array, Backend
from ...priors import Linear, SparseLinear
from ..atoms import Atoms
from ..regression import EXPANDED_UP_TO
from ..rounds import Batch
from ..weights import Weights
from .base import WeightPosterior, triangles

_MAX_CONDITION = 1e12  # of a pivot; rounding then moves the variance by under 1e-3


@lru_cache(maxsize=8)
def _supports(dim: int, nonzeros: int) -> tuple[np.ndarray, np.ndarray]:
    """Each support [S, s], and the flat positions of its block in a d × d matrix [S s²]."""
    supports = np.array(list(itertools.combinations(range(dim), nonzeros)))
    return supports, (supports[:, :, None] * dim + supports[:, None]).ravel()


class SupportPosterior(WeightPosterior):
    def __init__(self, prior: Linear | SparseLinear, batch: Batch) -> None:
        kernels, (count, n, dim) = batch.kernels, batch.x.shape
        self.prior, self.factors = prior, triangles(kernels, batch.x, batch.y, prior.noise)
        self.supports, self.cells = _supports(dim, prior.nonzeros)
        self.log_scale = n * prior.noise_law.log_peak - math.log(len(self.supports))
        log_weights, means, factor = self._fit(kernels, self.factors)
        weights = Weights.from_log(log_weights)
        super().__init__(batch, kernels.get(weights.log_total))

        def total(values: Array, cells: np.ndarray, *shape: int) -> Array:
            weighted = (weights.normalised[..., None] * values.reshape(*log_weights.shape, -1)).reshape(
                count, -1
            )
            return kernels.scatter_sum(weighted, kernels.constant(cells), math.prod(shape)).reshape(
                -1, *shape
            )

        self.mean = total(means, self.supports, dim)
        # Taken apart from the covariance within a support, which may be smaller than its rounding error.
        between = total(means[..., None] * means[..., None, :], self.cells, dim, dim)
        between -= self.mean[..., None] * self.mean[:, None]
        identity = kernels.xp.broadcast_to(kernels.put(np.eye(prior.nonzeros)), factor.shape)
        self.covariance = between + total(kernels.solve(factor, identity), self.cells, dim, dim)

    @staticmethod
    def values_per_prompt(prior: Linear | SparseLinear, n: int, points: int, tolerance: float) -> int:
        supports = math.comb(prior.dim, prior.nonzeros)
        return 6 * supports * prior.nonzeros**2 + (prior.dim + 1) * (min(n, 1024) + prior.dim + points)

    def _fit(self, kernels: Backend, factors: Array) -> tuple[Array, Array, Array]:
        """Each support's log weight [B, S], mean [B, S, s] and factor of the precision [B S, s, s]."""
        xp, size, supports = kernels.xp, self.prior.nonzeros, kernels.constant(self.supports)
        products, shape = factors.mT @ factors, (len(factors), *self.supports.shape)
        gram = xp.take(products[:, :-1, :-1].reshape(len(factors), -1), kernels.constant(self.cells), axis=1)
        gram, moment = gram.reshape(-1, size, size), products[:, -1, supports].reshape(-1, 1, size)
        factor = kernels.cholesky(gram, xp.full_like(moment[:, 0], self.prior.scale**-2))
        if not (gram.diagonal(0, 1, 2) <= _MAX_CONDITION * factor.diagonal(0, 1, 2) ** 2).all():
            raise LimitError(
                "float64 loses the prior beside the data: x times scale is over 1e6 times the noise, "
                "while the examples leave a direction open; rescale x, or raise noise"
            )
        means = kernels.solve(factor, moment).reshape(shape)
        energy = products[:, -1, -1]
        squares = energy[:, None] - xp.einsum("bsi,bsi->bs", means, moment.reshape(shape))
        for rows in slices(len(factors), 1 + kernels.budget // (factors.shape[1] * self.supports.size)):
            if (delicate := energy[rows, None] > EXPANDED_UP_TO).any():
                fitted = (means[rows, :, None] @ factors[rows].mT[:, supports])[:, :, 0]
                exact = ((fitted - factors[rows, None, :, -1]) ** 2).sum(-1)
                exact += (means[rows] ** 2).sum(-1) / self.prior.scale**2
                squares[rows] = xp.where(delicate, exact, squares[rows])
        shrinkage = xp.einsum("bsi->bs", xp.log(factor.diagonal(0, 1, 2) * self.prior.scale).reshape(shape))
        return self.log_scale - 0.5 * squares - shrinkage, means, factor

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        kernels, fit = self.kernels, self._fit(self.kernels, self.factors[row : row + 1])
        log_weights, means, roots = map(kernels.get, (fit[0][0], fit[1][0], kernels.invert_upper(fit[2])))

        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            used = x.T[self.supports[chosen]]
            return (means[chosen, None] @ used)[:, 0], ((roots[chosen].mT @ used) ** 2).sum(axis=1)

        return [Atoms(log_weights, moments, lambda atom, x: x[:, self.supports[atom]] @ roots[atom])]
