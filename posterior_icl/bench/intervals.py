"""Estimates of a mean or a ratio of means, with 95% intervals that allow for skewed, heavy-tailed errors.

A sample that happens to lack the rare large errors has a low mean and a low standard error together, so
Student's interval ends too low. Each end therefore moves out, and never in, by two amounts:

- Johnson's (1978) correction of the t statistic for skewness.
- What a Pareto tail would hold beyond the largest value seen, with Hill's (1975) estimate of its shape.

A Pareto tail of shape 1 has no mean. When the estimated shape comes near that, the interval is open.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from ..risks import Strata, mean_and_error, reported_mean

# The first four were set on simulated scores. benchmarks/interval_coverage.py checks them on fresh ones.
TAIL_ALLOWANCE = 0.4  # times the expected excess of a Pareto tail over the largest value
_CLOSE_MODEL_ALLOWANCE = 2.0
_CLOSE_MODEL_SHAPE = 0.6
_OPEN_SHAPE = 0.95
_FAR_MORE_PRECISE = 2.0  # a ratio of standard errors
_FINITE_VARIANCE_SHAPE = 0.5
_FEWEST_VALUES = 10  # below this there is no tail to judge
_ROUNDING = 1e-24  # a ratio of means past which the smaller is rounding error


@dataclass(frozen=True)
class Estimate:
    """An estimate has a standard error and a 95% interval. `high` is infinite if the interval is open."""

    value: float
    se: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan, math.nan)
ZERO = Estimate(0.0, 0.0, 0.0, 0.0)
INFINITE = Estimate(math.inf, math.nan, math.inf, math.inf)


def tail_shape(values: np.ndarray) -> float:
    """Return Hill's estimate of the shape k of the upper tail, where P(X > t) falls as t^(-1/k).

    The tail is as long as in the Pareto diagnostic of Vehtari et al. (2024). The shape is infinite if the
    sample is too small, or if it has too few positive values to fill a tail.
    """
    length = int(min(len(values) / 5, 3 * math.sqrt(len(values))))
    largest = np.partition(values, -length - 1)[-length - 1 :]
    threshold = largest[0]
    if len(values) < _FEWEST_VALUES or threshold <= 0:
        return math.inf
    return float(np.mean(np.log(largest[1:]) - math.log(threshold)))


def mean_estimate(strata: Strata, allowance: float = TAIL_ALLOWANCE) -> Estimate:
    """Estimate a mean that cannot be negative. An `allowance` of 0 leaves the tail out of account."""
    mean, se = mean_and_error(strata)
    if math.isnan(se):
        return Estimate(mean, se, math.nan, math.nan)
    deviations = _deviations(strata)
    shape = tail_shape(_terms(strata)) if allowance else 0.0
    low = mean - _student_quantile(strata) * se
    high = mean + _upper_margin(strata, deviations, shape, allowance)
    return Estimate(*reported_mean(strata), max(low, 0.0), max(high, 0.0))


def risk_estimates(errors: Strata, expected_errors: Strata) -> tuple[Estimate, Estimate]:
    """Estimate the risk from the errors, and again from their conditional expectations, which may be NaN.

    Either sample can show the rare large errors that the other missed, so each interval reaches as high as
    Student's interval for the other. Under a light tail, a far more precise conditional risk is left as
    it is.
    """
    plain = mean_estimate(errors)
    conditional = mean_estimate(expected_errors)
    quantile = _student_quantile(errors)

    def reaching(own: Estimate, other: Estimate) -> Estimate:
        other_high = other.value + quantile * other.se
        return replace(own, high=other_high) if other_high > own.high else own

    is_far_more_precise = _FAR_MORE_PRECISE * conditional.se < plain.se
    if is_far_more_precise and tail_shape(_terms(errors)) < _FINITE_VARIANCE_SHAPE:
        return reaching(plain, conditional), conditional
    return reaching(plain, conditional), reaching(conditional, plain)


def distance_estimate(strata: Strata, oracle_risk: float, allowance: float = TAIL_ALLOWANCE) -> Estimate:
    """Estimate the mean squared distance to the oracle.

    A model that is close to the oracle on ordinary prompts has room to be far from it on rare ones. If
    its tail is already heavy in the sample, it tends to be heavier beyond, and gets a larger allowance.
    """
    is_close = mean_and_error(strata)[0] < oracle_risk
    if allowance and is_close and tail_shape(_terms(strata)) > _CLOSE_MODEL_SHAPE:
        allowance = _CLOSE_MODEL_ALLOWANCE
    return mean_estimate(strata, allowance)


def ratio_estimate(numerator: Strata, denominator: Strata, allowance: float = TAIL_ALLOWANCE) -> Estimate:
    """Estimate the ratio of two means that were measured on the same prompts."""
    top = mean_estimate(numerator, allowance)
    bottom = mean_estimate(denominator, allowance)
    unpaired_low = top.low / bottom.high if bottom.high else 0.0
    unpaired_high = top.high / bottom.low if bottom.low else math.inf
    if not top.value and not bottom.value:
        return Estimate(1.0, 0.0, 1.0, 1.0)
    if bottom.value <= _ROUNDING * top.value:
        return Estimate(math.inf, math.nan, unpaired_low, math.inf)
    ratio = top.value / bottom.value
    if not ratio:
        return Estimate(0.0, 0.0, 0.0, unpaired_high)

    # To first order, the error of the ratio's logarithm is the mean of these.
    influence = [
        (weight, above / top.value - below / bottom.value)
        for (weight, above), (_, below) in zip(numerator, denominator, strict=True)
    ]
    se = ratio * mean_and_error(influence)[1]
    if allowance and math.inf in (top.high, bottom.high):
        return Estimate(ratio, se, unpaired_low, unpaired_high)
    deviations = _deviations(influence)
    shape = tail_shape(np.abs(_terms(influence))) if allowance else 0.0
    # Only the denominator can pull the ratio down.
    lower_shape = min(shape, tail_shape(_terms(denominator)))
    low = ratio * math.exp(-_upper_margin(influence, -deviations, lower_shape, allowance))
    high = ratio * math.exp(_upper_margin(influence, deviations, shape, allowance))
    # Where the differences have too heavy a tail, the two means still bound their ratio.
    return Estimate(ratio, se, max(low, unpaired_low), min(high, unpaired_high))


def _terms(strata: Strata) -> np.ndarray:
    """Return the terms whose sum is the weighted mean."""
    return np.concatenate([weight * values / len(values) for weight, values in strata])


def _deviations(strata: Strata) -> np.ndarray:
    return _terms([(weight, values - values.mean()) for weight, values in strata])


def _student_quantile(strata: Strata) -> float:
    return float(stdtrit(sum(len(values) - 1 for _, values in strata), 0.975))


def _upper_margin(strata: Strata, deviations: np.ndarray, shape: float, allowance: float) -> float:
    """Return how far the upper end lies above the mean."""
    if shape > _OPEN_SHAPE:
        return math.inf
    se = mean_and_error(strata)[1]
    if not se:
        return 0.0
    quantile = _student_quantile(strata)
    skewness = max(float(np.sum((deviations / se) ** 3)), 0.0)  # of the mean, not of one value
    unseen = float(deviations.max()) * shape / (1 - shape)
    return (quantile + skewness * (2 * quantile**2 + 1) / 6) * se + allowance * unseen
