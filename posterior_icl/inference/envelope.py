"""One weighted sample from three sources: the prior's draws, draws around modes, and tempered particles.

The first two have known densities, so importance sampling weighs them, by the balance heuristic. They
answer for the likelihood up to an *envelope*, which is as high as they can reach without one draw taking
much weight. The tempered particles answer for what rises above it. The two parts add up to the posterior
whatever the envelope is. It decides the variance, and how much rests on particles, which can miss a mode.

Every density here is relative to the prior's.
"""

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from .fits import PromptLikelihood
from .modes import Mode
from .sample import Sample, joined, log_total
from .smc import log_sum_exp
from .solver import REPLICATES
from .witness import Witness

_PILOT_DRAWS = 8  # in each replicate, for a first estimate of a mode's mass
_MODE_DRAWS = 2  # around all the modes, for each tempered particle
_LEAST_SHARE = 1 / 32  # of those draws, that a mode gets however light it is
_HEAVIEST_PRIOR_DRAW = 4  # in tempered particles
_HEAVIEST_MODE_DRAW = 16  # in average draws of its mode
_TRUSTED_MASS = 2**-16  # of the prior, that is left to the particles; docs/add-my-prior.md relies on it
_NEGLIGIBLE = 45.0  # a draw whose log share is this far below 0 would only keep a certain answer inexact
_FALSE_ALARM = 1e-2  # the chance of draws above the envelope at which the particles are no longer believed
_DOUBT = 1.5  # the factor by which the particles' evidence may be too low without any missed mode


class Pooled(NamedTuple):
    """The sample of the whole posterior, and the share of it in modes that few replicates found."""

    sample: Sample
    shares: np.ndarray  # entry k is the share in the modes that k replicates found, [R + 1]


class _Source(NamedTuple):
    """Draws, with the log density [S, 1 + modes] at each of the prior's draws and of each mode's."""

    sample: Sample
    log_densities: np.ndarray

    def log_covered(self, log_heights: np.ndarray) -> np.ndarray:
        """Return the log of the share of each draw's likelihood that lies under the envelope."""
        return np.minimum(log_sum_exp(self.log_densities + log_heights) - self.sample.fits, 0)


def pool(
    fit: PromptLikelihood,
    tempered: Sample,
    seen: Witness,
    modes: list[Mode],
    size: int,
    rng: np.random.Generator,
    trusted_mass: float = _TRUSTED_MASS,
) -> Pooled:
    """Join the three kinds of draws, for a sampler with `size` tempered particles in each replicate.

    The particles answer for at most `trusted_mass` of the prior.
    """
    modes, log_masses = _weighed(fit, modes, rng)
    shares = np.exp(log_masses - log_total(log_masses))
    counts = np.ceil(_MODE_DRAWS * size * np.maximum(shares, _LEAST_SHARE)).astype(int)

    # The prior is source 0, and mode k is source k + 1. The envelope is their densities times their heights.
    around = [_draw(fit, mode, count, rng) for mode, count in zip(modes, counts, strict=True)]
    sources = [_source(each, modes) for each in (seen.sample, *around)]
    particles = _source(tempered, modes)
    log_counts = np.log([seen.draws, *(REPLICATES * counts)])
    log_particle = typical_log_evidence(tempered) - math.log(REPLICATES * size)
    log_reach = log_particle + math.log(_HEAVIEST_PRIOR_DRAW * seen.draws)
    log_heights = np.array([log_reach, *(log_masses + math.log(_HEAVIEST_MODE_DRAW))])
    guaranteed = _guaranteed_height(sources[0], log_heights, math.ceil(trusted_mass * seen.effort.draws))
    log_heights = _raised(log_heights, sources, log_counts, particles, log_particle)
    log_heights[0] = max(log_heights[0], guaranteed)

    parts = []
    for position, source in enumerate(sources):
        log_rates = source.log_densities + log_counts
        log_balance = log_rates[:, position] - log_sum_exp(log_rates)
        parts.append(source.sample.scaled(log_balance + source.log_covered(log_heights)))
    # The other draws all stay. Thinned by weight, a light mode that holds the variance would keep but a few.
    parts[0] = parts[0].possible().thinned(seen.effort.size, seen.effort.rivals, rng)
    with np.errstate(divide="ignore"):
        rest = tempered.scaled(np.log(-np.expm1(particles.log_covered(log_heights))))

    # A mode that one search found might have been missed. In that replicate alone, it shows in the spread.
    log_shares = np.full(REPLICATES + 1, -np.inf)
    for position, mode in enumerate(modes, 1):
        is_inside = particles.log_densities[:, position] + log_heights[position] > tempered.fits
        finders = np.union1d(np.flatnonzero(mode.finders), tempered.runs[is_inside])
        if len(finders) == 1:
            parts[position] = replace(parts[position], runs=np.full(len(parts[position]), finders[0]))
        log_shares[len(finders)] = np.logaddexp(log_shares[len(finders)], parts[position].log_total)
    sample = joined([*parts, rest]).possible()
    sample = sample[sample.log_weights > sample.log_total - _NEGLIGIBLE]
    return Pooled(sample, np.exp(log_shares - (sample.log_total if len(sample) else 0)))


def typical_log_evidence(tempered: Sample) -> float:
    """Return the median of the replicates' estimates, which one lucky replicate does not move."""
    totals = sorted(each.log_total for each in tempered.by_replicate())
    return totals[REPLICATES // 2] + math.log(REPLICATES)


def _guaranteed_height(plain: _Source, log_heights: np.ndarray, rank: int) -> float:
    """Return the prior's log height that leaves fewer than `rank` of its draws above the envelope.

    Among many draws that the particles explain, those of a missed mode would not stand out.
    """
    fits = plain.sample.fits[plain.log_covered(log_heights) < 0]
    return np.sort(fits)[-rank] if len(fits) >= rank else -np.inf


def _raised(
    log_heights: np.ndarray,
    sources: list[_Source],
    log_counts: np.ndarray,
    particles: _Source,
    log_particle: float,
) -> np.ndarray:
    """Return the heights, each raised over its source's draws if they show what the particles lack."""
    is_above = particles.log_covered(log_heights) < 0
    above = particles.sample[is_above]
    log_weights = np.append(above.log_weights, log_particle)
    needed = np.empty(len(sources))
    for position, source in enumerate(sources):
        ratios = source.sample.fits - source.log_densities[:, position]
        ratios = ratios[(source.log_covered(log_heights) < 0) & (ratios < np.inf)]
        known = above.fits - particles.log_densities[is_above, position]
        needed[position] = _unexplained(ratios, known, log_weights + log_counts[position])
    return np.maximum(log_heights, needed)


def _unexplained(ratios: np.ndarray, known: np.ndarray, log_weights: np.ndarray) -> float:
    """Return the log height that covers a source's draws, if the particles cannot account for them.

    The particles predict how many draws rise above the envelope to each height. Many more than that lie in
    a mode that the particles lack, and have to answer for it themselves.

    Args:
        ratios: The log of the likelihood over the source's density, for its draws above the envelope.
        known: The same for the particles above the envelope.
        log_weights: Those particles' weights, then that of a typical one, times the source's draws.
    """
    ratios = np.sort(ratios)[::-1]
    order = np.argsort(-known)
    log_expected = np.append(-np.inf, np.logaddexp.accumulate((log_weights[:-1] - known)[order]))
    higher = np.searchsorted(-known[order], -ratios, side="right")
    # The particles cannot rule out a region that weighs as little as one of them.
    log_expected = np.logaddexp(log_expected[higher], log_weights[-1] - ratios)
    expected = _DOUBT * np.exp(np.minimum(log_expected, math.log(len(ratios) + 1)))
    chances = gammainc(np.arange(1, len(ratios) + 1), expected)  # that a Poisson count is so high
    return ratios[0] + math.log(2) if (chances < _FALSE_ALARM).any() else -np.inf


def _draw(fit: PromptLikelihood, mode: Mode, count: int, rng: np.random.Generator) -> Sample:
    """Return an importance sample around a mode, with `count` draws in each replicate."""
    runs = np.repeat(np.arange(REPLICATES), count)
    z = mode.draw(len(runs), rng)
    return Sample(z, fit(z), -mode.log_density(z) - math.log(len(runs)), runs).possible()


def _weighed(
    fit: PromptLikelihood, modes: list[Mode], rng: np.random.Generator
) -> tuple[list[Mode], np.ndarray]:
    """Return the modes that have any mass, and a first estimate of its log. Those that overlap share it."""
    log_masses = np.empty(len(modes))
    for position, mode in enumerate(modes):
        pilot = _draw(fit, mode, _PILOT_DRAWS, rng)
        log_densities = np.stack([each.log_density(pilot.z) for each in modes], axis=1)
        log_masses[position] = pilot.scaled(log_densities[:, position] - log_sum_exp(log_densities)).log_total
    has_mass = log_masses > -np.inf
    return list(compress(modes, has_mass)), log_masses[has_mass]


def _source(sample: Sample, modes: list[Mode]) -> _Source:
    """Return the draws with their densities. A replicate may use only the modes that another one found.

    A draw in a scattered mode stands for all its fragments. A Gaussian around that very draw would cut its
    weight to that of one fragment.
    """
    log_densities = np.zeros((1 + len(modes), len(sample)))
    for row, mode in zip(log_densities[1:], modes, strict=True):
        is_usable = mode.finders.sum() > mode.finders  # by each replicate
        row[:] = np.where(is_usable[sample.runs], mode.log_density(sample.z), -np.inf)
    return _Source(sample, log_densities.T)
