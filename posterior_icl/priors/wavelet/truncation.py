"""Which terms of a series the sampler draws for a prompt, and how it approximates the rest.

The drawn terms keep their uniform prior. The rest, the *tail*, is either white noise, which is enough
when the data cannot see it, or a Gaussian process with its true covariance, which is enough when they
cannot see any one of its terms. Either way its variance is part of `std`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ...errors import LimitError
from ...inference.gaussian import check_precision
from ...kernels.numba_backend import most_crowded
from .features import Terms, terms_of
from .series import Series

MAX_TERMS = 6000  # drawn for one prompt; the cost grows as the cube
MAX_CORRELATED_N = 4096  # the Gaussian tail factorises an n × n matrix

# Each source of bias gets a small part of the error that the tolerance allows.
_MEAN_BIAS = 0.15  # a white tail's squared bias, over tolerance² times the posterior variance
_LOCAL_BIAS = 0.5  # its variance in the most crowded cell, over the tolerance times the noise's there
_SHAPE_BIAS = 0.05  # the squared bias of a Gaussian in place of a uniform term, over tolerance²

_CHEAP_TERMS = 128  # drawing these costs less than a Gaussian tail does
_TERMS_PER_EXAMPLE = 1.5  # and so do these, beside the tail's n × n matrix
_CROWDED_TERMS = 1024  # the most to draw, beside a Gaussian tail, for a crowded design alone
_MAX_TAIL_DEPTH = {1: 12, 2: 9, 3: 8}  # by dimension; each level doubles the tail's cost
_TAIL_VALUES_LOG2 = 17  # examples times translates, up to which a deep tail is cheap
_TAIL_LEVELS_BELOW_SPACING = 4  # this far below the spacing of the examples, its shape no longer matters
_MAX_CELLS_LOG2 = 18  # that are counted to measure crowding
_RESOLVED_SIGNAL = 0.3  # the signal-to-noise ratio from which a term helps to locate a mode
_DEEPEST = 200  # ends the search for a depth; far past any that is admitted


@dataclass(frozen=True)
class Truncation:
    """A series whose terms are drawn down to `depth`, observed with this noise."""

    series: Series
    noise: float
    depth: int
    tail_depth: int | None = None  # the tail's covariance is exact to this depth; None for a white tail

    @cached_property
    def drawn(self) -> np.ndarray:
        """The positions of the drawn terms in the series."""
        return self.series.leading_terms(self.depth)[0]

    @cached_property
    def terms(self) -> Terms:
        return terms_of(self.series.basis, self.depth, tuple(self.drawn.tolist()), self.tail_depth)

    @cached_property
    def tail_variance(self) -> float:
        return self.series.leading_terms(self.depth)[1]

    @cached_property
    def amplitudes(self) -> np.ndarray:
        return self.series.amplitudes(self.depth)[self.drawn]

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.ascontiguousarray(self.series.ranges(self.depth)[:, self.drawn])


@dataclass(frozen=True)
class Truncator:
    """Chooses the cheapest truncation whose squared bias is a small part of the tolerated error."""

    series: Series
    noise: float
    tolerance: float
    extra_levels: int = 0
    spare_terms: int = 0  # go one level deeper than needed, if that takes no more terms than this

    def for_prompts(self, t: np.ndarray, lack_of_fit: np.ndarray) -> list[Truncation]:
        """Return the truncation of each prompt, from its points t [B, n, p] and its `lack_of_fit` [B]."""
        n, dim = t.shape[1:]
        level = min(self.choose(n).depth + 1, _MAX_CELLS_LOG2 // dim)
        # In doublings of what a uniform design reaches, so that ordinary prompts share one truncation.
        crowding = 2 ** np.ceil(np.log2(np.maximum(most_crowded(t, level) / _usual_crowd(n, level, dim), 1)))
        cases = list(zip(crowding.tolist(), lack_of_fit.tolist(), strict=True))
        truncations = {case: self.choose(n, *case) for case in set(cases)}
        return [truncations[case] for case in cases]

    @lru_cache(maxsize=4096)  # noqa: B019  (instances are tiny)
    def choose(self, n: int, crowding: float = 1.0, lack_of_fit: float = 1.0) -> Truncation:
        """Return the truncation for prompts of `n` examples, or raise `LimitError`.

        `crowding` is how much denser than uniform the design gets. `lack_of_fit` is the residual variance
        over what the model expects: data outside the prior's support pull that much harder on fine levels.
        """
        check_precision(n, self.series.scale, self.noise)
        bias = _Bias(self, n, crowding, lack_of_fit)
        white = _least_depth(self.series, bias.tail_is_unseen_anywhere)
        if _term_count(self.series, white + 1) <= self.spare_terms:
            white += 1
        truncation = self._with_gaussian_tail(bias, white)
        if truncation is None:
            needed = _least_depth(self.series, lambda depth: bias.tail_is_unseen_on_average(depth, crowding))
            depth = self._affordable(max(white, needed), min(white, needed), MAX_TERMS)
            truncation = Truncation(self.series, self.noise, depth)
        self._check_size(truncation, n, lack_of_fit)
        return truncation

    def _with_gaussian_tail(self, bias: "_Bias", white: int) -> Truncation | None:
        """Return a truncation that is cheaper than a white tail from the depth `white`, if there is one."""
        n = bias.n
        dim = self.series.basis.dim
        white_depth = white + self.extra_levels
        cheap = max(_CHEAP_TERMS, min(_TERMS_PER_EXAMPLE * n, MAX_TERMS))
        if n > MAX_CORRELATED_N or _term_count(self.series, white_depth) <= cheap:
            return None
        needed = _least_depth(self.series, lambda depth: bias.no_term_is_seen(depth, 1))
        crowded = _least_depth(self.series, lambda depth: bias.no_term_is_seen(depth, bias.crowding))
        depth = max(
            self._affordable(white, needed, _CHEAP_TERMS / 2),
            self._affordable(crowded, needed, _CROWDED_TERMS),
        )
        if depth >= white_depth:
            return None
        bits = n.bit_length()
        useful = max(_TAIL_VALUES_LOG2 - bits, bits // dim + _TAIL_LEVELS_BELOW_SPACING)
        return Truncation(
            self.series, self.noise, depth, max(depth, min(white_depth, _MAX_TAIL_DEPTH[dim], useful))
        )

    def _affordable(self, preferred: int, needed: int, terms: float) -> int:
        """Return the greatest depth from `needed` to `preferred` with so few terms, plus the extra levels."""
        depths = range(preferred + self.extra_levels, needed + self.extra_levels, -1)
        return next(
            (it for it in depths if _term_count(self.series, it) <= terms), needed + self.extra_levels
        )

    def _check_size(self, truncation: Truncation, n: int, lack_of_fit: float) -> None:
        terms = _term_count(self.series, truncation.depth)
        if terms <= MAX_TERMS:
            return
        cause = f"n={n:,} examples at noise {self.noise:g}"
        if lack_of_fit > 1:
            cause = f"data about {math.sqrt(lack_of_fit):.0f} times the noise outside the prior's support"
        raise LimitError(
            f"{cause} call for {terms:,.0f} terms of the series (alpha={self.series.alpha:g} in "
            f'{self.series.basis.dim} dimension(s)), and method="auto" draws at most {MAX_TERMS:,}; '
            "raise tolerance or noise, or lower n"
        )


class _Bias:
    """Tells whether each way to approximate the tail below a depth is accurate enough for a prompt."""

    def __init__(self, truncator: Truncator, n: int, crowding: float, lack_of_fit: float) -> None:
        self.n = n
        self.crowding = crowding
        self._lack_of_fit = lack_of_fit
        self._series = truncator.series
        self._noise = truncator.noise
        self._tolerance = truncator.tolerance
        self._risk = self._series.typical_risk(n, self._noise / math.sqrt(lack_of_fit))

    def _signal(self, depth: int, density: float, unresolved: float) -> float:
        """Return the signal-to-noise ratio of one term at this depth."""
        seen = self.n * density * self._lack_of_fit * self._series.term_variance(depth)
        return seen / (self._noise**2 + unresolved)

    def tail_is_unseen_on_average(self, depth: int, density: float) -> bool:
        tail = self._series.tail_variance(depth)
        signal = self._signal(depth, density, tail)
        return tail * signal / (1 + signal) <= _MEAN_BIAS * self._tolerance**2 * self._risk

    def tail_is_unseen_anywhere(self, depth: int) -> bool:
        crowd = min(self.n, self.crowding * _usual_crowd(self.n, depth + 1, self._series.basis.dim))
        local = self._series.tail_variance(depth) * crowd * math.sqrt(self._lack_of_fit) / self._noise**2
        return local <= _LOCAL_BIAS * self._tolerance and self.tail_is_unseen_on_average(depth, 1)

    def no_term_is_seen(self, depth: int, density: float) -> bool:
        unresolved = max(self._series.tail_variance(depth), self._risk / self._lack_of_fit)
        # A Gaussian in place of a uniform term seen at this signal moves its mean by signal³/4 variances.
        return self._signal(depth, density, unresolved) ** 3 / 4 <= _SHAPE_BIAS * self._tolerance**2


@lru_cache(maxsize=4096)
def resolved_truncation(series: Series, noise: float, n: int) -> Truncation:
    """Keep only the terms that `n` examples begin to resolve: enough to locate a mode, not for the answer."""

    def is_enough(depth: int) -> bool:
        signal = n * series.term_variance(depth) / (noise**2 + series.tail_variance(depth))
        return signal <= _RESOLVED_SIGNAL or _term_count(series, depth + 1) > min(2 * n, MAX_TERMS)

    return Truncation(series, noise, _least_depth(series, is_enough))


def _usual_crowd(n: int, level: int, dim: int) -> float:
    """Return about the most of `n` uniform points that share a cell: a far upper quantile of a Poisson."""
    mean = n * 2.0 ** (-level * dim)
    return max(1.0, min(n, mean + 4 * math.sqrt(mean) + 3))


def _term_count(series: Series, depth: int) -> float:
    at_least = 2.0 ** min(depth * series.basis.dim, _DEEPEST)
    return at_least if at_least > MAX_TERMS else len(series.leading_terms(depth)[0])


def _least_depth(series: Series, is_enough: Callable[[int], bool]) -> int:
    return next((depth for depth in range(series.basis.least_depth, _DEEPEST) if is_enough(depth)), _DEEPEST)
