"""The number of examples in each training prompt."""

from __future__ import annotations

import numpy as np


def stratified_uniforms(rng: np.random.Generator, strata: int) -> np.ndarray:
    """Draw one number from each of so many equal parts of [0, 1], in a random order."""
    return (rng.permutation(strata) + rng.random(strata)) / strata


def lengths_at(positions: np.ndarray, lengths: tuple[int, int]) -> np.ndarray:
    """Return the n at these positions in [0, 1], on a logarithmic scale between the `lengths`."""
    shortest, longest = lengths
    return np.minimum((shortest * ((longest + 1) / shortest) ** positions).astype(int), longest)
