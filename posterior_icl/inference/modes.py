"""From promising draws to the modes that they lie in, and a Gaussian around each.

All of this only steers. The modes are weighed afterwards, by fresh draws from their Gaussians.
"""

import math
from dataclasses import dataclass

import numpy as np

from .fits import PromptLikelihood
from .sample import Sample
from .solver import REPLICATES

_WAYPOINTS = (0.5, 0.19, 0.83)  # on the way from one point to another; uneven, so as to follow no period
_SAG = 2.0  # how far the log density may fall below the chord between two points of one mode
_CROWDED_MODES = 4  # that are merged before each climb, so that they leave room for the others
_CLIMBS = ((1, 4.0, 9), (1 / 8, 2.0, 12))  # the share of the points that climb, their gain and their sweeps
_ACCEPTANCE = 0.44  # the best rate for a random walk in one dimension
_WIDEST_STEP = 2.5  # in one latent, whose prior has the scale 1
_NARROWEST_STEP = 1e-12
_NEGLIGIBLE = 30.0  # a mode whose log mass seems to trail by this much is not fitted
_WALKERS = 32  # that explore a mode, plus `_WALKERS_PER_LATENT` for each latent
_WALKERS_PER_LATENT = 4
_WALK_SCALE = 2.0  # of a step, over the walkers' own spread, times √latents
_ROUNDS = 5, 40  # the fewest and the most
_SETTLING_ROUNDS = 3  # that a Gaussian is fitted to, once they have hardly changed the walkers' spread
_SETTLED = 0.5  # the change in the log volume over those rounds

_WIDTHS = np.array([1.1, 1.8])  # of a mode's draws, over its Gaussian; the second covers its tails
_WIDTH_SHARES = np.array([0.75, 0.25])


@dataclass(frozen=True)
class Mode:
    """A Gaussian around a mode, and the replicates whose search reached it."""

    centre: np.ndarray  # [latents]
    axes: np.ndarray  # orthonormal columns, [latents, latents]
    deviations: np.ndarray  # along the axes, [latents]
    finders: np.ndarray  # booleans, [R]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws [count, latents] from a mixture of two Gaussians that are wider than the mode's."""
        widths = rng.choice(_WIDTHS, (count, 1), p=_WIDTH_SHARES)
        offsets = widths * rng.standard_normal((count, len(self.centre)))
        return self.centre + (offsets * self.deviations) @ self.axes.T

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """Return the log of the density of `draw` over the prior's, [M]."""
        exponents = _log_prior((z - self.centre) @ (self.axes / self.deviations))
        log_factors = np.log(_WIDTH_SHARES) - len(self.centre) * np.log(_WIDTHS)
        mixed = np.logaddexp(*(log_factors[:, None] + exponents / _WIDTHS[:, None] ** 2))
        return mixed - np.log(self.deviations).sum() - _log_prior(z)


@dataclass
class _Points:
    """Points that move in place, each with its own step for each latent."""

    z: np.ndarray  # [M, latents]
    heights: np.ndarray  # the log posterior density up to a constant, [M]
    steps: np.ndarray  # [M, latents]
    finders: np.ndarray  # booleans, [M, R]

    def __getitem__(self, chosen: np.ndarray) -> "_Points":
        return _Points(*(values[chosen] for values in vars(self).values()))

    @property
    def log_masses(self) -> np.ndarray:
        """A rough guess at the mass of each point's mode."""
        return self.heights + np.log(self.steps).sum(axis=1)


def find_modes(fit: PromptLikelihood, starts: Sample, most: int, rng: np.random.Generator) -> list[Mode]:
    """Climb from the `starts`, and return at most `most` of the modes that they reach, the heaviest first."""
    if not len(starts) or not most:
        return []
    search = _Search(fit, rng)
    finders = starts.runs[:, None] == np.arange(REPLICATES)
    points = _Points(starts.z.copy(), starts.fits + _log_prior(starts.z), np.ones_like(starts.z), finders)
    for share, gain, sweeps in _CLIMBS:
        points = search.merged(points[np.argsort(-points.heights)], _CROWDED_MODES)
        points = points[np.arange(len(points.z)) < max(share * len(starts), most)]
        for sweep in range(sweeps):
            search.sweep(points, gain * (1 - sweep / (sweeps + 3)))
    points = search.merged(points[np.argsort(-points.log_masses)], most)
    is_chosen = (np.arange(len(points.z)) < most) & (points.log_masses > points.log_masses[0] - _NEGLIGIBLE)
    return search.explored(points[is_chosen])


class _Search:
    """The moves of the search, none of which needs a gradient."""

    def __init__(self, fit: PromptLikelihood, rng: np.random.Generator) -> None:
        self._fit = fit
        self._rng = rng

    def _heights(self, z: np.ndarray) -> np.ndarray:
        return self._fit(z) + _log_prior(z)

    def merged(self, points: _Points, leaders: int) -> _Points:
        """Let each of the first points absorb the later ones that no valley or cliff parts from it."""
        is_left = np.ones(len(points.z), dtype=bool)
        leader = 0
        for _ in range(leaders):
            later = joining = leader + 1 + np.flatnonzero(is_left[leader + 1 :])
            for part in _WAYPOINTS:
                between = part * points.z[joining] + (1 - part) * points.z[leader]
                chord = part * points.heights[joining] + (1 - part) * points.heights[leader]
                joining = joining[self._heights(between) > chord - _SAG]
            points.finders[leader] |= points.finders[joining].any(axis=0)
            is_left[joining] = False
            if not is_left[later].any():
                break
            leader = later[is_left[later].argmax()]
        return points[is_left]

    def _move(self, points: _Points, proposed: np.ndarray) -> np.ndarray:
        """Make one Metropolis step, and return which points took it."""
        heights = self._heights(proposed)
        is_accepted = heights - points.heights > -self._rng.standard_exponential(len(heights))
        np.copyto(points.z, proposed, where=is_accepted[:, None])
        np.copyto(points.heights, heights, where=is_accepted)
        return is_accepted

    def sweep(self, points: _Points, gain: float) -> None:
        """Move each latent in turn, and tune its step by a factor whose log is up to `gain`."""
        for latent, steps in enumerate(points.steps.T):
            proposed = points.z.copy()
            proposed[:, latent] += steps * self._rng.standard_normal(len(steps))
            factors = np.exp(gain * (self._move(points, proposed) - _ACCEPTANCE))
            np.clip(steps * factors, _NARROWEST_STEP, _WIDEST_STEP, out=steps)

    def explored(self, peaks: _Points) -> list[Mode]:
        """Let walkers spread from each peak until they fill its mode, and fit a Gaussian to them.

        Their steps follow their own spread, so that they widen geometrically along a slanting ridge.
        """
        count, latents = peaks.z.shape
        size = _WALKERS + _WALKERS_PER_LATENT * latents
        walkers = peaks[np.repeat(np.arange(count), size)]
        waiting = np.arange(count)
        history: list[np.ndarray] = []
        volumes: list[np.ndarray] = []
        modes = {}
        fewest, most = _ROUNDS
        for turn in range(1, most + 1):
            self.sweep(walkers, gain=1.0)
            _, axes, deviations = _gaussians(walkers.z.reshape(-1, size, latents))
            roots = axes.mT * deviations[..., None] * (_WALK_SCALE / math.sqrt(latents))
            for _ in range(latents):
                offsets = self._rng.standard_normal((len(waiting), size, latents)) @ roots
                self._move(walkers, walkers.z + offsets.reshape(-1, latents))
            history = [*history, walkers.z.reshape(-1, size, latents).copy()][-_SETTLING_ROUNDS:]
            volumes = [*volumes, np.log(deviations).sum(axis=1)][-_SETTLING_ROUNDS:]
            if turn < fewest:
                continue
            is_done = (abs(volumes[-1] - volumes[0]) < _SETTLED) | (turn == most)
            fitted = _gaussians(np.concatenate(history, axis=1)[is_done])
            for peak, *settings in zip(
                waiting[is_done], *fitted, peaks.finders[waiting[is_done]], strict=True
            ):
                modes[peak] = Mode(*settings)
            if is_done.all():
                break
            waiting = waiting[~is_done]
            walkers = walkers[np.repeat(~is_done, size)]
            history = [each[~is_done] for each in history]
            volumes = [each[~is_done] for each in volumes]
        return [modes[peak] for peak in range(count)]


def _log_prior(z: np.ndarray) -> np.ndarray:
    return -0.5 * np.einsum("ij,ij->i", z, z)


def _gaussians(clouds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centres, the axes and the deviations along them, of K clouds of points [K, N, latents]."""
    centres = clouds.mean(axis=1)
    _, lengths, axes = np.linalg.svd(clouds - centres[:, None], full_matrices=False)
    return centres, axes.mT, np.maximum(lengths / math.sqrt(clouds.shape[1]), _NARROWEST_STEP)
