"""Which linear tasks fit a prompt exactly, given that its numbers were rounded.

The unit of a residual is the prompt's `rounding` times the *size* of the terms that cancel in it: the root of
‖y‖² + Σ ‖xⱼ‖² wⱼ², over the columns xⱼ. It is a backward error, and so holds for an ill-conditioned design.
Rounding x and y leaves about 0.2 units, and summing a thousand products in float32 leaves about 4.
"""

from typing import Any

import numpy as np

MOST_UNITS = 8.0  # in a residual that counts as 0
TIED_UNITS = 0.5  # by which a residual may exceed the least, and still be as good a fit

_FEWEST_DIRECTIONS = 9  # are added, since a residual in few directions can be several times its usual length


def exact_fits(residuals: np.ndarray, units: np.ndarray, surplus: Any, n: int) -> np.ndarray:
    """Tell which of K candidates keep any weight as the noise goes to 0, [..., K].

    Args:
        residuals: The length of each one's least-squares residual, [..., K].
        units: The unit of each residual, [..., K].
        surplus: In how many directions each residual can lie: n less the rank of its design.
        n: The number of examples.
    """
    share = np.minimum((surplus + _FEWEST_DIRECTIONS) / max(n, 1), 1)  # of the rounding errors, that it keeps
    fits = residuals <= MOST_UNITS * np.sqrt(share) * units
    fits &= surplus == np.max(surplus * fits, axis=-1, keepdims=True)
    # The limit above is generous, and among many candidates a wrong one would often meet it by chance.
    least = np.min(residuals, axis=-1, keepdims=True, where=fits, initial=np.inf)
    return fits & (residuals <= least + TIED_UNITS * units)
