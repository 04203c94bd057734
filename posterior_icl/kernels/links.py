"""The formulas of the likelihoods of labels and counts, for both backends.

They take torch tensors in Python and `Lanes` in compiled code. A `link` is one of the three numbers below.
"""

import math
from typing import Any

from numba.extending import register_jitable

from .elementwise import anywhere, at_least, at_most, exp, log, normal_cdf, where

LOGISTIC, PROBIT, POISSON = range(3)

LARGEST_EXPONENT = 690.0  # a rate past e to this power is held there, which leaves room to add many

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_FAR_TAIL = -30.0  # below this, log Φ follows its asymptotic series
_SMALL_GAP = 1e-2  # below this, eˣ - 1 - x follows its Taylor series


@register_jitable(forceinline=True)
def _sigmoid(f: Any) -> Any:
    return 1.0 / (1.0 + exp(at_most(-f, LARGEST_EXPONENT)))


@register_jitable(forceinline=True)
def probit_parts(margin: Any) -> tuple[Any, Any]:
    """Return log Φ(margin) and its derivative."""
    held = at_least(margin, _FAR_TAIL)
    log_cdf = log(normal_cdf(held))
    hazard = exp(-0.5 * held * held - _LOG_ROOT_TAU - log_cdf)
    if anywhere(margin < _FAR_TAIL):
        far = at_most(margin, _FAR_TAIL)
        log_cdf = log_cdf - 0.5 * (far * far - _FAR_TAIL**2) - log(far / _FAR_TAIL)
        log_cdf = log_cdf + (_FAR_TAIL**-2.0 - 1.0 / (far * far))
        hazard = where(margin < _FAR_TAIL, -far - 1.0 / far, hazard)
    return log_cdf, hazard


@register_jitable(forceinline=True)
def above_tangent(rate: Any, gap: Any, moved_rate: Any) -> Any:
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
        return -above_tangent(y, f - log_y, rate), y - rate
    sign = 2.0 * y - 1.0
    margin = sign * f
    if link == PROBIT:
        log_cdf, hazard = probit_parts(margin)
        return log_cdf, sign * hazard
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
