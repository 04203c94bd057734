"""Weighted draws of the latents of some prompts, and the moments of g = E[y | f] that they give."""

import math
from typing import NamedTuple

import numpy as np

from ...batching import map_points, slices
from ...errors import LimitError
from ...kernels import Array, Backend
from ...kernels.links import LARGEST_EXPONENT, POISSON
from ..smc import Particles, log_sum_exp
from ..solver import PROBES, REPLICATES, GaussianMixture
from .annealing import annealed_sample
from .basis import Basis, Located
from .importance import Correction, Draws, block_length, importance_sample
from .propagation import Fit, Regression, fit_gaussian, rows_of

_WIDE_RATE = 0.5  # the variance of a log rate, past which rare draws carry the rate's moments
_LARGEST_RATE = 1e140  # its square has to stay far from overflow
_ANNEALING_ARRAYS = 6  # of the size of the draws, that it holds at once


class Effort(NamedTuple):
    """How many draws a prompt gets and, if they are annealed, through how many stages of how many leaps."""

    draws: int
    stages: int = 0
    leaps: int = 0

    @property
    def held(self) -> int:
        """The number of draws in memory. Importance sampling keeps one of each antithetic pair."""
        return self.draws if self.stages else self.draws // 2

    def values(self, n: int, size: int) -> int:
        """Return about how many numbers hold one prompt of `n` examples and `size` latents."""
        arrays = _ANNEALING_ARRAYS if self.stages else 1
        return self.held * (arrays * size + min(n, block_length(self.held)) + 4) + 3 * size * (n + size)


def sample_latents(
    backend: Backend, link: int, regression: Regression, keys: Array, effort: Effort
) -> tuple[Fit, Draws]:
    """Return the Gaussian fit, and weighted draws in its whitened coordinates."""
    fit = fit_gaussian(backend, link, regression)
    correction = Correction(backend, link, regression.y, fit)
    if effort.stages:
        return fit, annealed_sample(correction, keys, *effort)
    return fit, importance_sample(correction, keys, effort.draws)


class LatentPosterior:
    """The posterior of B prompts that have the same number of latents."""

    def __init__(self, basis: Basis, link: int, y: np.ndarray, keys: np.ndarray, effort: Effort) -> None:
        """The examples come in falling order of `y`."""
        self._basis = basis
        self._backend = backend = basis.backend
        self._link = link
        self._effort = effort
        self._keys = backend.put(keys)
        features = backend.put(basis.features)
        self._rotation = None
        if link == POISSON:
            # Axes in the order of the counts keep a huge count's precision from swamping the other axes.
            heaviest = basis.features[:, : features.shape[2]]
            self._rotation = backend.put(np.linalg.qr(heaviest.mT).Q)
            features = features @ self._rotation
        self._regression = Regression(features, backend.put(basis.offsets), backend.put(y))
        self._fit, self._draws = sample_latents(backend, link, self._regression, self._keys, effort)
        self.log_evidence = self._draws.particles.log_mean  # [B, R], less the likelihood's `log_best`

    def _locate(self, points: np.ndarray, rows: slice = slice(None)) -> Located:
        located = self._basis[rows].locate(points)
        if self._rotation is None:
            return located
        return located._replace(features=located.features @ self._rotation[rows])

    def moments(self, points: np.ndarray) -> tuple[Array, Array, Array]:
        """Return each replicate's mean [B, R, P] of g, its variance [B, P] within them, and the ESS [B]."""
        backend = self._backend
        u, particles, sides = self._draws
        noise = backend.normals(backend.derive(self._keys, -1), u.shape[2])
        weights = particles.weights.reshape(len(u), REPLICATES, sides, -1)
        shares = Particles(self.log_evidence).weights

        def at_points(some: np.ndarray) -> tuple[Array, Array, Array]:
            located = self._locate(some)
            centres = located.offsets + (located.features @ self._fit.mean[..., None])[..., 0]
            loadings = located.features @ self._fit.root
            deviations = located.unseen_variance**0.5
            means, variances = backend.labels.response_moments(
                self._link, centres, deviations, loadings @ u, noise, weights, shares
            )
            unevenness = 0 * centres
            if self._link == POISSON:
                is_wide = backend.get(backend.xp.vecdot(loadings, loadings) > _WIDE_RATE)
                self._tilt(located, is_wide, means, variances, unevenness)
            return means, variances, unevenness

        with np.errstate(over="ignore", invalid="ignore"):
            means, variances, unevenness = map_points(at_points, points, u.shape[2], backend.budget)
        if self._link == POISSON:
            _check_rates(means, variances)
        at_probes = unevenness[:, :PROBES].sum(1) / PROBES
        return means, variances, 1 / backend.xp.maximum(self._draws.unevenness, at_probes)

    def _tilt(
        self,
        located: Located,
        is_wide: np.ndarray,
        means: Array,
        variances: Array,
        unevenness: Array,
    ) -> None:
        """Replace the moments of some rates, which lie too far out in a tail for the posterior's own draws.

        The prior times exp(k f) is the prior with another mean, so E[exp(k f) | y] is a ratio of evidences.
        """
        backend = self._backend
        xp = backend.xp
        rows, columns = is_wide.nonzero()
        for part in slices(len(rows), backend.budget // self._effort.values(*self._basis.features.shape[1:])):
            own = rows[part]
            at = own, columns[part]
            regression = rows_of(self._regression, own)
            features = located.features[at]
            covariances = (regression.features @ features[..., None])[..., 0]
            prior_variance = xp.vecdot(features, features) + located.unseen_variance[at]
            log_moments = []
            for power in (1, 2):
                tilted = regression._replace(offsets=regression.offsets + power * covariances)
                # The same keys make most of the error cancel in the ratio.
                draws = sample_latents(backend, POISSON, tilted, self._keys[own], self._effort)[1]
                log_factor = power * located.offsets[at] + power**2 / 2 * prior_variance
                log_moments.append(log_factor[:, None] + draws.particles.log_mean)
            log_evidence = self.log_evidence[own]
            log_total = log_sum_exp(log_evidence)
            log_means = log_moments[0] - log_evidence
            log_square = log_sum_exp(log_moments[1]) - log_total
            log_between = log_sum_exp(2 * log_means + log_evidence) - log_total
            means[own, :, columns[part]] = xp.exp(log_means.clip(max=LARGEST_EXPONENT))
            variances[at] = xp.exp(log_square) - xp.exp(log_between)
            unevenness[at] = draws.unevenness

    def mixture(self, row: int, log_constant: float) -> GaussianMixture:
        """Return one prompt's posterior of f, with weights that are larger by this constant."""
        get = self._backend.get
        rows = slice(row, row + 1)
        u, particles, sides = self._draws
        spread = get(self._fit.root[row] @ u[row]).T.reshape(REPLICATES, u.shape[2] // REPLICATES, u.shape[1])
        z = get(self._fit.mean[row]) + np.concatenate(np.concatenate([spread, -spread][:sides], axis=1))

        def moments(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            features, offsets, unseen_variance = (get(each[0]) for each in self._locate(points[None], rows))
            return offsets + z[chosen] @ features.T, unseen_variance

        def root(group: int, points: np.ndarray) -> np.ndarray:
            return self._basis[rows].unseen_root(points)

        log_weights = get(particles.log_weights[row]).ravel() + log_constant - math.log(len(z))
        return GaussianMixture(log_weights, moments, root, group_size=len(z))


def _check_rates(means: Array, variances: Array) -> None:
    if not ((means < _LARGEST_RATE).all() & (variances < _LARGEST_RATE**2).all()):
        raise LimitError(
            f"the posterior mean or spread of the rate exp(f) is past {_LARGEST_RATE:g}, at a query or at an "
            "input typical of the prior; lower scale"
        )
