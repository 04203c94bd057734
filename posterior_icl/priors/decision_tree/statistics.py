"""The count, mean and sum of squared deviations of the responses in every cell.

Taking each subset of coordinates through all the examples would be slow for a long prompt. So the examples
are pooled into the cells of a few larger *groups* of coordinates, and each subset pools the cells of one
group that holds it.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...kernels import Array, Backend
from .cells import cell_count, list_cells
from .trees import is_right

_MOST_BITS = 16  # coordinates in a group; the kernel numbers its cells in two bytes
_FEW_CELLS = 2**22  # the groups may always have so many, and otherwise no more than the subsets have


@dataclass(frozen=True, eq=False)
class _Groups:
    """G groups of W coordinates each, such that every one of the S subsets lies within one."""

    coordinates: np.ndarray  # [G, W]
    starts: np.ndarray  # [G + 1], as for subsets
    sides: np.ndarray  # [1, W, 2^W], those of each cell of a group
    holders: np.ndarray  # [S], the group of each subset
    subsets: np.ndarray  # [S, K], each subset as positions within its group


def cell_statistics(backend: Backend, x: np.ndarray, y: np.ndarray, depth: int) -> Array:
    """Return the three statistics [3, B, cells] for examples x [B, n, d] and y [B, n]."""
    prompts, n, dim = x.shape
    groups = _list_groups(dim, depth, _block_length(dim, depth, n))
    examples = np.stack([np.ones_like(y), y, np.zeros_like(y)])[:, :, None]
    by_group = backend.trees.pool_cells(
        backend.put(examples),
        backend.put(np.zeros(len(groups.coordinates), dtype=np.intp)),
        sides_of(backend, x),
        backend.constant(groups.coordinates),
        backend.constant(groups.starts),
        len(groups.coordinates) * groups.sides.shape[2],
        backend.budget,
    )
    starts = list_cells(dim, depth).starts
    return backend.trees.pool_cells(
        by_group.reshape(3, prompts, len(groups.coordinates), -1),
        backend.constant(groups.holders),
        backend.constant(groups.sides),
        backend.constant(groups.subsets),
        backend.constant(starts),
        int(starts[-1]),
        backend.budget,
    )


def sides_of(backend: Backend, x: np.ndarray) -> Array:
    """Return the sides [B, d, P] of points [B, P, d], as bytes that are 1 for the right."""
    return backend.put(np.ascontiguousarray(is_right(x).mT, dtype=np.uint8))


def pooling_values(dim: int, depth: int, n: int) -> int:
    """Return about how many numbers the groups of one prompt hold."""
    count, size = _group_sizes(dim, depth, _block_length(dim, depth, n))
    return 3 * (n + count * size)


def _group_sizes(dim: int, depth: int, block: int) -> tuple[int, int]:
    """Return how many groups there are, and how many cells each has."""
    widest = min(dim, depth)
    return math.comb(math.ceil(dim / block), widest), 2 ** (block * widest)


def _block_length(dim: int, depth: int, n: int) -> int:
    """Return the length of the blocks of coordinates, K to a group, that makes the pooling quickest."""
    widest = min(dim, depth)
    subsets = sum(math.comb(dim, size) for size in range(widest + 1))
    most_cells = max(_FEW_CELLS, cell_count(dim, depth))
    costs = {}
    for block in range(1, _MOST_BITS // widest + 1):
        count, size = _group_sizes(dim, depth, block)
        if 0 < count * size <= most_cells:
            costs[block] = count * n + subsets * size
    return min(costs, key=costs.__getitem__)


@lru_cache(maxsize=8)
def _list_groups(dim: int, depth: int, block: int) -> _Groups:
    subsets = list_cells(dim, depth).subsets
    widest = subsets.shape[1]
    own_blocks = subsets // block
    # Where a subset meets fewer than K blocks, neighbouring ones make up the number.
    steps = np.arange(widest)
    skipped = np.maximum.accumulate(own_blocks - steps, axis=1)
    blocks = steps + skipped.clip(0, math.ceil(dim / block) - widest)
    distinct, holders = np.unique(blocks, axis=0, return_inverse=True)
    within = block * (blocks[:, None] < own_blocks[..., None]).sum(axis=2) + subsets % block

    width = block * widest
    coordinates = (block * distinct[..., None] + np.arange(block)).reshape(-1, width)
    return _Groups(
        coordinates=np.minimum(coordinates, dim - 1),  # a short last block repeats its last coordinate
        starts=2**width * np.arange(len(distinct) + 1),
        sides=((np.arange(2**width) >> np.arange(width)[None, :, None]) & 1).astype(np.uint8),
        holders=holders,
        subsets=np.where(subsets < 0, -1, within),
    )
