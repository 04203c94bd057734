"""The posterior moments of the weights under a finite pool of linear tasks."""

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import anywhere, exp, where
from ..lanes import WIDTH, aligned_empty, largest, load, load_first, spread, store, total
from ..sums import NEGLIGIBLE

_BLOCK_VALUES = 2**13  # of the pool, that stay in the cache while every prompt visits them


def pool_moments(pool: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For tasks w [K, d] and upper triangles R [B, rank, d + 1], weigh v = (w, -1) by exp(-‖Rv‖²/2 - r).

    Returns the references r [B], and the weighted sums of vvᵀ [B, d + 1, d + 1] in their upper triangles.
    """
    prompts = len(factors)
    dim = pool.shape[1]
    tiles = max(1, _BLOCK_VALUES // (WIDTH * dim))
    reference = np.full(prompts, -np.inf)
    sums = np.zeros((prompts, dim + 1, dim + 1))
    scratch = aligned_empty((tiles, dim + 1, WIDTH)), aligned_empty((tiles, WIDTH)), np.empty(tiles, np.int64)
    _pool_moments(pool, np.ascontiguousarray(factors), *scratch, reference, sums)
    return reference, sums


@inlined
def _squares(block: np.ndarray, tile: int, factors: np.ndarray, prompt: int, hopeless: float) -> object:
    """Return ‖Rv‖² for one tile, or as much of it as shows that every lane is past `hopeless`."""
    dim = factors.shape[2] - 1
    squares = spread(0.0)
    origin = tile * (dim + 1) * WIDTH
    # From the short rows up, two at a time: they share their loads, and their sums do not wait on each other.
    for row in range(factors.shape[1] - 1, -1, -2):
        above = max(row - 1, 0)
        lower = spread(-factors[prompt, np.uint64(row), np.uint64(dim)])
        upper = spread(-factors[prompt, np.uint64(above), np.uint64(dim)])
        for column in range(above, dim):
            weights = load(block, origin + column * WIDTH)
            lower += factors[prompt, np.uint64(row), np.uint64(column)] * weights
            upper += factors[prompt, np.uint64(above), np.uint64(column)] * weights
        squares += lower * lower
        if row:
            squares += upper * upper
        if not anywhere(squares < hopeless):
            break
    return squares


@inlined
def _products(
    block: np.ndarray, weights: np.ndarray, alive: np.ndarray, count: int, row: int, column: int
) -> tuple[float, float, float]:
    """Three neighbouring entries of Σ weight vvᵀ; any past the end repeat the last."""
    size = block.shape[1]
    first = spread(0.0)
    second = spread(0.0)
    third = spread(0.0)
    for position in range(count):
        origin = alive[np.uint64(position)] * size * WIDTH
        weighted = load(weights, position * WIDTH) * load(block, origin + row * WIDTH)
        first += weighted * load(block, origin + column * WIDTH)
        second += weighted * load(block, origin + min(column + 1, size - 1) * WIDTH)
        third += weighted * load(block, origin + min(column + 2, size - 1) * WIDTH)
    return total(first), total(second), total(third)


@kernel
def _pool_moments(
    pool: np.ndarray,
    factors: np.ndarray,
    block: np.ndarray,
    weights: np.ndarray,
    alive: np.ndarray,
    reference: np.ndarray,
    sums: np.ndarray,
) -> None:
    dim = pool.shape[1]
    ones = np.ones(WIDTH)
    block[:, dim] = -1.0
    for start in range(0, len(pool), len(block) * WIDTH):
        size = min(len(block) * WIDTH, len(pool) - start)
        tiles = -(-size // WIDTH)
        for task in range(tiles * WIDTH):
            for axis in range(dim):
                block[task // WIDTH, axis, task % WIDTH] = pool[start + min(task, size - 1), axis]
        for prompt in range(len(factors)):
            best = reference[prompt]
            count = 0
            for tile in range(tiles):
                hopeless = 2 * (NEGLIGIBLE - best)
                squares = _squares(block, tile, factors, prompt, hopeless)
                if anywhere(squares < hopeless):
                    real = load_first(ones, 0, size - tile * WIDTH) > 0.0
                    store(weights, count * WIDTH, where(real, -0.5 * squares, -np.inf))
                    best = max(best, largest(-0.5 * squares))
                    alive[count] = tile
                    count += 1
            if not count:
                continue
            for position in range(0, count * WIDTH, WIDTH):
                store(weights, position, exp(load(weights, position) - best))
            shrink = np.exp(reference[prompt] - best)
            reference[prompt] = best
            for row in range(dim + 1):
                for column in range(row, dim + 1, 3):
                    found = _products(block, weights, alive, count, row, column)
                    for step in range(min(3, dim + 1 - column)):
                        sums[prompt, row, column + step] = (
                            sums[prompt, row, column + step] * shrink + found[step]
                        )
