"""Looking up the translates of φ that are non-zero at a point: the *taps*."""

from typing import Any

import numpy as np

from ..compiling import inlined
from ..lanes import WIDTH, load_first, spread, store_first, total

Layout = tuple[tuple[int, ...], ...]


def layout_of(dim: int, width: int) -> Layout:
    """Return `dim` tuples of `width` items. A length is part of the type, so loops over taps unroll."""
    return ((0,) * width,) * dim


@inlined
def cell_of(t: float, cells: int) -> int:
    """Return which of `cells` equal parts of [0, 1] holds t; 1 belongs to the last."""
    return max(min(int(t * cells), cells - 1), 0)


@inlined
def taps(table: np.ndarray, width: int, offset: float, first: int) -> Any:
    """Interpolate the translates from `first` on, at `offset` in [0, 1] within their cell."""
    steps = len(table) - 1
    row = cell_of(offset, steps)
    below = load_first(table, row * width + first, width - first)
    above = load_first(table, (row + 1) * width + first, width - first)
    return below + (offset * steps - row) * (above - below)


@inlined
def tensor_taps(
    layout: Layout, table: np.ndarray, cells: int, point: np.ndarray, out: np.ndarray, at: int
) -> None:
    """Write the width^d products of the taps on each axis to `out`, from position `at`."""
    width = len(layout[0])
    count = 1
    out[np.uint64(at)] = 1.0
    for axis in range(len(layout)):
        offset = point[axis] * cells - cell_of(point[axis], cells)
        # Backwards, so that each factor is read before its place is written.
        for earlier in range(count - 1, -1, -1):
            factor = out[np.uint64(at + earlier)]
            for first in range(0, width, WIDTH):
                products = factor * taps(table, width, offset, first)
                store_first(out, at + earlier * width + first, products, width - first)
        count *= width


@inlined
def series_value(
    layout: Layout, table: np.ndarray, cells: int, coefficients: np.ndarray, row: int, point: Any
) -> float:
    """Evaluate one row of `coefficients` [M, translates^d] as a function, at a point of d ≤ 3 coordinates."""
    dim = len(layout)
    width = len(layout[0])
    translates = cells + width - 1
    corner = 0
    for axis in range(dim):
        corner = corner * translates + cell_of(point[axis], cells)
    corner += row * coefficients.shape[1]
    value = spread(0.0)
    for first in range(0, width, WIDTH):
        along = spread(0.0)
        for outer in range(width if dim == 3 else 1):
            factor = _one_tap(table, point[0], cells, outer) if dim == 3 else 1.0
            for inner in range(width if dim > 1 else 1):
                weight = factor * _one_tap(table, point[dim - 2], cells, inner) if dim > 1 else 1.0
                start = corner + (outer * translates + inner) * translates + first
                along += weight * load_first(coefficients, start, width - first)
        last = point[dim - 1]
        value += along * taps(table, width, last * cells - cell_of(last, cells), first)
    return total(value)


@inlined
def _one_tap(table: np.ndarray, t: float, cells: int, tap: int) -> float:
    steps = len(table) - 1
    offset = t * cells - cell_of(t, cells)
    row = np.uint64(cell_of(offset, steps))
    return table[row, tap] + (offset * steps - row) * (table[row + np.uint64(1), tap] - table[row, tap])
