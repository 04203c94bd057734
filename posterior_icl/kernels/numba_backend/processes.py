"""Many small Gaussian process regressions, one in each lane. LAPACK would spend its time on the calls."""

import math

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import at_least, log, sqrt, where
from ..lanes import WIDTH, aligned_empty, load, load_first, spread, store, store_first
from ..stationary import correlation

MOST_EXAMPLES = 200  # past which the lanes' factors outgrow the cache, and LAPACK is faster

_BLOCK = 4  # rows of the factor that share their loads


def regress(
    x: np.ndarray, y: np.ndarray, noise_variance: np.ndarray, points: np.ndarray, smoothness: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log evidence [N], and the mean and variance [N, P], for processes of unit variance.

    `x` [N, n, d] and `points` [N, P, d] are in units of the lengthscale. A singular covariance gives NaN.
    """
    count, n, dim = x.shape
    rows = -(-n // _BLOCK) * _BLOCK + _BLOCK  # the last block holds queries
    scratch = (
        aligned_empty((rows, dim, WIDTH)),
        aligned_empty((rows, n | 1, WIDTH)),
        aligned_empty((2, n, WIDTH)),
    )
    log_evidence = np.empty(count)
    moments = np.empty((2, points.shape[1], count))
    arrays = map(np.ascontiguousarray, (x, y, noise_variance, points))
    _regress(*arrays, smoothness, *scratch, log_evidence, moments)
    return log_evidence, moments[0].T, moments[1].T


@inlined
def _gather(points: np.ndarray, tile: int, first: int, places: np.ndarray, row: int) -> None:
    """Put a block of each regression's points in its lane. Any past the end repeat the last."""
    for lane in range(WIDTH):
        own = min(tile + lane, len(points) - 1)
        for step in range(_BLOCK):
            point = min(first + step, points.shape[1] - 1)
            for axis in range(points.shape[2]):
                places[row + step, axis, lane] = points[np.uint64(own), np.uint64(point), axis]


@inlined
def _correlation(places: np.ndarray, row: int, column: int, smoothness: float) -> object:
    dim = places.shape[1]
    squares = spread(0.0)
    for axis in range(dim):
        gap = load(places, (row * dim + axis) * WIDTH) - load(places, (column * dim + axis) * WIDTH)
        squares += gap * gap
    return correlation(squares, smoothness)


@inlined
def _fill_block(
    places: np.ndarray, factor: np.ndarray, vectors: np.ndarray, row: int, noise: object, smoothness: float
) -> None:
    """Fill a block of rows of the lower Cholesky factor, and the inverse of any pivot among them."""
    stride = factor.shape[1] * WIDTH
    origin = row * stride
    for column in range(min(row + _BLOCK, vectors.shape[1])):
        first = _correlation(places, row, column, smoothness)
        second = _correlation(places, row + 1, column, smoothness)
        third = _correlation(places, row + 2, column, smoothness)
        fourth = _correlation(places, row + 3, column, smoothness)
        for before in range(0, column * WIDTH, WIDTH):
            shared = load(factor, column * stride + before)
            first -= shared * load(factor, origin + before)
            second -= shared * load(factor, origin + stride + before)
            third -= shared * load(factor, origin + 2 * stride + before)
            fourth -= shared * load(factor, origin + 3 * stride + before)
        if column >= row:
            step = column - row
            pivot = first if step == 0 else second if step == 1 else third if step == 2 else fourth
            store(vectors, column * WIDTH, 1.0 / sqrt(pivot + noise))
        inverse = load(vectors, column * WIDTH)
        at = origin + column * WIDTH
        store(factor, at, first * inverse)
        store(factor, at + stride, second * inverse)
        store(factor, at + 2 * stride, third * inverse)
        store(factor, at + 3 * stride, fourth * inverse)


@kernel
def _regress(
    x: np.ndarray,
    y: np.ndarray,
    noise_variance: np.ndarray,
    points: np.ndarray,
    smoothness: float,
    places: np.ndarray,
    factor: np.ndarray,
    vectors: np.ndarray,
    log_evidence: np.ndarray,
    moments: np.ndarray,
) -> None:
    """`vectors` holds the inverses of the pivots, and then the whitened responses."""
    count, n = y.shape
    queries = points.shape[1]
    stride = factor.shape[1] * WIDTH
    last = len(factor) - _BLOCK
    for tile in range(0, count, WIDTH):
        used = count - tile
        noise = load_first(noise_variance, tile, used)
        noise = where(noise > 0.0, noise, 1.0)  # for the unused lanes
        # One loop serves the examples and the queries, so that the block is compiled once.
        for first in range(0, last + queries, _BLOCK):
            is_query = first >= last
            row = min(first, last)
            _gather(points if is_query else x, tile, first - last * is_query, places, row)
            _fill_block(places, factor, vectors, row, noise, smoothness)
            for step in range(min(_BLOCK, last + queries - first if is_query else n - first)):
                mean = spread(0.0)
                explained = spread(0.0)
                for before in range(0, min(row + step, n) * WIDTH, WIDTH):
                    gain = load(factor, (row + step) * stride + before)
                    mean += gain * load(vectors, n * WIDTH + before)
                    explained += gain * gain
                if is_query:
                    at = (first - last + step) * count + tile
                    store_first(moments, at, mean, used)
                    store_first(moments, queries * count + at, at_least(1.0 - explained, 0.0), used)
                    continue
                for lane in range(WIDTH):
                    vectors[1, row + step, lane] = y[min(tile + lane, count - 1), row + step]
                at = (n + row + step) * WIDTH
                store(vectors, at, (load(vectors, at) - mean) * load(vectors, (row + step) * WIDTH))
        total = spread(-0.5 * n * math.log(math.tau))
        for example in range(n):
            target = load(vectors, (n + example) * WIDTH)
            total += log(load(vectors, example * WIDTH)) - 0.5 * target * target
        store_first(log_evidence, tile, total, used)
