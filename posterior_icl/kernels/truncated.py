"""exp(slope δ - precision δ²/2) on an interval, for both backends: a weighted draw, and its moments."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from .elementwise import anywhere, at_least, at_most, exp, log, normal_cdf, normal_quantile, sqrt, where

# In these two regimes an exponential proposal is all but exact, and no tail mass can underflow.
_FLAT = 0.08  # precision × width²
_FAR_TAIL = -10.0  # standard deviations from the mode to the nearer end
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(20)
_WINDOW = 16.0  # the quadrature covers log densities down to this far below the peak
_LEAST_SITE = 1e-3  # of the starting precision; keeps the matrix positive definite


@register_jitable(forceinline=True)
def draw_truncated(precision: Any, slope: Any, low: Any, high: Any, uniform: Any) -> tuple[Any, Any]:
    """Return the draw, increasing in `uniform`, and its log weight. The mean weight is the integral."""
    # Mirror so that the mass leans towards `high`, where the normal CDF keeps its relative accuracy.
    mirrored = slope < precision * (0.5 * (low + high))
    slope = where(mirrored, -slope, slope)
    uniform = where(mirrored, 1.0 - uniform, uniform)
    low, high = where(mirrored, -high, low), where(mirrored, -low, high)
    width = high - low
    flat = precision * width * width < _FLAT
    root = sqrt(at_least(precision, 1e-200))
    deviation = 1.0 / root
    centre = slope * deviation
    exponential = flat | (high * root - centre < _FAR_TAIL)

    draw = low
    log_weight = low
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


@register_jitable(forceinline=True)
def window(mean: Any, variance: Any, slope: Any, site: Any, low: Any, high: Any) -> tuple[Any, ...]:
    """Find where a coefficient has its mass, once its site is swapped for the uniform factor.

    Returns the precision without the site; the window's middle, as an offset from the mean, and its half
    width; and the log density's linear and quadratic terms on [-1, 1]. Quadrature there has none of the
    closed form's cancellation in flat or far-tail cases.
    """
    cavity = at_least(1.0 / variance - site, 0.0)
    low = low - mean
    high = high - mean
    peak = at_most(at_least(slope / (cavity + 1e-100), low), high)
    slope = slope - cavity * peak
    reach = 2 * _WINDOW / (abs(slope) + sqrt(slope * slope + 2 * _WINDOW * cavity) + 1e-100)
    left = at_least(low - peak, -reach)
    right = at_most(high - peak, reach)
    centre = 0.5 * (left + right)
    half = 0.5 * (right - left)
    return cavity, peak + centre, half, (slope - cavity * centre) * half, -0.5 * cavity * half * half


@register_jitable(forceinline=True)
def matched_site(
    mean: Any,
    variance: Any,
    slope: Any,
    width: Any,
    cavity: Any,
    middle: Any,
    half: Any,
    first: Any,
    second: Any,
) -> tuple[Any, Any, Any]:
    """Return the mismatch, and the site's new precision and shift, from two moments on the window."""
    shift = middle + half * first
    spread = half * half * (second - first * first)
    log_ratio = log(spread / variance)
    precision = at_least(1.0 / spread - cavity, _LEAST_SITE * 12.0 / (width * width))
    mismatch = shift * shift / variance + 0.5 * log_ratio * log_ratio
    return mismatch, precision, (cavity + precision) * shift - slope + precision * mean
