"""The exact posterior of Gaussian weights, dense or on an unknown support."""

import itertools
import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..batching import slices
from ..errors import LimitError
from ..inference import Batch, Conditioned, GaussianMixture, Particles, Solver
from ..inference.gaussian import MAX_EXPANDED
from ..kernels import Array, Backend
from .coefficients import QR_EXAMPLES, WeightSolver

_MAX_CONDITION = 1e12  # of a pivot; rounding then moves the variance by under 1e-3
_ARRAYS_A_SUPPORT = 6  # of the size of its covariance, that the solver holds at once


def weight_solver(prior: Any, tolerance: float) -> Solver:
    """Return the solver for `nonzeros` of `dim` weights, each N(0, `scale`²), with this `noise`."""
    return RidgeSolver(prior, tolerance)


@lru_cache(maxsize=8)
def _supports(dim: int, nonzeros: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each support [S, s], and the flat positions of its block in a d × d matrix [S s²]."""
    supports = np.array(list(itertools.combinations(range(dim), nonzeros)))
    return supports, (supports[:, :, None] * dim + supports[:, None]).ravel()


class RidgeSolver(WeightSolver):
    """A ridge regression on each of the S supports of size s that the prior allows."""

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        dim = self.prior.dim
        blocks = math.comb(dim, self.prior.nonzeros) * self.prior.nonzeros**2
        return _ARRAYS_A_SUPPORT * blocks + (dim + 1) * (min(n, QR_EXAMPLES) + dim)

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        count, n, dim = batch.x.shape
        supports, cells = map(backend.constant, _supports(dim, self.prior.nonzeros))
        factors = self.residual_factors(batch)
        log_weights, means, precision_factors = self._fit(backend, factors, n)
        by_support = Particles(log_weights)

        def average(values: Array, places: Array, size: int) -> Array:
            weighted = by_support.weights[..., None] * values.reshape(*log_weights.shape, -1)
            return backend.scatter_sum(weighted.reshape(count, -1), places, size)

        mean = average(means, supports, dim)
        # Kept apart from the covariance within a support, which may be smaller than its rounding error.
        between = average(means[..., None] * means[..., None, :], cells, dim**2).reshape(count, dim, dim)
        between -= mean[..., None] * mean[:, None]
        identity = backend.xp.broadcast_to(backend.put(np.eye(self.prior.nonzeros)), precision_factors.shape)
        within = average(backend.solve(precision_factors, identity), cells, dim**2).reshape(count, dim, dim)
        g_mean, g_variance = self.moments(batch, mean, between + within)
        return Conditioned.exact(
            by_support.log_total, g_mean, g_variance, partial(self._distribution, backend, factors, n)
        )

    def _fit(self, backend: Backend, factors: Array, n: int) -> tuple[Array, Array, Array]:
        """Return each support's log weight [B, S], mean [B, S, s] and factor of the precision [B S, s, s]."""
        xp = backend.xp
        size = self.prior.nonzeros
        supports, cells = map(backend.constant, _supports(self.prior.dim, size))
        shape = len(factors), *supports.shape
        products = factors.mT @ factors
        gram = xp.take(products[:, :-1, :-1].reshape(len(factors), -1), cells, axis=1).reshape(-1, size, size)
        moment = products[:, -1, supports].reshape(-1, 1, size)
        factor = backend.cholesky(gram, xp.full_like(moment[:, 0], self.prior.scale**-2))
        pivots = factor.diagonal(0, 1, 2)
        if not (gram.diagonal(0, 1, 2) <= _MAX_CONDITION * pivots**2).all():
            raise LimitError(
                "float64 loses the prior beside the data: x times scale is over 1e6 times the noise, "
                "while the examples leave a direction open; rescale x, or raise noise"
            )
        means = backend.solve(factor, moment).reshape(shape)
        energy = products[:, -1, -1, None]
        squares = energy - xp.einsum("bsi,bsi->bs", means, moment.reshape(shape))
        if (is_delicate := energy > MAX_EXPANDED).any():
            squares = xp.where(is_delicate, self._unexpanded_squares(backend, factors, means), squares)
        shrinkage = xp.einsum("bsi->bs", xp.log(pivots * self.prior.scale).reshape(shape))
        log_scale = n * self.prior.likelihood.log_peak - math.log(len(supports))
        return log_scale - 0.5 * squares - shrinkage, means, factor

    def _unexpanded_squares(self, backend: Backend, factors: Array, means: Array) -> Array:
        """Return each support's squared residual and penalty [B, S], without cancellation."""
        supports = backend.constant(_supports(self.prior.dim, self.prior.nonzeros)[0])
        squares = (means**2).sum(-1) / self.prior.scale**2
        for rows in slices(len(factors), backend.budget // (factors.shape[1] * math.prod(supports.shape))):
            fitted = (means[rows, :, None] @ factors[rows].mT[:, supports])[:, :, 0]
            squares[rows] += ((fitted - factors[rows, None, :, -1]) ** 2).sum(-1)
        return squares

    def _distribution(self, backend: Backend, factors: Array, n: int, row: int) -> list[GaussianMixture]:
        supports, _ = _supports(self.prior.dim, self.prior.nonzeros)
        log_weights, all_means, factor = self._fit(backend, factors[row : row + 1], n)
        means = backend.get(all_means[0])
        roots = backend.get(backend.invert_upper(factor))

        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            used = x.T[supports[chosen]]
            return (means[chosen, None] @ used)[:, 0], ((roots[chosen].mT @ used) ** 2).sum(axis=1)

        def root(support: int, x: np.ndarray) -> np.ndarray:
            return x[:, supports[support]] @ roots[support]

        return [GaussianMixture(backend.get(log_weights[0]), moments, root)]
