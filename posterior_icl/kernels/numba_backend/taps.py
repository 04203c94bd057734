"""Looking up the translates of φ that are non-zero at a point: the *taps*."""

from typing import Any

import numpy as np

from ..compiling import inlined
from ..lanes import WIDTH, load_first, store_first

Layout = tuple[tuple[int, ...], ...]


def layout_of(dim: int, width: int) -> Layout:
    """`dim` tuples of `width` items. A tuple's length is part of its type, so loops over taps unroll."""
    return ((0,) * width,) * dim


@inlined
def cell_of(t: float, cells: int) -> int:
    """Which of `cells` equal parts of [0, 1] holds t; 1 belongs to the last."""
    return max(min(int(t * cells), cells - 1), 0)


@inlined
def taps(table: np.ndarray, width: int, offset: float, first: int) -> Any:
    """The translates from `first` on, at `offset` in [0, 1] within their cell, interpolated linearly."""
    steps = len(table) - 1
    row = cell_of(offset, steps)
    below = load_first(table, row * width + first, width - first)
    above = load_first(table, (row + 1) * width + first, width - first)
    return below + (offset * steps - row) * (above - below)


@inlined
def tensor_taps(
    table: np.ndarray, width: int, cells: int, point: np.ndarray, axes: int, out: np.ndarray, at: int
) -> int:
    """Write the width^axes products over the first `axes` coordinates to `out`, from position `at`.

    Returns the flat index, among the translates of those axes, of the first one.
    """
    count, corner = 1, 0
    out[np.uint64(at)] = 1.0
    for axis in range(axes):
        cell = cell_of(point[axis], cells)
        corner = corner * (cells + width - 1) + cell
        # Backwards, so that each factor is read before its place is written.
        for earlier in range(count - 1, -1, -1):
            factor = out[np.uint64(at + earlier)]
            for first in range(0, width, WIDTH):
                products = factor * taps(table, width, point[axis] * cells - cell, first)
                store_first(out, at + earlier * width + first, products, width - first)
        count *= width
    return corner


def tap_offsets(width: int, translates: int, axes: int) -> np.ndarray:
    """The flat index of each product of `tensor_taps`, relative to the first."""
    offsets = np.zeros(1, dtype=np.int64)
    for _ in range(axes):
        offsets = (offsets[:, None] * translates + np.arange(width)).ravel()
    return offsets
