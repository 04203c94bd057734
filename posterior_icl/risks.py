"""The risk and the distance to the oracle, as both training and the benchmark measure them.

The risk is the mean squared error against the true function. The excess risk is the risk above the Bayes
risk. On prompts from the prior it equals the mean squared distance to the posterior mean, which is far less
noisy to estimate than a difference of two risks.
"""

import math
from collections.abc import Sequence

import numpy as np

Strata = Sequence[tuple[float, np.ndarray]]  # independent samples, each with its weight in the mean

_ROUNDING = 1e-9  # of the size of g: what float64 may lose in solving an ill-conditioned prompt exactly


def mean_squares(values: np.ndarray) -> np.ndarray:
    """Reduce [B, q] to one mean square a prompt, since the queries of a prompt are not independent."""
    return np.mean(values**2, axis=1)


def squared_errors(prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return each prompt's mean squared difference [B], as exactly 0 if it is only rounding error.

    Without noise, a prompt can determine g. A ratio of the rounding errors that remain would mean nothing.
    """
    errors = mean_squares(prediction - target)
    return np.where(errors <= _ROUNDING**2 * mean_squares(target), 0.0, errors)


def oracle_distances(prediction: np.ndarray, oracle_mean: np.ndarray, mc_variance: np.ndarray) -> np.ndarray:
    """Estimate each prompt's mean squared distance to the exact posterior mean.

    Args:
        prediction: A predictor's answers, [B, q].
        oracle_mean: The oracle's answers, [B, q].
        mc_variance: The `mean_squares` of the oracle's Monte Carlo error, [B].

    Returns:
        An array [B]. A value may be negative, since clipping each would bias their mean.
    """
    gap = squared_errors(prediction, oracle_mean)
    # The oracle's Monte Carlo error inflates every gap but that of an exact copy.
    return np.where(gap == 0, 0, gap - mc_variance)


def mean_and_error(strata: Strata) -> tuple[float, float]:
    """Return the weighted mean and its standard error, which is NaN unless the mean is finite."""
    mean = float(sum(weight * values.mean() for weight, values in strata))
    if not math.isfinite(mean):
        return mean, math.nan
    variance = sum(weight**2 * values.var(ddof=1) / len(values) for weight, values in strata)
    return mean, math.sqrt(variance)


def reported_mean(strata: Strata) -> tuple[float, float]:
    """Return a risk or a distance with its standard error. An estimate below zero is reported as zero."""
    mean, se = mean_and_error(strata)
    return max(mean, 0.0), se
