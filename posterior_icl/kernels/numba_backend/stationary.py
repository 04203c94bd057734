"""Correlation matrices of the Gaussian processes."""

import numpy as np

from ..compiling import kernel
from ..lanes import WIDTH, load_first, spread, store_first
from ..stationary import correlation


def correlations(left: np.ndarray, right: np.ndarray, smoothness: float) -> np.ndarray:
    """Correlate points [B, P, d] and [B, Q, d], in units of the lengthscale: [B, P, Q]."""
    out = np.empty((*left.shape[:2], right.shape[1]))
    _correlations(np.ascontiguousarray(left), np.ascontiguousarray(right.mT), smoothness, out)
    return out


@kernel
def _correlations(left: np.ndarray, right: np.ndarray, smoothness: float, out: np.ndarray) -> None:
    batch, rows, dim = left.shape
    columns = out.shape[2]
    for index in range(batch):
        for row in range(rows):
            for first in range(0, columns, WIDTH):
                squares = spread(0.0)
                remaining = columns - first
                for axis in range(dim):
                    others = load_first(right, (index * dim + axis) * columns + first, remaining)
                    gap = others - left[index, row, axis]
                    squares += gap * gap
                at = (index * rows + row) * columns + first
                store_first(out, at, correlation(squares, smoothness), remaining)
