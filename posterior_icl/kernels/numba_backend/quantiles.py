"""Quantiles of mixtures of Gaussians, some or all of which may be point masses."""

import math

import numpy as np

from ..compiling import inlined, kernel

_REACH = 8.3  # standard deviations, past which a tail is under 1e-16
_RESOLUTION = 1e-13  # of the values' size


def mixture_quantiles(
    weights: np.ndarray, means: np.ndarray, deviations: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the quantiles [P, levels] of P mixtures [P, S] that share their weights [S].

    They are rounded away from the median, so that an interval that ends on a point mass holds it.
    """
    out = np.empty((len(means), len(levels)))
    scratch = np.empty((3, len(weights)))
    _quantiles(weights / weights.sum(), means, deviations, levels, scratch, out)
    return out


@inlined
def _quantile(mixture: np.ndarray, level: float, low: float, high: float, guess: float) -> float:
    """Apply Newton's method inside a shrinking bracket, dropping the parts that it leaves behind."""
    count = mixture.shape[1]
    below = 0.0
    step = high - low
    resolution = _RESOLUTION * max(abs(low), abs(high)) + 1e-300
    low -= resolution
    while high - low > resolution:
        mass = 0.0
        density = 0.0
        kept = 0
        for part in range(count):
            weight = mixture[0, part]
            mean = mixture[1, part]
            deviation = mixture[2, part]
            if mean + _REACH * deviation <= low:
                below += weight
            elif mean - _REACH * deviation <= high:
                mixture[0, kept] = weight
                mixture[1, kept] = mean
                mixture[2, kept] = deviation
                kept += 1
                if guess - mean >= _REACH * deviation:
                    mass += weight
                elif guess - mean > -_REACH * deviation:
                    z = (guess - mean) / deviation
                    mass += weight * 0.5 * math.erfc(-z * math.sqrt(0.5))
                    density += weight * math.exp(-0.5 * z * z) / deviation
        count = kept
        missing = level - below - mass
        low, high = (guess, high) if missing > 0 else (low, guess)
        newton = missing * math.sqrt(2 * math.pi) / density
        if abs(missing) < 1e-9 * min(level, 1 - level) and density > 0:
            return min(max(guess + newton, low), high)
        if low < guess + newton < high and abs(newton) < 0.5 * step:
            guess = guess + newton
            step = abs(newton)
        else:
            guess = 0.5 * (low + high)
            step = high - low
    return low - resolution if level < 0.5 else high + resolution


@kernel
def _quantiles(
    weights: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    levels: np.ndarray,
    mixture: np.ndarray,
    out: np.ndarray,
) -> None:
    for point in range(len(means)):
        for column, level in enumerate(levels):
            low = np.inf
            high = -np.inf
            centre = 0.0
            squares = 0.0
            for part in range(len(weights)):
                mean = means[point, part]
                deviation = deviations[point, part]
                mixture[0, part] = weights[part]
                mixture[1, part] = mean
                mixture[2, part] = deviation
                low = min(low, mean - _REACH * deviation)
                high = max(high, mean + _REACH * deviation)
                centre += weights[part] * mean
                squares += weights[part] * (mean * mean + deviation * deviation)
            # Where a logistic with the same two moments has it.
            guess = centre + 0.55 * math.sqrt(max(squares - centre**2, 0.0)) * math.log(level / (1 - level))
            out[point, column] = _quantile(mixture, level, low, high, min(max(guess, low), high))
