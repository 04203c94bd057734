"""The χ²-divergence between two priors, which measures distribution shift in Proposition 1."""

import math
import sys
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, pairwise

from .base import Prior
from .wavelet import WaveletPrior

__all__ = ["chi_square"]

Interval = tuple[Fraction, Fraction]


def chi_square(test: Prior, prior: Prior) -> float:
    """Return χ²(μ, π), which measures how far a test distribution μ is shifted from a prior π.

    For one test component inside one component π_β of weight λ, with K coarse coefficients whose
    range is narrower by a factor ρ, this is ρ^K / λ - 1. A value past the range of float64 is
    also infinite.

    It compares the laws of the coefficients. That is exact for the orthonormal bases. With
    `basis="line"` different coefficients can give one function, so there it is an upper bound,
    under which Proposition 1 of Ma, Wang and Samworth (arXiv:2510.23254) still holds.

    Args:
        test: μ, whose components are `Besov` or `MultiIndex` priors.
        prior: π, of the same families.

    Returns:
        The divergence, which is infinite when μ leaves the support of π.

    Example:
        >>> from posterior_icl import Besov
        >>> from posterior_icl.priors.divergence import chi_square
        >>> chi_square(Besov(2, coarse_range=(0, 1)), Besov(2))
        1.0
    """
    # Components that differ in more than `coarse_range` differ at infinitely many levels or in the
    # law of the data itself, so they are mutually singular and contribute separately.
    total = Fraction(0)
    prior_families = _families(prior)
    for family, test_densities in _families(test).items():
        prior_densities = prior_families.get(family, {})
        ranges = [*test_densities.keys() | prior_densities.keys()]
        for covering, volume in _overlaps(ranges, family.series.basis.coarse_count).items():
            test_density = sum(test_densities.get(each, 0) for each in covering)
            prior_density = sum(prior_densities.get(each, 0) for each in covering)
            if test_density and not prior_density:
                return math.inf
            if test_density:
                total += volume * test_density**2 / prior_density
    return float(total - 1) if total < sys.float_info.max else math.inf


def _families(prior: Prior) -> dict[WaveletPrior, dict[Interval, Fraction]]:
    """Group the components by all but `coarse_range`, with the density that each puts on its cube."""
    families: dict[WaveletPrior, dict[Interval, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
    total = sum(map(Fraction, prior.weights))
    for component, weight in zip(prior.components, prior.weights, strict=True):
        low, high = map(Fraction, component.coarse_range)
        family = replace(component, coarse_range=(-1, 1), extra_levels=0)  # type: ignore[type-var]
        volume = (high - low) ** component.series.basis.coarse_count
        families[family][low, high] += Fraction(weight) / total / volume
    return families


def _overlaps(ranges: list[Interval], dim: int) -> dict[frozenset[Interval], Fraction]:
    """Return the volume that lies in exactly each set of the cubes range^dim, where it is not zero.

    A point is in the cubes that reach from its lowest coordinate to its highest, so it is enough to
    know which two gaps between the ranges' ends hold those.
    """
    gaps = list(pairwise(sorted({end for each in ranges for end in each})))
    volumes: dict[frozenset[Interval], Fraction] = defaultdict(Fraction)
    for lowest, highest in [*zip(gaps, gaps, strict=True), *combinations(gaps, 2)]:
        volume = (highest[1] - lowest[0]) ** dim
        if lowest != highest:
            volume -= (highest[1] - lowest[1]) ** dim + (highest[0] - lowest[0]) ** dim
            volume += (highest[0] - lowest[1]) ** dim
        if volume:
            covering = frozenset(each for each in ranges if each[0] <= lowest[0] and highest[1] <= each[1])
            volumes[covering] += volume
    return volumes
