"""Quantiles of mixtures of Gaussians, some or all of which may be point masses."""

import math

import numpy as np

from ..compiling import inlined, kernel

_REACH = 8.3  # standard deviations, past which a tail is under 1e-16
_RESOLUTION = 1e-13  # of the values' size


def mixture_quantiles(
    weights: np.ndarray, means: np.ndarray, deviations: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """For weights [S] and P mixtures [P, S]: [P, levels].

    They are rounded away from the median, so that an interval that ends on a point mass holds it.
    """
    out = np.empty((len(means), len(levels)))
    scratch = np.empty((3, len(weights)))
    _quantiles(weights / weights.sum(), means, deviations, levels, scratch, out)
    return out


@inlined
def _quantile(atoms: np.ndarray, level: float, low: float, high: float, guess: float) -> float:
    """Newton's method inside a shrinking bracket. Atoms that the bracket has left behind are dropped."""
    count, below, step = atoms.shape[1], 0.0, high - low
    resolution = _RESOLUTION * max(abs(low), abs(high)) + 1e-300
    low -= resolution
    while high - low > resolution:
        mass, density, kept = 0.0, 0.0, 0
        for atom in range(count):
            weight, mean, deviation = atoms[0, atom], atoms[1, atom], atoms[2, atom]
            if mean + _REACH * deviation <= low:
                below += weight
            elif mean - _REACH * deviation <= high:
                atoms[0, kept], atoms[1, kept], atoms[2, kept] = weight, mean, deviation
                kept += 1
                if guess - mean >= _REACH * deviation:
                    mass += weight
                elif guess - mean > -_REACH * deviation:
                    z = (guess - mean) / deviation
                    mass += weight * 0.5 * math.erfc(-z * math.sqrt(0.5))
                    density += weight * math.exp(-0.5 * z * z) / deviation
        count, missing = kept, level - below - mass
        low, high = (guess, high) if missing > 0 else (low, guess)
        newton = missing * math.sqrt(2 * math.pi) / density
        if abs(missing) < 1e-9 * min(level, 1 - level) and density > 0:
            return min(max(guess + newton, low), high)
        if low < guess + newton < high and abs(newton) < 0.5 * step:
            guess, step = guess + newton, abs(newton)
        else:
            guess, step = 0.5 * (low + high), high - low
    return low - resolution if level < 0.5 else high + resolution


@kernel
def _quantiles(
    weights: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    levels: np.ndarray,
    atoms: np.ndarray,
    out: np.ndarray,
) -> None:
    for point in range(len(means)):
        for column, level in enumerate(levels):
            low, high, centre, squares = np.inf, -np.inf, 0.0, 0.0
            for atom in range(len(weights)):
                mean, deviation = means[point, atom], deviations[point, atom]
                atoms[0, atom], atoms[1, atom], atoms[2, atom] = weights[atom], mean, deviation
                low, high = min(low, mean - _REACH * deviation), max(high, mean + _REACH * deviation)
                centre += weights[atom] * mean
                squares += weights[atom] * (mean * mean + deviation * deviation)
            # Where a logistic with the same two moments has it.
            guess = centre + 0.55 * math.sqrt(max(squares - centre**2, 0.0)) * math.log(level / (1 - level))
            out[point, column] = _quantile(atoms, level, low, high, min(max(guess, low), high))
