"""A Gaussian that resembles the posterior under the uniform coefficients, by expectation propagation.

Each uniform factor is replaced by a Gaussian *site*. The sites start with the uniform's own mean and
variance. They only shape the proposal: the importance weights are exact whatever they are.
"""

import math

import numpy as np

from ..kernels import Array
from .regression import Regression


class Proposal:
    """The Gaussian with precision `factor`ᵀ`factor` = gram + diag(`site_precision`), centred at `mean`."""

    def __init__(self, regression: Regression) -> None:
        self.regression, self.kernels = regression, regression.kernels
        xp, zeros = self.kernels.xp, self.kernels.xp.zeros_like(regression.moment)
        self.width, self.middle = regression.ranges[1] - regression.ranges[0], regression.ranges.mean(0)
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
        shrinkage = xp.log(self.factor.diagonal(0, 1, 2)[rows] * self.width / math.sqrt(12))
        return self.log_likelihood(rows)[0] - ((penalty - 1.5).clip(min=0.0) + shrinkage).sum(-1)

    def refine(self, rows: Array, mismatch_goal: float, iterations: int) -> None:
        """Update all sites at once until, for each prompt, the marginals are about to stop moving."""
        xp, step, last = self.kernels.xp, 0.9, np.inf
        for _ in range(iterations):
            root, site = self.kernels.invert_upper(self.factor[rows]), self.site_precision[rows]
            state = xp.concat([self.mean[rows], xp.vecdot(root, root), self.slope[rows], site])
            found = self.kernels.match_sites(state.reshape(4, *site.shape), self.regression.ranges)
            mismatch = found[0].sum(-1)
            going = mismatch > mismatch_goal
            if not going.any():
                return
            # Sites of correlated coefficients overshoot together, so a setback shortens the step.
            step = ((1.15 - 0.55 * xp.astype(mismatch > last, site.dtype)[:, None]) * step).clip(0.2, 0.9)
            rows, step, last, found = rows[going], step[going], mismatch[going], found[:, going]
            self.site_precision[rows] += step * (found[1] - site[going])
            self.site_shift[rows] += step * (found[2] - self.site_shift[rows])
            self.factor[rows] = self._solve(rows)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
