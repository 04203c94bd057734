"""The likelihood of a network's hidden layer, with the output weights integrated out."""

import math
from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import at_least
from ..packs import read, read_float64, write, write_float64, zero_packs
from .packed_algebra import TILE, apply, cholesky, multiply, solve_transposed, whole_tiles

_UNITS_AT_ONCE = 128  # whose features stay in the cache while they are multiplied


def collapse_scratch(n: int, dim: int, hidden: int, dtype: Any) -> tuple[np.ndarray, ...]:
    n = whole_tiles(n)
    units = whole_tiles(hidden)
    shapes = (units, dim), (n, min(units, _UNITS_AT_ONCE)), (n, n), (n + TILE, n), (2, units), (2, n)
    return tuple(zero_packs(shape, dtype) for shape in shapes)


@inlined
def _features(x: np.ndarray, inner: np.ndarray, out: np.ndarray) -> None:
    """Store relu(wᵀx) as [examples, units]."""
    for first in range(0, len(x), TILE):
        multiply(x[first : first + TILE, : inner.shape[1]], inner, out[first:], 0.0)
        for example in range(first, first + TILE):
            for unit in range(len(inner)):
                write(out, (example, unit), at_least(read(out, (example, unit)), 0.0))


@inlined
def _factorise(
    gram: np.ndarray, gain: float, covariance: np.ndarray, y: np.ndarray, shifted: np.ndarray, out: np.ndarray
) -> None:
    """Store the Cholesky factor of the covariance of y, and below it y and `shifted`, both whitened."""
    n = len(y)
    for row in range(n):
        for column in range(row - row % TILE + TILE):
            at = row, column
            write(out, at, gain * gain * read(gram, at) + read(covariance, at))
        write(out, (n, row), read(y, row))
        write(out, (n + 1, row), read(shifted, row))
    cholesky(out)


@inlined
def _add_log_likelihoods(factor: np.ndarray, sign: float, out: np.ndarray) -> None:
    n = factor.shape[1]
    for first in range(0, n, TILE):
        for lane in range(len(out)):
            inverse_pivots = 1.0
            squares = 0.0
            for row in range(first, first + TILE):
                inverse_pivots *= factor[row, row, lane]
                squares += float(factor[n, row, lane]) ** 2
            out[lane] += sign * (math.log(inverse_pivots) - 0.5 * squares)


@kernel
def collapse_runs(
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    root: np.ndarray,
    covariances: np.ndarray,
    gains: np.ndarray,
    normals: np.ndarray,
    stride: int,
    scratch: Any,
    log_ratios: np.ndarray,
) -> None:
    """Do the work of `collapse` for some runs of one prompt.

    The draw follows Matheron's rule: it corrects a prior draw by what that leaves of y unexplained.
    """
    inner, features, gram, factor, by_unit, by_example = scratch
    outer = by_unit[0]
    correction = by_unit[1]
    unexplained = by_example[0]
    term = by_example[1]
    runs, hidden, columns, size = weights.shape
    dim = columns - 1
    n = len(y)
    examples = (normals.shape[1] - size) // stride - hidden  # without those that fill a tile
    lanes = inner.shape[-1]
    for run in range(runs):
        for first in range(0, size, lanes):
            for unit in range(hidden):
                for axis in range(dim):
                    write(inner, (unit, axis), read_float64(weights, (run, unit, axis, first), inner))
                write(outer, unit, read_float64(normals, (run, first + unit * stride), outer))
            for example in range(examples):
                start = first + (hidden + example) * stride
                write(term, example, read_float64(normals, (run, start), term))
            apply(root, term, unexplained)
            for example in range(n):
                write(unexplained, example, read(y, example) - read(unexplained, example))

            for start in range(0, len(inner), _UNITS_AT_ONCE):
                some = features[:, : len(inner) - start]
                _features(x, inner[start : start + _UNITS_AT_ONCE], some)
                for row in range(0, n, TILE):
                    multiply(some[row : row + TILE], some[: row + TILE], gram[row:], 1.0 if start else 0.0)
                apply(some, outer[start:], term)
                for example in range(n):
                    write(unexplained, example, read(unexplained, example) - gains[1] * read(term, example))

            for model in range(2):
                _factorise(gram, gains[model], covariances[model], y, unexplained, factor)
                _add_log_likelihoods(factor, 2.0 * model - 1, log_ratios[run, first : first + lanes])

            solve_transposed(factor, factor[n + 1])
            for start in range(0, len(inner), _UNITS_AT_ONCE):
                some = features[:, : len(inner) - start]
                if len(inner) > _UNITS_AT_ONCE:
                    _features(x, inner[start : start + _UNITS_AT_ONCE], some)
                apply(some.transpose(1, 0, 2), factor[n + 1], correction[start:])
            for unit in range(hidden):
                drawn = read(outer, unit) + gains[1] * read(correction, unit)
                write_float64(weights, (run, unit, dim, first), drawn, 1.0)
