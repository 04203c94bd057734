"""The exact posterior of Gaussian weights, dense or on an unknown support, when there is no noise."""

import math
from dataclasses import replace

import numpy as np

from ..inference import Batch, Conditioned, Diagnostics, GaussianMixture, Particles
from ..kernels.numba_backend.interpolation import interpolate, weight_moments
from .exact_fits import exact_fits
from .weights import SupportSolver, triangular_factors


class InterpolationSolver(SupportSolver):
    """The limit of ridge regression on each support: the prior, restricted to the weights that fit.

    Its mean is the shortest such w, and it keeps its variance in the directions that no example reaches.
    """

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        count, n, _ = batch.x.shape
        scale = self.prior.scale
        supports, _ = self.supports
        rounding = np.full(count, batch.rounding)
        fit = interpolate(triangular_factors(batch.x, batch.y)[:, :n], supports, rounding, scale)
        surplus = n - fit.ranks
        fits = exact_fits(fit.residuals, fit.units, surplus, n, self.prior.nonzeros)
        log_weights = np.where(fits, fit.log_densities - math.log(len(supports)), -np.inf)
        by_support = Particles(log_weights)

        mean, covariance = map(batch.backend.put, weight_moments(fit, by_support.weights, supports, scale))
        g_mean, g_variance = self.moments(batch, mean, covariance, may_be_certain=True)

        def distribution(row: int) -> list[GaussianMixture]:
            # A projector is its own square root.
            return self.distribution(log_weights[row], fit.means[row], scale * fit.projectors[row])

        answer = Conditioned.exact(by_support.log_total, g_mean, g_variance, distribution)
        return replace(answer, diagnostics=Diagnostics(surplus=(surplus * fits).max(axis=1, keepdims=True)))
