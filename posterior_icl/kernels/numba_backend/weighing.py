"""Weighing drawn functions by their likelihood: the sums of Lemma 9.

Sixteen functions share a tile, one a lane. Tiles hold functions that look alike, so that after a few
examples a whole tile is usually too far from the data to add anything, and is dropped.
"""

import math
from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import anywhere, exp
from ..lanes import WIDTH, largest, load, spread, store_first, total
from .taps import cell_of, taps

NEGLIGIBLE = 40.0  # log-likelihoods this far below the best have weights under float64's resolution


def locate(t: np.ndarray, table: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
    """For points [B, P, d], the first non-zero translate [B, P], and the values on each axis [B, P, d, W]."""
    corners, values = np.empty(t.shape[:2], dtype=np.int64), np.empty((*t.shape, table.shape[1]))
    _locate(t.reshape(-1, t.shape[2]), table, 2**level, corners.reshape(-1), values)
    return corners, values


@kernel
def _locate(t: np.ndarray, table: np.ndarray, cells: int, corners: np.ndarray, values: np.ndarray) -> None:
    width, dim = table.shape[1], t.shape[1]
    for point in range(len(t)):
        corners[point] = 0
        for axis in range(dim):
            cell = cell_of(t[point, axis], cells)
            corners[point] = corners[point] * (cells + width - 1) + cell
            for first in range(0, width, WIDTH):
                here = taps(table, t[point, axis] * cells - cell, first)
                store_first(values, (point * dim + axis) * width + first, here, width - first)


def weigh(
    coefficients: np.ndarray,
    examples: tuple[np.ndarray, np.ndarray],
    y: np.ndarray,
    queries: tuple[np.ndarray, np.ndarray],
    noise: float,
    best: np.ndarray,
) -> np.ndarray:
    """Sums over the functions [M, translates^d] for each prompt, given points from `locate`: [B, 3 + 2q].

    They are a reference log-likelihood r and, with w = exp(log-likelihood - r): Σw, Σw², Σwg and Σwg².
    The log-likelihood is minus the squared error over 2σ². `best` [B] is one already known to be reached.
    """
    sums = np.zeros((len(y), 3 + 2 * queries[0].shape[1]))
    sums[:, 0] = best
    translates = round(coefficients.shape[1] ** (1 / examples[1].shape[2]))
    scratch = np.empty((coefficients.shape[1], WIDTH)), np.empty(WIDTH)
    _weigh(
        coefficients, _tiles(coefficients), *examples, y, *queries, translates, 0.5 / noise**2, *scratch, sums
    )
    return sums


def _tiles(coefficients: np.ndarray) -> np.ndarray:
    """[tiles, 16] row numbers, -1 for none: strips by the height at one place, sorted by that at another."""
    count, size = coefficients.shape
    tiles = -(-count // WIDTH)
    strips = np.empty(count, dtype=np.int64)
    strips[np.argsort(coefficients[:, 3 * size // 8])] = np.arange(count) // (WIDTH * math.isqrt(tiles))
    second = coefficients[:, 3 * size // 4]
    order = np.full(tiles * WIDTH, -1)
    order[:count] = np.argsort(second + strips * 2 * np.ptp(second))
    # Visit them in a scattered order, which meets a good function early.
    return order.reshape(tiles, WIDTH)[np.argsort(np.arange(tiles) * 0.6180339887 % 1)]


@inlined
def _along_axis(tile: np.ndarray, row: int, values: np.ndarray, prompt: int, point: int, axis: int) -> Any:
    # The width is odd. Two sums halve the chain of dependent additions.
    even, odd = values[prompt, point, axis, 0] * load(tile, row * WIDTH), spread(0.0)
    for tap in range(1, values.shape[3], 2):
        odd += values[prompt, point, axis, tap] * load(tile, (row + tap) * WIDTH)
        even += values[prompt, point, axis, tap + 1] * load(tile, (row + tap + 1) * WIDTH)
    return even + odd


@inlined
def _tile_values(
    tile: np.ndarray, corner: int, values: np.ndarray, prompt: int, point: int, translates: int
) -> Any:
    dim, width = values.shape[2:]
    if dim == 1:
        return _along_axis(tile, corner, values, prompt, point, 0)
    value = spread(0.0)
    for outer in range(width if dim == 3 else 1):
        factor = values[prompt, point, 0, outer] if dim == 3 else 1.0
        for inner in range(width):
            row = corner + (outer * translates + inner) * translates
            line = _along_axis(tile, row, values, prompt, point, dim - 1)
            value += factor * values[prompt, point, dim - 2, inner] * line
    return value


@inlined
def raise_reference(sums: np.ndarray, prompt: int, reference: float) -> None:
    if reference > sums[prompt, 0]:
        shrink = math.exp(sums[prompt, 0] - reference)
        for column in range(1, sums.shape[1]):
            sums[prompt, column] *= shrink
        sums[prompt, 2] *= shrink
        sums[prompt, 0] = reference


@kernel
def _weigh(
    coefficients: np.ndarray,
    tiles: np.ndarray,
    corners: np.ndarray,
    values: np.ndarray,
    y: np.ndarray,
    query_corners: np.ndarray,
    query_values: np.ndarray,
    translates: int,
    rate: float,
    tile: np.ndarray,
    padding: np.ndarray,
    sums: np.ndarray,
) -> None:
    n, queries = y.shape[1], query_corners.shape[1]
    for members in tiles:
        for lane in range(WIDTH):
            padding[lane] = np.inf if members[lane] < 0 else 0.0
            for row in range(len(tile)):
                tile[row, lane] = coefficients[members[lane], row]
        for prompt in range(len(y)):
            errors, hopeless, alive = load(padding, 0), (NEGLIGIBLE - sums[prompt, 0]) / rate, True
            for point in range(n):
                fitted = _tile_values(tile, corners[prompt, point], values, prompt, point, translates)
                residual = fitted - y[prompt, point]
                errors += residual * residual
                # A NaN is never hopeless, so it reaches the sums and is reported.
                alive = anywhere(~(errors > hopeless))
                if not alive:
                    break
            if not alive:
                continue
            raise_reference(sums, prompt, largest(-rate * errors))
            weights = exp(-rate * errors - sums[prompt, 0])
            sums[prompt, 1] += total(weights)
            sums[prompt, 2] += total(weights * weights)
            for point in range(queries):
                value = _tile_values(
                    tile, query_corners[prompt, point], query_values, prompt, point, translates
                )
                sums[prompt, 3 + point] += total(weights * value)
                sums[prompt, 3 + queries + point] += total(weights * value * value)
