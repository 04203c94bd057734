"""Which prompt lengths can show a rate. Everything here follows from the setting, before any risk is seen."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..priors import MultiIndex, WaveletPrior
from .learning_curve import resolved_parameters

RATE_QUERIES = 256

_SHORTEST = 128
_EXAMPLES_PER_PARAMETER = 6
_EXAMPLES_PER_COARSE_CELL = 64  # `cdv` has narrow, tall coarse functions at the ends, which few examples hit
_EXAMPLES_PER_DIRECTION = 80  # a direction has to be found before it can be refined
_BIAS_SHARE = 0.6  # of the tolerance, that a range may use up before any sampling error
_MARGIN_IN_ERRORS = 4  # standard errors that the tasks should leave between that bias and the tolerance
_FEWEST_TASKS = 24
_MOST_TASKS = 400


def slope_weights(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """The least-squares slope on log n is the dot product of these with the logarithms of the risks."""
    centred = np.log(lengths) - np.log(lengths).mean()
    return centred / (centred @ centred)


@dataclass(frozen=True)
class RateTarget:
    """A target is the rate of Theorems 5 and 7 for one test component, and what it takes to see it."""

    component: WaveletPrior

    @property
    def period(self) -> float:
        """Return the period of the ripple: the octaves of n between one level being resolved and the next."""
        return 2 * self.component.alpha + self.component.index_dim

    @property
    def theory(self) -> float:
        return -2 * self.component.alpha / self.period

    @property
    def tolerance(self) -> float:
        if isinstance(self.component, MultiIndex):
            return 0.08
        return 0.03 if self.component.dim == 1 else 0.05

    def is_long(self, n: int) -> bool:
        """Tell whether n is far above the number of parameters that it resolves."""
        component = self.component
        index_dim = self.component.index_dim
        directions = index_dim * (component.dim - index_dim)
        coarse_cells = 2 ** (component.series.basis.axis.coarsest * index_dim)
        least = max(_SHORTEST, _EXAMPLES_PER_DIRECTION * directions, _EXAMPLES_PER_COARSE_CELL * coarse_cells)
        return n >= least and n >= _EXAMPLES_PER_PARAMETER * resolved_parameters(component, n)

    def expected_slope(self, lengths: Sequence[int]) -> float:
        risks = [resolved_parameters(self.component, n) / n for n in lengths]
        return float(slope_weights(lengths) @ np.log(risks))

    def obstacle(self, lengths: Sequence[int]) -> str:
        """Say why these increasing lengths cannot show the rate, or return an empty string if they can."""
        if not self.is_long(lengths[0]):
            return "the prompts are too short for the exponent to show"
        if len(lengths) < 4 or math.log2(lengths[-1] / lengths[0]) < self.period:
            return f"a rate needs 4 or more long n that span a factor of 2^{self.period:g}"
        expected = self.expected_slope(lengths)
        if abs(expected - self.theory) > _BIAS_SHARE * self.tolerance:
            return f"this range is not asymptotic: even the Bayes risk has a slope near {expected:.2f}"
        return ""

    def choose(self, available: Iterable[int]) -> tuple[list[int], str]:
        """Return the lengths to fit and their obstacle: the longest adequate tail, if there is one."""
        lengths = sorted(available)
        for start in range(len(lengths)):
            if not self.obstacle(lengths[start:]):
                return lengths[start:], ""
        long = [n for n in lengths if self.is_long(n)]
        lengths = long if len(long) > 1 else [n for n in lengths if n > 0] or lengths
        return lengths, self.obstacle(lengths)

    def longest(self, admitted: Sequence[int]) -> int:
        """Return where to stop along increasing lengths: at the end of the cheapest adequate range.

        If there is none, after the short prompts, since the long ones would cost much and decide nothing.
        """
        usual_end = 2**14 if isinstance(self.component, MultiIndex) else 2**16
        for count, end in enumerate(admitted, 1):
            # Cheap lengths are never left out: they narrow the interval and average the ripple.
            if (end >= usual_end or end == admitted[-1]) and not self.choose(admitted[:count])[1]:
                return end
        return _SHORTEST

    def tasks(self, lengths: Sequence[int]) -> int:
        """Count the prompts at each length, so that sampling error is unlikely to decide the verdict."""
        lengths, obstacle = self.choose(lengths)
        if obstacle:
            return _FEWEST_TASKS
        slope_error = (self.tolerance - abs(self.expected_slope(lengths) - self.theory)) / _MARGIN_IN_ERRORS
        # A prompt's error is like a χ² with one degree of freedom a parameter, seen through the queries.
        variances = [2 / resolved_parameters(self.component, n) + 4 / RATE_QUERIES for n in lengths]
        count = math.ceil(slope_weights(lengths) ** 2 @ variances / slope_error**2)
        return min(max(count, _FEWEST_TASKS), _MOST_TASKS)
