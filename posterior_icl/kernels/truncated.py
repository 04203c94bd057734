"""One weighted draw from exp(slope δ - precision δ²/2) on an interval, for both backends."""

import math
from typing import Any

from numba.extending import register_jitable

from .elementwise import anywhere, at_least, at_most, exp, log, normal_cdf, normal_quantile, sqrt, where

# In these two regimes an exponential proposal is all but exact, and no tail mass can underflow.
_FLAT = 0.08  # precision × width²
_FAR_TAIL = -10.0  # standard deviations from the mode to the nearer end
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@register_jitable(forceinline=True)
def draw_truncated(precision: Any, slope: Any, low: Any, high: Any, uniform: Any) -> tuple[Any, Any]:
    """The draw, increasing in `uniform`, and its log weight. The mean weight is the integral."""
    # Mirror so that the mass leans towards `high`, where the normal CDF keeps its relative accuracy.
    mirrored = slope < precision * (0.5 * (low + high))
    slope, uniform = where(mirrored, -slope, slope), where(mirrored, 1.0 - uniform, uniform)
    low, high = where(mirrored, -high, low), where(mirrored, -low, high)
    width = high - low
    flat = precision * width * width < _FLAT
    root = sqrt(at_least(precision, 1e-200))
    deviation = 1.0 / root
    centre = slope * deviation
    exponential = flat | (high * root - centre < _FAR_TAIL)

    draw, log_weight = low, low
    if anywhere(~exponential):
        below = normal_cdf(low * root - centre)
        mass = normal_cdf(high * root - centre) - below
        draw = (centre + normal_quantile(at_most(below + uniform * mass, 1.0 - 2.0**-53))) * deviation
        log_weight = 0.5 * centre * centre + log(mass * deviation) + _LOG_ROOT_TWO_PI
    if anywhere(exponential):
        rate = at_least(slope - precision * where(flat, high - 0.5 * width, high), 1e-6 / width)
        beyond = exp(-rate * width)
        decay = -log(beyond + uniform * (1.0 - beyond))
        tilted = high - decay / rate
        draw = where(exponential, tilted, draw)
        tilted_weight = tilted * (slope - 0.5 * precision * tilted) + decay + log((1.0 - beyond) / rate)
        log_weight = where(exponential, tilted_weight, log_weight)
    draw = at_most(at_least(draw, low), high)
    return where(mirrored, -draw, draw), log_weight
