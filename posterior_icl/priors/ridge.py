"""The exact posterior of Gaussian weights, dense or on an unknown support."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..batching import slices
from ..errors import LimitError
from ..inference import Batch, Conditioned, GaussianMixture, Particles, Solver
from ..inference.gaussian import MAX_EXPANDED
from ..kernels import Array, Backend
from .interpolation import InterpolationSolver
from .weights import SupportSolver

_MAX_CONDITION = 1e12  # of a pivot; rounding then moves the variance by under 1e-3


def weight_solver(prior: Any, tolerance: float) -> Solver:
    """Return the solver for `nonzeros` of `dim` weights, each N(0, `scale`²), with this `noise`."""
    return (RidgeSolver if prior.noise else InterpolationSolver)(prior, tolerance)


class RidgeSolver(SupportSolver):
    """A ridge regression on each of the S supports of size s that the prior allows."""

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        n = batch.y.shape[1]
        factors = self.residual_factors(batch)
        log_weights, means, precision_factors = self._fit(backend, factors, n)
        by_support = Particles(log_weights)
        identity = backend.xp.broadcast_to(backend.put(np.eye(self.prior.nonzeros)), precision_factors.shape)
        covariances = backend.solve(precision_factors, identity)
        mean, covariance = self._mixed_moments(backend, by_support.weights, means, covariances)
        g_mean, g_variance = self.moments(batch, mean, covariance)
        return Conditioned.exact(
            by_support.log_total, g_mean, g_variance, partial(self._distribution, backend, factors, n)
        )

    def _mixed_moments(
        self, backend: Backend, weights: Array, means: Array, covariances: Array
    ) -> tuple[Array, Array]:
        """Return the mean [B, d] and covariance [B, d, d] of w.

        The supports have `weights` [B, S] that sum to 1, `means` [B, S, s] and `covariances` [B, S, s, s].
        """
        count = len(weights)
        dim = self.prior.dim
        supports, cells = map(backend.constant, self.supports)

        def average(values: Array, places: Array, size: int) -> Array:
            weighted = weights[..., None] * values.reshape(*weights.shape, -1)
            return backend.scatter_sum(weighted.reshape(count, -1), places, size)

        mean = average(means, supports, dim)
        # Kept apart from the covariance within a support, which may be smaller than its rounding error.
        between = average(means[..., None] * means[..., None, :], cells, dim**2).reshape(count, dim, dim)
        between -= mean[..., None] * mean[:, None]
        return mean, between + average(covariances, cells, dim**2).reshape(count, dim, dim)

    def _fit(self, backend: Backend, factors: Array, n: int) -> tuple[Array, Array, Array]:
        """Return each support's log weight [B, S], mean [B, S, s] and factor of the precision [B S, s, s]."""
        xp = backend.xp
        size = self.prior.nonzeros
        supports, cells = map(backend.constant, self.supports)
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
        supports = backend.constant(self.supports[0])
        squares = (means**2).sum(-1) / self.prior.scale**2
        for rows in slices(len(factors), backend.budget // (factors.shape[1] * math.prod(supports.shape))):
            fitted = (means[rows, :, None] @ factors[rows].mT[:, supports])[:, :, 0]
            squares[rows] += ((fitted - factors[rows, None, :, -1]) ** 2).sum(-1)
        return squares

    def _distribution(self, backend: Backend, factors: Array, n: int, row: int) -> list[GaussianMixture]:
        log_weights, means, factor = self._fit(backend, factors[row : row + 1], n)
        roots = backend.invert_upper(factor)
        return self.distribution(*map(backend.get, (log_weights[0], means[0], roots)))
