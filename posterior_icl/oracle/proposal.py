"""A Gaussian that resembles the posterior under the uniform coefficients, by expectation propagation.

Each uniform factor is replaced by a Gaussian *site*. The sites start with the uniform's own mean and
variance. They only shape the proposal: the importance weights are exact whatever they are.
"""

import math

import numpy as np

from ..kernels import Array
from .regression import Regression

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(20)
_WINDOW = 16.0  # the quadrature covers log densities down to this far below the peak
_LEAST_SITE = 1e-3  # of the starting precision; keeps the matrix positive definite


class Proposal:
    """The Gaussian with precision `factor`ᵀ`factor` = gram + diag(`site_precision`), centred at `mean`."""

    def __init__(self, regression: Regression) -> None:
        self.regression, self.kernels = regression, regression.kernels
        xp, zeros = self.kernels.xp, self.kernels.xp.zeros_like(regression.moment)
        self.width, self.middle = regression.high - regression.low, (regression.high + regression.low) / 2
        self.site_precision = zeros + 12 / self.width**2
        self.site_shift = self.site_precision * self.middle
        self.mean, self.slope = zeros + self.middle, xp.empty_like(zeros)
        self.factor = self._solve(slice(None))

    def _solve(self, rows: Array) -> Array:
        """Bring the mean and the likelihood's slope there up to date with the sites; return the factor."""
        gram, moment, mean = self.regression.gram[rows], self.regression.moment[rows], self.mean[rows]
        precision = self.site_precision[rows]
        factor = self.kernels.cholesky(gram, precision)
        # A Newton step from the last mean, so that rounding errors shrink from one call to the next.
        gradient = moment - _times(gram, mean) + (self.site_shift[rows] - precision * mean)
        self.mean[rows] = mean = mean + self.kernels.solve(factor, gradient[:, None])[:, 0]
        self.slope[rows] = moment - _times(gram, mean)
        return factor

    def log_likelihood(self, rows: Array) -> tuple[Array, Array]:
        """At the mean; and the squared residual there, in units of the noise."""
        squares = self.regression.squared_residual(rows, self.mean[rows], self.slope[rows])
        return self.regression.log_scale[rows] - 0.5 * squares, squares

    def evidence_ceiling(self, rows: Array) -> Array:
        """A generous estimate of the log evidence, valid before `refine`.

        It is the evidence under the starting sites, without their penalty on a mean inside the range.
        """
        xp = self.kernels.xp
        penalty = 6 * ((self.mean[rows] - self.middle) / self.width) ** 2
        shrinkage = xp.log(xp.linalg.diagonal(self.factor)[rows] * self.width / math.sqrt(12))
        return self.log_likelihood(rows)[0] - (xp.clip(penalty - 1.5, 0.0, None) + shrinkage).sum(-1)

    def refine(self, rows: Array, mismatch_goal: float, iterations: int) -> None:
        """Update all sites at once until, for each prompt, the marginals are about to stop moving."""
        xp, regression = self.kernels.xp, self.regression
        step, last = xp.full_like(self.mean[rows, :1], 0.9), xp.full_like(self.mean[rows, 0], np.inf)
        for _ in range(iterations):
            mean, slope, root = (
                self.mean[rows],
                self.slope[rows],
                self.kernels.invert_upper(self.factor[rows]),
            )
            variance = xp.einsum("bij,bij->bi", root, root)
            cavity = xp.clip(1 / variance - self.site_precision[rows], 0.0, None)
            shift, spread = self._moments(cavity, slope, regression.low - mean, regression.high - mean)
            mismatch = (shift**2 / variance + 0.5 * xp.log(spread / variance) ** 2).sum(-1)
            precision = xp.maximum(1 / spread - cavity, _LEAST_SITE * 12 / self.width**2)
            site_shift = (cavity + precision) * shift - slope + precision * mean
            # Sites of correlated coefficients overshoot together, so a setback shortens the step.
            step = xp.clip(xp.where((mismatch > last)[:, None], 0.6 * step, 1.15 * step), 0.2, 0.9)
            going = mismatch > mismatch_goal
            rows, step, last = rows[going], step[going], mismatch[going]
            if not len(rows):
                return
            self.site_precision[rows] += step * (precision[going] - self.site_precision[rows])
            self.site_shift[rows] += step * (site_shift[going] - self.site_shift[rows])
            self.factor[rows] = self._solve(rows)

    def _moments(self, precision: Array, slope: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """Mean and variance of exp(slope δ - precision δ²/2) on [low, high].

        Quadrature around the peak has none of the closed form's cancellation in flat or far-tail cases.
        """
        xp, nodes = self.kernels.xp, self.kernels.constant(_NODES)
        peak = xp.minimum(xp.maximum(slope / (precision + 1e-100), low), high)
        slope = slope - precision * peak
        reach = 2 * _WINDOW / (xp.abs(slope) + xp.sqrt(slope**2 + 2 * _WINDOW * precision) + 1e-100)
        left, right = xp.maximum(low - peak, -reach), xp.minimum(high - peak, reach)
        centre, half = (left + right) / 2, (right - left) / 2
        linear, quadratic = (slope - precision * centre) * half, -0.5 * precision * half**2
        density = xp.exp(xp.stack([linear, quadratic], axis=-1) @ xp.stack([nodes, nodes**2]))
        weights = self.kernels.constant(_NODE_WEIGHTS)
        sums = density @ xp.stack([weights, weights * nodes, weights * nodes**2], axis=1)
        first = sums[..., 1] / sums[..., 0]
        return peak + centre + half * first, half**2 * (sums[..., 2] / sums[..., 0] - first**2)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
