"""Which terms of the series the sampler draws for a prompt, and how it stands in for the rest.

The drawn terms keep their uniform prior. The rest, the *tail*, is either white noise, which is enough
when the data cannot see it, or a Gaussian process with its true covariance, which is enough when they
cannot see any one of its terms. Either way its variance is part of `std`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..errors import LimitError
from ..kernels.numba_backend import most_crowded
from ..priors import MultiIndex, WaveletPrior
from ..priors.series import Series

MAX_TERMS = 6000  # drawn for one prompt; the cost grows as the cube
MAX_CORRELATED_N = 4096  # the Gaussian tail factorises an n × n matrix
MAX_PRECISION = 2e15  # n (scale / noise)²; past it float64 loses the prior beside the data
_CHEAP_TERMS = 128
_MAX_TAIL_DEPTH = {1: 12, 2: 9, 3: 8}
_MAX_CELLS_LOG2 = 18


@dataclass(frozen=True)
class Cut:
    series: Series
    noise: float
    depth: int
    tail_depth: int | None = None  # the tail's covariance is exact to this depth; None for a white tail

    @cached_property
    def drawn(self) -> np.ndarray:
        """Positions in the series."""
        return self.series.leading_terms(self.depth)[0]

    @cached_property
    def tail_variance(self) -> float:
        return self.series.leading_terms(self.depth)[1]

    @cached_property
    def amplitudes(self) -> np.ndarray:
        return self.series.amplitudes(self.depth)[self.drawn]

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.ascontiguousarray(self.series.ranges(self.depth)[:, self.drawn])


def check_precision(n: int, scale: float, noise: float, limit: float = MAX_PRECISION) -> None:
    if n * (scale / noise) ** 2 > limit:
        raise LimitError(f"n (scale / noise)² is past {limit:g}, the most that float64 resolves")


def _term_count(series: Series, depth: int) -> float:
    at_least = 2.0 ** min(depth * series.basis.dim, 100)
    return at_least if at_least > MAX_TERMS else len(series.leading_terms(depth)[0])


def _least_depth(series: Series, enough: Callable[[int], bool]) -> int:
    return next((depth for depth in range(series.basis.least_depth, 200) if enough(depth)), 200)


def cuts_for(component: WaveletPrior, t: np.ndarray, tolerance: float, misfit: np.ndarray) -> list[Cut]:
    """The cut for each prompt, from its points t [B, n, p] and its `misfit` (see `choose_cut`)."""
    n, dim = t.shape[1:]
    level = min(choose_cut(component, n, tolerance).depth + 1, _MAX_CELLS_LOG2 // dim)
    usual = _usual_crowd(n, level, dim)
    # In doublings of what a uniform design reaches, so that ordinary prompts share one cut.
    crowding = (2 ** math.ceil(math.log2(max(crowd / usual, 1))) for crowd in most_crowded(t, level).tolist())
    cases = list(zip(crowding, misfit.tolist(), strict=True))
    cuts = {case: choose_cut(component, n, tolerance, *case) for case in set(cases)}
    return [cuts[case] for case in cases]


def _usual_crowd(n: int, level: int, dim: int) -> float:
    """About the most of n uniform points that share a cell."""
    mean = n * 2.0 ** (-level * dim)
    return max(1.0, min(n, mean + 4 * math.sqrt(mean) + 3))


def choose_cut(
    component: WaveletPrior, n: int, tolerance: float, crowding: float = 1.0, misfit: float = 1.0
) -> Cut:
    """The cheapest cut whose squared bias is a small part of tolerance² times the posterior variance.

    `crowding` is how much denser than uniform the design gets. `misfit` is the residual variance over
    what the model expects: data outside the prior's support pull that much harder on the fine levels.
    """
    # With directions, every frame pays for the terms again, so there are none to spare.
    spare = 0 if isinstance(component, MultiIndex) else _CHEAP_TERMS // 2
    settings = component.series, component.noise, component.extra_levels, spare
    return _choose_cut(*settings, n, tolerance, crowding, misfit)


@lru_cache(maxsize=4096)
def _choose_cut(
    series: Series,
    noise: float,
    extra: int,
    spare: int,
    n: int,
    tolerance: float,
    crowding: float,
    misfit: float,
) -> Cut:
    check_precision(n, series.scale, noise)
    dim, risk = series.basis.dim, series.typical_risk(n, noise / math.sqrt(misfit))

    def unseen_on_average(depth: int, density: float) -> bool:
        tail = series.tail_variance(depth)
        signal = n * density * misfit * series.term_variance(depth) / (noise**2 + tail)
        return tail * signal / (1 + signal) <= 0.15 * tolerance**2 * risk

    def unseen_anywhere(depth: int) -> bool:
        crowd = min(n, crowding * _usual_crowd(n, depth + 1, dim))
        local = series.tail_variance(depth) * crowd * math.sqrt(misfit) / noise**2
        return local <= 0.5 * tolerance and unseen_on_average(depth, 1)

    def no_term_seen(depth: int, density: float) -> bool:
        # A Gaussian in place of a uniform term seen at this signal moves its mean by signal³/4 variances.
        unresolved = max(series.tail_variance(depth), risk / misfit)
        signal = n * density * misfit * series.term_variance(depth) / (noise**2 + unresolved)
        return signal**3 / 4 <= 0.05 * tolerance**2

    def affordable(preferred: int, needed: int, terms: float) -> int:
        fitting = (
            depth for depth in range(preferred, needed, -1) if _term_count(series, depth + extra) <= terms
        )
        return next(fitting, needed) + extra

    white = _least_depth(series, unseen_anywhere)
    if _term_count(series, white + 1) <= spare:
        white += 1  # nearly free, and it takes the bias far below the Monte Carlo error
    white_terms = _term_count(series, white + extra)
    if n <= MAX_CORRELATED_N and white_terms > max(_CHEAP_TERMS, min(1.5 * n, MAX_TERMS)):
        needed = _least_depth(series, lambda depth: no_term_seen(depth, 1))
        crowded = _least_depth(series, lambda depth: no_term_seen(depth, crowding))
        depth = max(affordable(white, needed, _CHEAP_TERMS / 2), affordable(crowded, needed, 1024))
        if depth < white + extra:
            # Far below the spacing of the examples, the tail's shape no longer matters.
            bits = n.bit_length()
            tail_depth = min(white + extra, _MAX_TAIL_DEPTH[dim], max(17 - bits, bits // dim + 4))
            return _admitted(Cut(series, noise, depth, max(depth, tail_depth)), n, misfit)
    needed = _least_depth(series, lambda depth: unseen_on_average(depth, crowding))
    return _admitted(
        Cut(series, noise, affordable(max(white, needed), min(white, needed), MAX_TERMS)), n, misfit
    )


@lru_cache(maxsize=4096)
def resolved_cut(component: WaveletPrior, n: int) -> Cut:
    """Only the terms that n examples begin to resolve: enough to locate a mode, not for the answer."""
    series, noise = component.series, component.noise

    def enough(depth: int) -> bool:
        faint = n * series.term_variance(depth) <= 0.3 * (noise**2 + series.tail_variance(depth))
        return faint or _term_count(series, depth + 1) > min(2 * n, MAX_TERMS)

    return Cut(series, noise, _least_depth(series, enough))


def _admitted(cut: Cut, n: int, misfit: float) -> Cut:
    terms = _term_count(cut.series, cut.depth)
    if terms > MAX_TERMS:
        cause = f"data about {math.sqrt(misfit):.0f} times the noise outside the prior's support"
        raise LimitError(
            f"{cause if misfit > 1 else f'n={n:,} examples at noise {cut.noise:g}'} call for {terms:,.0f} "
            f"terms of the series (alpha={cut.series.alpha:g} in {cut.series.basis.dim} dimension(s)), and "
            f'method="auto" draws at most {MAX_TERMS:,}; raise tolerance or noise, or lower n'
        )
    return cut
