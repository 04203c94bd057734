"""One weighted sample from three sources: the prior's draws, draws around modes, and tempered particles.

The first two have known densities, so importance sampling weighs them, by the balance heuristic. They
answer for the likelihood up to an *envelope*, which is as high as they can reach without one draw taking
much weight. The tempered particles answer for what rises above it. The two parts add up to the posterior
whatever the envelope is, so it decides only the variance.

Every density here is relative to the prior's.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from .modes import Fit, Mode
from .sample import Sample, joined, log_total
from .smc import log_sum_exp
from .solver import REPLICATES
from .witness import Witness

_WIDTHS = np.array([1.1, 1.1, 1.1, 1.8])  # of a mode's draws, over its Gaussian; the last covers its tails
_PILOT_DRAWS = 8  # in each replicate, for a first estimate of a mode's mass
_MODE_DRAWS = 2  # around all the modes, for each tempered particle
_LEAST_SHARE = 1 / 32  # of those draws, that a mode gets however light it is
_HEAVIEST_PRIOR_DRAW = 4  # in tempered particles
_HEAVIEST_MODE_DRAW = 16  # in average draws of its mode
_FALSE_ALARM = 1e-3  # the chance of draws above the envelope at which the particles are no longer believed
_DOUBT = 1.5  # the factor by which the particles' evidence may be too low without any missed mode


class Pooled(NamedTuple):
    """The sample of the whole posterior, and the share of it in modes that only one replicate found."""

    sample: Sample
    lone_share: float


def pool(
    fit: Fit, tempered: Sample, seen: Witness, modes: list[Mode], size: int, rng: np.random.Generator
) -> Pooled:
    """Join the three sources, for a sampler with `size` tempered particles in each replicate."""
    pilot_counts = np.full(len(modes), _PILOT_DRAWS)
    log_masses = np.array(_masses(_draw(fit, modes, pilot_counts, rng), modes))
    modes = [mode for mode, mass in zip(modes, log_masses, strict=True) if mass > -np.inf]
    log_masses = log_masses[log_masses > -np.inf]
    shares = np.exp(log_masses - log_total(log_masses))
    counts = np.ceil(_MODE_DRAWS * size * np.maximum(shares, _LEAST_SHARE)).astype(int)

    # The prior is source 0, and mode k is source k + 1.
    sources = [seen.sample, *_draw(fit, modes, counts, rng)]
    log_counts = np.log([seen.draws, *(REPLICATES * counts)])
    densities = [_log_densities(modes, each.z) for each in sources]
    at_tempered = _log_densities(modes, tempered.z)
    log_particle = typical_log_evidence(tempered) - math.log(REPLICATES * size)
    log_reach = log_particle + math.log(_HEAVIEST_PRIOR_DRAW * seen.draws)
    log_heights = np.array([log_reach, *(log_masses + math.log(_HEAVIEST_MODE_DRAW))])

    above = tempered.fits > log_sum_exp(at_tempered + log_heights)
    needed = np.empty(len(sources))
    for source, (own, density) in enumerate(zip(sources, densities, strict=True)):
        ratios = (own.fits - density[:, source])[own.fits > log_sum_exp(density + log_heights)]
        known = (tempered.fits - at_tempered[:, source])[above]
        log_weights = np.append(tempered.log_weights[above], log_particle)
        needed[source] = _unexplained(ratios, known, log_weights + log_counts[source])
    log_heights = np.maximum(log_heights, needed)

    parts = []
    for source, (own, density) in enumerate(zip(sources, densities, strict=True)):
        balance = log_counts[source] + density[:, source] - log_sum_exp(density + log_counts)
        parts.append(own.scaled(balance + _log_covered(own, density, log_heights)))
    with np.errstate(divide="ignore"):
        rest = tempered.scaled(np.log(-np.expm1(_log_covered(tempered, at_tempered, log_heights))))

    # A mode that one search found might have been missed. In that replicate alone, it shows in the spread.
    log_lone = []
    for source, mode in enumerate(modes, 1):
        is_inside = at_tempered[:, source] + log_heights[source] > tempered.fits
        finders = np.union1d(np.flatnonzero(mode.finders), tempered.runs[is_inside])
        if len(finders) == 1:
            parts[source] = replace(parts[source], runs=np.full(len(parts[source]), finders[0]))
            log_lone.append(parts[source].log_total)
    sample = joined([*parts, rest]).possible()
    return Pooled(sample, math.exp(log_total(np.array(log_lone)) - sample.log_total) if log_lone else 0.0)


def typical_log_evidence(tempered: Sample) -> float:
    """Return the median of the replicates' estimates, which one lucky replicate does not move."""
    totals = sorted(log_total(tempered.log_weights[tempered.runs == run]) for run in range(REPLICATES))
    return totals[REPLICATES // 2] + math.log(REPLICATES)


def _log_covered(sample: Sample, log_densities: np.ndarray, log_heights: np.ndarray) -> np.ndarray:
    """Return the log of the share of each draw's likelihood that lies under the envelope."""
    return np.minimum(log_sum_exp(log_densities + log_heights) - sample.fits, 0)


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


def _draw(fit: Fit, modes: list[Mode], counts: np.ndarray, rng: np.random.Generator) -> list[Sample]:
    """Return an importance sample around each mode, with its `counts` of draws in each replicate."""
    samples = []
    for mode, count in zip(modes, counts, strict=True):
        runs = np.repeat(np.arange(REPLICATES), count)
        offsets = rng.standard_normal((len(runs), len(mode.centre))) * rng.choice(_WIDTHS, (len(runs), 1))
        z = mode.centre + (offsets * mode.deviations) @ mode.axes.T
        samples.append(Sample(z, fit(z), -_log_density(mode, z) - math.log(len(runs)), runs).possible())
    return samples


def _masses(samples: list[Sample], modes: list[Mode]) -> list[float]:
    """Return the log mass of each mode, from equally many draws. Modes that overlap share their mass."""
    masses = []
    for position, own in enumerate(samples):
        densities = _log_densities(modes, own.z)[:, 1:]
        masses.append(own.scaled(densities[:, position] - log_sum_exp(densities)).log_total)
    return masses


def _log_densities(modes: list[Mode], z: np.ndarray) -> np.ndarray:
    """Return the density of the prior's draws and of each mode's, [S, 1 + modes]."""
    return np.stack([np.zeros(len(z)), *(_log_density(mode, z) for mode in modes)], axis=1)


def _log_density(mode: Mode, z: np.ndarray) -> np.ndarray:
    whitened = (z - mode.centre) @ (mode.axes / mode.deviations)
    squares = np.einsum("ij,ij->i", whitened, whitened)
    widths, repeats = np.unique(_WIDTHS, return_counts=True)
    log_factors = np.log(repeats / len(_WIDTHS)) - z.shape[1] * np.log(widths)
    mixed = np.logaddexp(*(log_factors[:, None] - squares / (2 * widths[:, None] ** 2)))
    return mixed - np.log(mode.deviations).sum() + 0.5 * np.einsum("ij,ij->i", z, z)
