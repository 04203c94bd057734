"""Which linear tasks fit a prompt exactly, given that its numbers were rounded.

The unit of a residual is the prompt's `rounding` times the *size* of the terms that cancel in it: the root of
‖y‖² + Σ ‖xⱼ‖² E[wⱼ²], over the columns xⱼ. As a backward error, it suits an ill-conditioned design too.
Rounding x and y leaves about 0.2 units, and summing a thousand products in float32 leaves about 4.
"""

import math
from typing import Any

import numpy as np

TIED_UNITS = 0.5  # by which a residual may exceed the least, and still be as good a fit

_FEWEST_DIRECTIONS = 9  # are added, since a residual in few directions can be several times its usual length


def most_units(terms: int) -> float:
    """Return how many units a residual may have and count as 0, if a response is a sum of so many terms."""
    return 2 + math.sqrt(terms) / 4


def exact_fits(residuals: np.ndarray, units: Any, surplus: Any, n: int, terms: int) -> np.ndarray:
    """Tell which of K candidates keep any weight as the noise goes to 0, [..., K].

    Args:
        residuals: The length of each one's least-squares residual, [..., K].
        units: The unit of each residual, or one for all.
        surplus: In how many directions each residual can lie: n less the rank of its design.
        n: The number of examples.
        terms: The number of weights in a candidate.
    """
    share = np.minimum((surplus + _FEWEST_DIRECTIONS) / max(n, 1), 1)  # of the rounding errors, that it keeps
    fits = residuals <= most_units(terms) * np.sqrt(share) * units
    fits &= surplus == np.max(surplus * fits, axis=-1, keepdims=True)
    # The limit above is generous, and among many candidates a wrong one would often meet it by chance.
    least = np.min(residuals, axis=-1, keepdims=True, where=fits, initial=np.inf)
    return fits & (residuals <= least + TIED_UNITS * units)
