"""The formulas of the likelihoods of labels and counts, for both backends.

They take torch tensors in Python and `Lanes` in compiled code. A `link` is one of the three numbers below.
"""

import math
from typing import Any

from numba.extending import register_jitable

from .elementwise import anywhere, at_least, at_most, exp, log, normal_cdf, sqrt, where

LOGISTIC, PROBIT, POISSON = range(3)

LARGEST_EXPONENT = 690.0  # a rate past e to this power is held there, which leaves room to add many
LEAST_VARIANCE = 1e-200  # stands for 0

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_FAR_TAIL = -30.0  # below this, log Φ follows its asymptotic series
_SMALL_GAP = 1e-2  # below this, eˣ - 1 - x follows its Taylor series
_NEWTON_STEPS = 5
_REACH = 20.0  # a quadrature ends where the log density has fallen by this much
_SITE_NODES = 32
_LEAST_CAVITY_SHARE = 1e-6  # of a marginal's precision; any less would be rounding error


@register_jitable(forceinline=True)
def _sigmoid(f: Any) -> Any:
    return 1.0 / (1.0 + exp(at_most(-f, LARGEST_EXPONENT)))


@register_jitable(forceinline=True)
def _log_normal_cdf(f: Any) -> Any:
    held = at_least(f, _FAR_TAIL)
    value = log(normal_cdf(held))
    if anywhere(f < _FAR_TAIL):
        ratio = at_most(f, _FAR_TAIL) / _FAR_TAIL
        value = value - 0.5 * (f - held) * (f + held) - log(ratio)
        value = value + (1.0 - 1.0 / (ratio * ratio)) / _FAR_TAIL**2
    return value


@register_jitable(forceinline=True)
def _hazard(f: Any, log_cdf: Any) -> Any:
    """Return φ(f) / Φ(f)."""
    return where(f < _FAR_TAIL, -f - 1.0 / f, exp(-0.5 * f * f - _LOG_ROOT_TAU - log_cdf))


@register_jitable(forceinline=True)
def _above_tangent(rate: Any, gap: Any, moved_rate: Any) -> Any:
    """Return rate × (e^gap - 1 - gap), given `moved_rate` = rate × e^gap, without cancellation."""
    series = 0.5 * gap * gap * (1.0 + gap * (1 / 3 + gap * (1 / 12 + gap * (1 / 60))))
    return where(abs(gap) < at_most(rate, _SMALL_GAP), rate * series, moved_rate - rate * (1.0 + gap))


@register_jitable(forceinline=True)
def logistic_parts(margin: Any) -> tuple[Any, Any]:
    """Return a and b such that log σ(margin) = a - log(1 + b). Neither can overflow."""
    return at_most(margin, 0.0), exp(-abs(margin))


@register_jitable(forceinline=True)
def log_prob_and_slope(link: int, y: Any, log_y: Any, f: Any) -> tuple[Any, Any]:
    """Return log p(y | f), less its greatest value over f, and its derivative. `log_y` is 0 where y is."""
    if link == POISSON:
        rate = exp(at_most(f, LARGEST_EXPONENT))
        return -_above_tangent(y, f - log_y, rate), y - rate
    sign = 2.0 * y - 1.0
    margin = sign * f
    if link == PROBIT:
        log_cdf = _log_normal_cdf(margin)
        return log_cdf, sign * _hazard(margin, log_cdf)
    linear, odds = logistic_parts(margin)
    return linear - log(1.0 + odds), sign * where(margin > 0.0, odds, 1.0) / (1.0 + odds)


@register_jitable(forceinline=True)
def log_site(slope: Any, precision: Any, gap: Any) -> Any:
    """Return the log of the Gaussian that stands in for a likelihood, at this `gap` from its centre."""
    return gap * (slope - 0.5 * precision * gap)


@register_jitable(forceinline=True)
def correction(link: int, site: Any, sharpness: Any, gap: Any) -> tuple[Any, Any]:
    """Return the log of a likelihood over its site, and its derivative, at f = centre + `gap`.

    The `site` holds y, log y, the centre, the slope and the precision. The likelihood is taken at f times
    `sharpness`, which softens it.
    """
    y, log_y, centre, slope, precision = site
    log_prob, derivative = log_prob_and_slope(link, y, log_y, sharpness * (centre + gap))
    return log_prob - log_site(slope, precision, gap), sharpness * derivative + precision * gap - slope


@register_jitable(forceinline=True)
def tilted_count(y: Any, mean: Any, variance: Any, nodes: int) -> tuple[Any, Any, Any, Any]:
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
        height = exp(at_most(-_above_tangent(rate, gap, moved_rate) - half_precision * gap * gap, 0.0))
        mass = mass + height
        first = first + height * gap
        second = second + height * gap * gap
    shift = first / mass
    return mode, mass * step, shift, second / mass - shift * shift


@register_jitable(forceinline=True)
def _tilted_label(link: int, y: Any, mean: Any, variance: Any) -> tuple[Any, Any]:
    """Return the derivative in `mean` of the log probability of a label, and minus its second derivative.

    The logistic one is MacKay's approximation, which is exact for a variance of 0. Its error only costs
    efficiency, since the importance weights use the likelihood itself.
    """
    squared_gain = 1.0 / (1.0 + variance * (1.0 if link == PROBIT else math.pi / 8))
    gain = (2.0 * y - 1.0) * sqrt(squared_gain)
    margin = gain * mean
    if link == PROBIT:
        hazard = _hazard(margin, _log_normal_cdf(margin))
        return gain * hazard, squared_gain * at_most(at_least(hazard * (hazard + margin), 0.0), 0.999)
    miss = _sigmoid(-margin)
    return gain * miss, squared_gain * miss * (1.0 - miss)


@register_jitable(forceinline=True)
def matched_site(link: int, y: Any, mean: Any, variance: Any, slope: Any, precision: Any) -> tuple[Any, Any]:
    """Take a step of expectation propagation, and return a site's new slope at `mean` and its precision.

    `mean` and `variance` are those of f under the present fit, which includes the present site.
    """
    cavity_share = at_least(1.0 - precision * variance, _LEAST_CAVITY_SHARE)
    cavity_variance = at_least(variance, LEAST_VARIANCE) / cavity_share
    cavity_mean = mean - cavity_variance * slope
    if link == POISSON:
        mode, _, shift, tilted_variance = tilted_count(y, cavity_mean, cavity_variance, _SITE_NODES)
        new_precision = at_least(1.0 / tilted_variance - 1.0 / cavity_variance, 0.0)
        # A difference of means would be rounding error if the cavity is narrow, so it comes from the slopes.
        tilted_slope = y - exp(at_most(mode, LARGEST_EXPONENT)) + shift / cavity_variance
        moved = where(cavity_share < 0.5, mode + shift - mean, cavity_variance * (tilted_slope - slope))
        return tilted_slope + new_precision * moved, new_precision
    tilted_slope, curvature = _tilted_label(link, y, cavity_mean, cavity_variance)
    new_precision = curvature / (1.0 - cavity_variance * curvature)
    return tilted_slope + new_precision * cavity_variance * (tilted_slope - slope), new_precision


@register_jitable(forceinline=True)
def _probability(link: int, f: Any) -> Any:
    return normal_cdf(f) if link == PROBIT else _sigmoid(f)


@register_jitable(forceinline=True)
def response_moments(link: int, f: Any, deviation: Any, noise: Any) -> tuple[Any, Any]:
    """Return the mean and variance of E[y | f + deviation × ε] over a standard normal ε.

    They are exact for counts. For labels they are over ε = ± `noise`, which is unbiased.
    """
    if link == POISSON:
        variance = deviation * deviation
        mean = exp(at_most(f + 0.5 * variance, LARGEST_EXPONENT))
        if not anywhere(deviation > 0.0):
            return mean, 0.0 * mean
        return mean, exp(at_most(2.0 * (f + variance), LARGEST_EXPONENT)) * (1.0 - exp(-variance))
    above = _probability(link, f + deviation * noise)
    if not anywhere(deviation > 0.0):
        return above, 0.0 * above
    half_gap = 0.5 * (above - _probability(link, f - deviation * noise))
    return above - half_gap, half_gap * half_gap
