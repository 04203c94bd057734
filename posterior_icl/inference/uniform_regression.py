"""Sampling the posterior of a linear regression with Gaussian noise and uniform coefficients c.

Expectation propagation replaces each uniform factor by a Gaussian *site*. The coefficients are then drawn
one at a time, last first, each from the resulting conditional with its own site swapped back for the
uniform factor. The sites only shape the proposal: the importance weights are exact whatever they are.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..kernels import Array, Backend
from .smc import Particles, Targets, smc

UNIFORM_VARIANCE = 1 / 12  # on a range of width 1
EDGE_PENALTY = 1.5  # what the starting site charges, in log density, at the end of the range

_LONGEST_STEP, _SHORTEST_STEP = 0.9, 0.2  # the damping of the sites' updates
# Sites of correlated coefficients overshoot together, so a setback shortens the step.
_STEP_GROWTH, _STEP_SETBACK = 1.15, 0.55
_BLOCK = 32  # coefficients between two matrix products, and between two chances to resample
_FEWEST_TO_RESAMPLE = 64  # particles a run; smaller runs are a first try that rarely needs it


class Regression(ABC):
    """B regressions on K coefficients. The log-likelihood is `log_scale` less half the squared residual."""

    backend: Backend
    gram: Array  # [B, K, K], in units of the noise
    moment: Array  # [B, K]
    log_scale: Array  # [B]
    ranges: Array  # [2, K], the ends of each coefficient's range
    values_per_point: int  # that `predictive` holds

    @abstractmethod
    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        """Return the whitened squared residual at `coefficients` [b, K], given the slope there."""

    @abstractmethod
    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        """Return F, an offset and a variance. Given c, g at points [b, P, d] has mean F @ c + offset."""

    @abstractmethod
    def root(self, row: Array, points: Array) -> np.ndarray:
        """Return, for one prompt, a root [P, rank] of the covariance of g at points [1, P, d], given c."""


def lack_of_fit(squared_residual: Array, n: int) -> Array:
    """Return a squared residual, in units of the noise, over one that n draws of the noise seldom pass."""
    return squared_residual / (n + 4 * math.sqrt(n) + 8)


class ExpectationPropagation:
    """Fits the Gaussians with precision `factor`ᵀ`factor` = gram + diag(`site_precision`) around `mean`.

    The sites start with the uniform's own mean and variance. `rows` are positions among the regressions.
    """

    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.backend = regression.backend
        self.width = regression.ranges[1] - regression.ranges[0]
        self.middle = regression.ranges.mean(0)
        zeros = self.backend.xp.zeros_like(regression.moment)
        self.site_precision = zeros + 1 / UNIFORM_VARIANCE / self.width**2
        self.site_shift = self.site_precision * self.middle
        self.mean = zeros + self.middle
        self.slope = zeros  # of the log-likelihood, at the mean
        self.factor = self._solve(slice(None))

    def _solve(self, rows: Array) -> Array:
        """Bring the mean and the slope up to date with the sites, and return the factor."""
        gram = self.regression.gram[rows]
        moment = self.regression.moment[rows]
        precision = self.site_precision[rows]
        factor = self.backend.cholesky(gram, precision)
        # A Newton step from the last mean, so that rounding errors shrink from one call to the next.
        mean = self.mean[rows]
        gradient = moment - _times(gram, mean) + (self.site_shift[rows] - precision * mean)
        mean = mean + self.backend.solve(factor, gradient[:, None])[:, 0]
        self.mean[rows] = mean
        self.slope[rows] = moment - _times(gram, mean)
        return factor

    def refine(self, rows: Array, goal: float, iterations: int) -> None:
        """Update all the sites at once, until the total mismatch of each row's marginals is under `goal`."""
        xp = self.backend.xp
        step = _LONGEST_STEP
        earlier = math.inf
        for _ in range(iterations):
            root = self.backend.invert_upper(self.factor[rows])
            precision = self.site_precision[rows]
            marginals = xp.concat([self.mean[rows], xp.vecdot(root, root), self.slope[rows], precision])
            matched = self.backend.match_sites(marginals.reshape(4, *precision.shape), self.regression.ranges)
            mismatch = matched[0].sum(-1)
            (going,) = xp.nonzero(mismatch > goal)
            if not len(going):
                return
            is_setback = xp.astype(mismatch > earlier, precision.dtype)[:, None]
            step = ((_STEP_GROWTH - _STEP_SETBACK * is_setback) * step).clip(_SHORTEST_STEP, _LONGEST_STEP)
            rows, step, earlier = (each[going] for each in (rows, step, mismatch))
            self.site_precision[rows] += step * (matched[1, going] - precision[going])
            self.site_shift[rows] += step * (matched[2, going] - self.site_shift[rows])
            self.factor[rows] = self._solve(rows)

    def log_likelihood(self, rows: Array) -> tuple[Array, Array]:
        """Return the log-likelihood at the mean, and the squared residual there in units of the noise."""
        squares = self.regression.squared_residual(rows, self.mean[rows], self.slope[rows])
        return self.regression.log_scale[rows] - 0.5 * squares, squares

    def evidence_ceiling(self) -> Array:
        """Return a generous estimate of each log evidence, [B]. It is valid only before `refine`.

        It is the evidence under the starting sites, without their penalty on a mean inside the range.
        """
        xp = self.backend.xp
        penalty = EDGE_PENALTY * (2 * (self.mean - self.middle) / self.width) ** 2
        shrinkage = xp.log(self.factor.diagonal(0, 1, 2) * self.width * math.sqrt(UNIFORM_VARIANCE))
        log_likelihood, _ = self.log_likelihood(xp.arange(len(self.mean), device=self.mean.device))
        return log_likelihood - ((penalty - EDGE_PENALTY).clip(min=0.0) + shrinkage).sum(-1)

    def sample(self, rows: Array, keys: Array, runs: int, size: int) -> Particles:
        """Return runs of `size` draws, whose state is their "offsets" [b, K, runs × size] from the mean.

        The mean weight of a run, times the likelihood at the mean, estimates the evidence. Draws come in
        antithetic pairs, which cancels most of the error of a posterior mean.
        """
        targets = _Coefficients(self, rows, keys, size)
        return smc(targets.start(runs), targets, self.backend)


class _Coefficients(Targets):
    """Each target has one more block of the coefficients under its uniform factors."""

    def __init__(self, fit: ExpectationPropagation, rows: Array, keys: Array, size: int) -> None:
        self._backend = fit.backend
        self._keys = keys
        self._size = size
        self._factor = fit.factor[rows]
        self._log_prior = -fit.backend.xp.log(fit.width).sum()
        mean = fit.mean[rows]
        low, high = fit.regression.ranges
        precision = self._factor.diagonal(0, 1, 2) ** 2 - fit.site_precision[rows]
        conditionals = fit.backend.xp.concat([precision, fit.slope[rows], low - mean, high - mean], axis=1)
        self._conditionals = conditionals.reshape(len(mean), 4, -1)
        self._undrawn = mean.shape[1]
        self.is_finished = False

    def start(self, runs: int) -> Particles:
        factor = self._factor
        shape = *factor.shape[:2], runs * self._size
        offsets = self._backend.xp.empty(shape, dtype=factor.dtype, device=factor.device)
        offsets[:, -_BLOCK:] = 0
        return Particles(offsets[:, -1] + self._log_prior, {"offsets": offsets}).in_runs(runs)

    def reweight(self, particles: Particles) -> Particles:
        # The arrays are this sweep's own and can be large, so they are filled in place.
        offsets = particles.state["offsets"]
        log_weights = particles.log_weights.reshape(len(offsets), -1)
        stop = self._undrawn
        start = max(stop - _BLOCK, 0)
        if stop < offsets.shape[1]:
            offsets[:, start:stop] = self._factor[:, start:stop, stop:] @ offsets[:, stop:]
        self._backend.draw_block(
            self._factor, self._conditionals, start, stop, self._keys, self._size, offsets, log_weights
        )
        self._undrawn = start
        self.is_finished = not start
        self.resample_below = 0.5 if start and self._size >= _FEWEST_TO_RESAMPLE else 0
        return Particles(log_weights.reshape(particles.log_weights.shape), particles.state)

    def uniforms(self, runs: int) -> Array:
        return self._backend.uniforms(self._backend.derive(self._keys, -self._undrawn), runs)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
