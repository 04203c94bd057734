"""Integrals of a Gaussian times the likelihood of one label or count, on tensors or `Lanes`, as in `links`.

Expectation propagation calls that product the *tilted* distribution, and the Gaussian the *cavity*.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from .elementwise import at_least, at_most, exp, log, normal_cdf, sqrt, where
from .links import LARGEST_EXPONENT, POISSON, PROBIT, above_tangent, log_prob_and_slope, probit_parts

_NEWTON_STEPS = 5
_REACH = 20.0  # a quadrature ends where the log density has fallen by this much
_SITE_NODES = 32
_MARGINAL_NODES = 96  # good to 1e-5 for a standard deviation of 15 in the log rate
_FARTHEST = 25.0  # standard deviations, past which a mixture of normal tails would underflow
_LEAST_CAVITY_SHARE = 1e-6  # of a marginal's precision; any less would be rounding error
_MOST_NARROWING = 0.999  # of its cavity's variance, that one label removes; any more would be rounding error
_LEAST_VARIANCE = 1e-200  # stands for 0


def _logistic_scales() -> tuple[tuple[float, ...], ...]:
    """Return the variance and weight of each centred normal in a mixture that is the logistic, to 1e-7.

    Half their standard deviation has Kolmogorov's distribution, which is summed by the trapezoid rule.
    """
    halves = np.geomspace(0.3, 3.6, 16)
    terms = np.arange(1, 30)[:, None]
    densities = ((-1.0) ** (terms - 1) * terms**2 * halves * np.exp(-2 * (terms * halves) ** 2)).sum(axis=0)
    weights = densities * halves / (densities @ halves)
    return tuple(zip((4 * halves**2).tolist(), weights.tolist(), strict=True))


_LOGISTIC_SCALES = _logistic_scales()


@register_jitable(forceinline=True)
def _tilted_count(y: Any, mean: Any, variance: Any, nodes: int) -> tuple[Any, Any, Any, Any]:
    """Integrate N(f; mean, variance) times the probability of a count, by the midpoint rule.

    Returns the product's mode, its mass over its height there, its mean less the mode, and its variance.
    """
    # With u = mode + log(variance), the mode solves eᵘ + u = target. Newton's method descends to it.
    log_variance = log(variance)
    target = mean + variance * y + log_variance
    u = where(target > 1.0, log(at_least(target, 1.0)), target)
    for _ in range(_NEWTON_STEPS):
        power = exp(u)
        u = u - (power + u - target) / (power + 1.0)
    mode = u - log_variance
    rate = exp(at_most(mode, LARGEST_EXPONENT))

    # Either factor alone bounds how far the product reaches.
    room = _REACH / at_least(rate, 1e-100)
    left_of_count = room + sqrt(2.0 * room)
    right_of_count = where(rate > 1e-100, log(1.0 + left_of_count), math.log(_REACH) - mode)
    left = at_most(left_of_count, sqrt(2.0 * _REACH * variance))
    right = at_most(right_of_count, sqrt(2.0 * _REACH / (rate + 1.0 / variance)))
    step = (left + right) / nodes
    half_precision = 0.5 / variance
    mass = first = second = 0.0 * step
    for node in range(nodes):
        gap = (node + 0.5) * step - left
        moved_rate = exp(at_most(mode + gap, LARGEST_EXPONENT))
        height = exp(at_most(-above_tangent(rate, gap, moved_rate) - half_precision * gap * gap, 0.0))
        mass = mass + height
        first = first + height * gap
        second = second + height * gap * gap
    shift = first / mass
    return mode, mass * step, shift, second / mass - shift * shift


@register_jitable(forceinline=True)
def _tilted_label(link: int, margin: Any, variance: Any) -> tuple[Any, Any, Any]:
    """Return log p(y = 1) for f from N(margin, variance), its slope in `margin`, and minus its curvature."""
    if link == PROBIT:
        gain = 1.0 / sqrt(1.0 + variance)
        log_cdf, hazard = probit_parts(gain * margin)
        return log_cdf, gain * hazard, gain * gain * hazard * (hazard + gain * margin)
    # σ(f) = eᶠ σ(-f) turns the far left, where the mixture's tail is too light, into the right.
    log_factor = at_most(margin + 0.5 * variance, 0.0)
    reflected = at_least(at_least(margin, -margin - variance), -_FARTHEST * sqrt(1.0 + variance))
    mass = first = second = 0.0 * margin
    for own_variance, weight in _LOGISTIC_SCALES:
        gain = 1.0 / sqrt(variance + own_variance)
        z = gain * reflected
        density = weight / math.sqrt(math.tau) * gain * exp(-0.5 * z * z)
        mass = mass + weight * normal_cdf(z)
        first = first + density
        second = second + density * gain * z
    slope = first / mass
    return log_factor + log(mass), where(log_factor < 0.0, 1.0 - slope, slope), slope * slope + second / mass


@register_jitable(forceinline=True)
def log_marginal(link: int, y: Any, mean: Any, variance: Any) -> Any:
    """Return log E p(y | f) over a Gaussian f, less the greatest value of log p(y | f)."""
    if link != POISSON:
        return _tilted_label(link, (2.0 * y - 1.0) * mean, variance)[0]
    variance = at_least(variance, _LEAST_VARIANCE)
    mode, width, _, _ = _tilted_count(y, mean, variance, _MARGINAL_NODES)
    log_prob, slope = log_prob_and_slope(POISSON, y, log(at_least(y, 1.0)), mode)
    # Of the two ways to write the distance to the mode, this is the one that rounding spares.
    distance = where(variance * (y - slope) < 1.0, variance * slope, mode - mean)
    return log_prob - 0.5 * distance * distance / variance + log(width / sqrt(math.tau * variance))


@register_jitable(forceinline=True)
def matched_site(link: int, y: Any, mean: Any, variance: Any, slope: Any, precision: Any) -> tuple[Any, Any]:
    """Take a step of expectation propagation, and return a site's new slope at `mean` and its precision.

    `mean` and `variance` are those of f under the present fit, which includes the present site.
    """
    cavity_share = at_least(1.0 - precision * variance, _LEAST_CAVITY_SHARE)
    cavity_variance = at_least(variance, _LEAST_VARIANCE) / cavity_share
    cavity_mean = mean - cavity_variance * slope
    if link == POISSON:
        mode, _, shift, tilted_variance = _tilted_count(y, cavity_mean, cavity_variance, _SITE_NODES)
        new_precision = at_least(1.0 / tilted_variance - 1.0 / cavity_variance, 0.0)
        # A difference of means would be rounding error if the cavity is narrow, so it comes from the slopes.
        tilted_slope = y - exp(at_most(mode, LARGEST_EXPONENT)) + shift / cavity_variance
        moved = where(cavity_share < 0.5, mode + shift - mean, cavity_variance * (tilted_slope - slope))
        return tilted_slope + new_precision * moved, new_precision
    sign = 2.0 * y - 1.0
    _, unsigned_slope, curvature = _tilted_label(link, sign * cavity_mean, cavity_variance)
    tilted_slope = sign * unsigned_slope
    curvature = at_most(at_least(curvature, 0.0), _MOST_NARROWING / cavity_variance)
    new_precision = curvature / (1.0 - cavity_variance * curvature)
    return tilted_slope + new_precision * cavity_variance * (tilted_slope - slope), new_precision
