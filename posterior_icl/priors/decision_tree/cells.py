"""The cells that a node of a tree can stand for, and how a split divides them.

A *cell* is the set of points that have given signs on a *subset* of the coordinates. Subsets are listed by
size. The 2^k cells of a subset of size k are consecutive, and bit i of a cell's place among them tells
whether its points lie to the right on the subset's i-th coordinate.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations

import numpy as np

# A second split on one coordinate leaves a child that no point can reach. It has the first cell, EMPTY.
EMPTY = 0
ROOT = 1


@dataclass(frozen=True, eq=False)
class Cells:
    """The C cells of the S subsets that have at most K = min(dim, depth) coordinates."""

    subsets: np.ndarray  # [S, K], each increasing and then filled up with -1
    starts: np.ndarray  # [S + 1], the first cell of each subset, and then C
    halves: np.ndarray  # [cells above the last level, dim, 2], the children of a split on each coordinate

    def containing(self, sides: np.ndarray) -> np.ndarray:
        """Return the cell of each subset [S] that holds the point with these `sides` [dim]."""
        bits = sides[self.subsets] & (self.subsets >= 0)
        return self.starts[:-1] + bits @ 2 ** np.arange(bits.shape[1])


def cell_count(dim: int, level: int) -> int:
    """Return how many cells a node at this level can stand for. They are the first ones."""
    return ROOT + sum(math.comb(dim, size) * 2**size for size in range(level + 1))


@lru_cache(maxsize=4)
def list_cells(dim: int, depth: int) -> Cells:
    """Return the cells of a full tree."""
    widest = min(dim, depth)
    by_size = [_subsets(dim, size) for size in range(widest + 1)]
    sizes = np.repeat(np.arange(widest + 1), list(map(len, by_size)))
    starts = np.cumsum(np.concatenate([[ROOT], 2**sizes]))

    halves = np.full((cell_count(dim, depth - 1), dim, 2), EMPTY, dtype=np.int32)
    for size in range(1, widest + 1):
        subsets = by_size[size]
        places = np.arange(2**size)
        own = starts[:-1][sizes == size, None] + places
        parents_starts = starts[:-1][sizes == size - 1]
        # A cell is a half of each cell that fixes one coordinate less, and of itself if a split repeats.
        for bit in range(size):
            split = subsets[:, bit, None]
            side = (places >> bit) & 1
            smaller = _positions(np.delete(subsets, bit, axis=1), by_size[size - 1], dim)
            without_bit = ((places >> (bit + 1)) << bit) + places % 2**bit
            halves[parents_starts[smaller, None] + without_bit, split, side] = own
            if size < depth:
                halves[own, split, side] = own

    filled = [np.pad(each, [(0, 0), (0, widest - each.shape[1])], constant_values=-1) for each in by_size]
    return Cells(np.concatenate(filled), starts, halves)


def _subsets(dim: int, size: int) -> np.ndarray:
    """Return all subsets of this size, in lexicographic order."""
    flat = np.fromiter(chain.from_iterable(combinations(range(dim), size)), dtype=np.intp)
    return flat.reshape(math.comb(dim, size), size)


def _positions(wanted: np.ndarray, subsets: np.ndarray, dim: int) -> np.ndarray:
    """Return where each of the `wanted` is among `subsets`, which are in lexicographic order."""
    digit_values = dim ** np.arange(subsets.shape[1])[::-1]
    return np.searchsorted(subsets @ digit_values, wanted @ digit_values)
