"""Weighing drawn functions by their likelihood: the sums of Lemma 9.

Sixteen functions share a tile, one a lane. Tiles hold functions that look alike, so that after a few
examples a whole tile is usually too far from the data to add anything, and is dropped.
"""

import math
from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import anywhere, exp
from ..lanes import WIDTH, aligned_empty, largest, load, spread, store_first, total
from ..sums import NEGLIGIBLE
from .taps import Layout, cell_of, layout_of, taps

_WORTH_SORTING = 1024  # examples, over all the prompts


def locate(t: np.ndarray, table: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first non-zero translate [B, P] at points [B, P, d], and the values [B, P, d, W]."""
    corners = np.empty(t.shape[:2], dtype=np.int64)
    values = np.empty((*t.shape, table.shape[1]))
    _locate(t.reshape(-1, t.shape[2]), table, 2**level, corners.reshape(-1), values)
    return corners, values


def as_located(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put dense features [B, P, K] in the form of `locate`: one axis, with every function non-zero."""
    return np.zeros(features.shape[:2], dtype=np.int64), features[:, :, None]


@kernel
def _locate(t: np.ndarray, table: np.ndarray, cells: int, corners: np.ndarray, values: np.ndarray) -> None:
    width = table.shape[1]
    dim = t.shape[1]
    for point in range(len(t)):
        corners[point] = 0
        for axis in range(dim):
            cell = cell_of(t[point, axis], cells)
            corners[point] = corners[point] * (cells + width - 1) + cell
            for first in range(0, width, WIDTH):
                here = taps(table, width, t[point, axis] * cells - cell, first)
                store_first(values, (point * dim + axis) * width + first, here, width - first)


def weigh(
    coefficients: np.ndarray,
    examples: tuple[np.ndarray, np.ndarray],
    y: np.ndarray,
    queries: tuple[np.ndarray, np.ndarray],
    noise: float,
    best: np.ndarray,
) -> np.ndarray:
    """Return sums [B, 3 + 2q] over the functions [M, translates^d], given points from `locate`.

    They are a reference log-likelihood r and, with w = exp(log-likelihood - r): Σw, Σw², Σwg and Σwg².
    The log-likelihood is minus the squared error over 2σ². `best` [B] is one already known to be reached.
    """
    sums = np.zeros((len(y), 3 + 2 * queries[0].shape[1]))
    sums[:, 0] = best
    dim, width = examples[1].shape[2:]
    flat_examples, flat_queries = (
        (corners.ravel(), values.ravel()) for corners, values in (examples, queries)
    )
    settings = round(coefficients.shape[1] ** (1 / dim)), 0.5 / noise**2
    scratch = aligned_empty((coefficients.shape[1], WIDTH)), np.empty(WIDTH)
    data = coefficients, _tiles(coefficients, y.size), flat_examples, y, flat_queries
    _weigh(layout_of(dim, width), *data, *settings, *scratch, sums)
    return sums


def _tiles(coefficients: np.ndarray, examples: int) -> np.ndarray:
    """Return rows [tiles, 16], or -1: strips along one principal component, sorted by the next."""
    count, size = coefficients.shape
    tiles = -(-count // WIDTH)
    order = np.full(tiles * WIDTH, -1)
    if examples < _WORTH_SORTING:
        order[:count] = np.arange(count)
        return order.reshape(tiles, WIDTH)
    sketch = np.nan_to_num(coefficients[:, np.linspace(0, size - 1, 8).astype(int)]).clip(-1e100, 1e100)
    sketch -= sketch.mean(axis=0)
    second, first = np.linalg.eigh(sketch.T @ sketch)[1][:, -2:].T @ sketch.T
    strips = np.empty(count, dtype=np.int64)
    strips[np.argsort(first)] = np.arange(count) // (WIDTH * math.isqrt(tiles))
    order[:count] = np.argsort(second + strips * 2 * np.ptp(second))
    # Visit them in a scattered order, which meets a good function early.
    return order.reshape(tiles, WIDTH)[np.argsort(np.arange(tiles) * 0.6180339887 % 1)]


@inlined
def _along_axis(tile: np.ndarray, row: int, values: np.ndarray, at: int, width: int) -> Any:
    # Two sums halve the chain of dependent additions.
    even = values[np.uint64(at)] * load(tile, row * WIDTH)
    odd = spread(0.0)
    for tap in range(1, width - 1, 2):
        odd += values[np.uint64(at + tap)] * load(tile, (row + tap) * WIDTH)
        even += values[np.uint64(at + tap + 1)] * load(tile, (row + tap + 1) * WIDTH)
    if width % 2 == 0:
        odd += values[np.uint64(at + width - 1)] * load(tile, (row + width - 1) * WIDTH)
    return even + odd


@inlined
def _tile_values(layout: Layout, tile: np.ndarray, located: Any, point: int, translates: int) -> Any:
    dim = len(layout)
    width = len(layout[0])
    corner = located[0][np.uint64(point)]
    values = located[1]
    at = point * dim * width
    if dim == 1:
        return _along_axis(tile, corner, values, at, width)
    value = spread(0.0)
    last = at + (dim - 1) * width
    for outer in range(width if dim == 3 else 1):
        factor = values[at + outer] if dim == 3 else 1.0
        for inner in range(width):
            line = _along_axis(tile, corner + (outer * translates + inner) * translates, values, last, width)
            value += factor * values[last - width + inner] * line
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
    layout: Layout,
    coefficients: np.ndarray,
    tiles: np.ndarray,
    examples: Any,
    y: np.ndarray,
    queries: Any,
    translates: int,
    rate: float,
    tile: np.ndarray,
    padding: np.ndarray,
    sums: np.ndarray,
) -> None:
    n = y.shape[1]
    count = (sums.shape[1] - 3) // 2
    inverse_rate = 1 / rate
    for members in tiles:
        for lane in range(WIDTH):
            padding[lane] = np.inf if members[lane] < 0 else 0.0
            member = coefficients[members[lane]]
            for row in range(len(tile)):
                tile[row, lane] = member[row]
        for prompt in range(len(y)):
            errors = load(padding, 0)
            hopeless = (NEGLIGIBLE - sums[prompt, 0]) * inverse_rate
            alive = True
            for point in range(n):
                residual = (
                    _tile_values(layout, tile, examples, prompt * n + point, translates) - y[prompt, point]
                )
                errors += residual * residual
                # A NaN is never hopeless, so it reaches the sums and is reported.
                if not anywhere(~(errors > hopeless)):
                    alive = False
                    break
            if not alive:
                continue
            raise_reference(sums, prompt, largest(-rate * errors))
            weights = exp(-rate * errors - sums[prompt, 0])
            sums[prompt, 1] += total(weights)
            sums[prompt, 2] += total(weights * weights)
            for point in range(count):
                value = _tile_values(layout, tile, queries, prompt * count + point, translates)
                sums[prompt, 3 + point] += total(weights * value)
                sums[prompt, 3 + count + point] += total(weights * value * value)
