"""Linear algebra on many small matrices at once, each in its own lane of the packs.

A matrix is [rows, columns, lanes], or [rows, columns] if all the lanes share it. The sizes of every result
are multiples of `TILE`.
"""

from typing import Any

import numpy as np

from ..compiling import inlined
from ..elementwise import sqrt
from ..packs import read, write, zero

TILE = 4  # a square of this side has enough sums to keep the vector units busy, and fits in their registers


def whole_tiles(size: int) -> int:
    """Round a size up to a multiple of `TILE`."""
    return -(-size // TILE) * TILE


@inlined
def read_column(matrix: np.ndarray, row: int, column: int) -> Any:
    """Return `TILE` entries, from this one down."""
    return (
        read(matrix, (row, column)),
        read(matrix, (row + 1, column)),
        read(matrix, (row + 2, column)),
        read(matrix, (row + 3, column)),
    )


@inlined
def _add_multiple(sums: Any, factor: Any, terms: Any) -> Any:
    return (
        sums[0] + factor * terms[0],
        sums[1] + factor * terms[1],
        sums[2] + factor * terms[2],
        sums[3] + factor * terms[3],
    )


@inlined
def _write_row(out: np.ndarray, row: int, column: int, sums: Any, sign: float) -> None:
    for offset in range(TILE):
        at = row, column + offset
        write(out, at, read(out, at) + sign * sums[offset] if sign else sums[offset])


@inlined
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, sign: float) -> None:
    """Add `sign` times the product of `left` and the transpose of `right` to `out`, or for 0 store it."""
    nothing = zero(out), zero(out), zero(out), zero(out)
    for row in range(0, len(left), TILE):
        for column in range(0, len(right), TILE):
            first = second = third = fourth = nothing
            for inner in range(left.shape[1]):
                terms = read_column(right, column, inner)
                first = _add_multiple(first, read(left, (row, inner)), terms)
                second = _add_multiple(second, read(left, (row + 1, inner)), terms)
                third = _add_multiple(third, read(left, (row + 2, inner)), terms)
                fourth = _add_multiple(fourth, read(left, (row + 3, inner)), terms)
            _write_row(out, row, column, first, sign)
            _write_row(out, row + 1, column, second, sign)
            _write_row(out, row + 2, column, third, sign)
            _write_row(out, row + 3, column, fourth, sign)


@inlined
def apply(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Store the product of a matrix and a vector."""
    for row in range(0, len(matrix), TILE):
        sums = zero(out), zero(out), zero(out), zero(out)
        for column in range(matrix.shape[1]):
            sums = _add_multiple(sums, read(vector, column), read_column(matrix, row, column))
        for offset in range(TILE):
            write(out, row + offset, sums[offset])


@inlined
def _divide_by_corner(tile: np.ndarray, corner: np.ndarray) -> None:
    """Replace each row v of a tile by L⁻¹ v, for the factor L in a tile on the diagonal."""
    for row in range(TILE):
        first = read(tile, (row, 0)) * read(corner, (0, 0))
        second = (read(tile, (row, 1)) - first * read(corner, (1, 0))) * read(corner, (1, 1))
        third = read(tile, (row, 2)) - first * read(corner, (2, 0)) - second * read(corner, (2, 1))
        third *= read(corner, (2, 2))
        fourth = read(tile, (row, 3)) - first * read(corner, (3, 0)) - second * read(corner, (3, 1))
        fourth = (fourth - third * read(corner, (3, 2))) * read(corner, (3, 3))
        _write_row(tile, row, 0, (first, second, third, fourth), 0.0)


@inlined
def _factorise_corner(corner: np.ndarray) -> None:
    for column in range(TILE):
        for row in range(column, TILE):
            rest = read(corner, (row, column))
            for earlier in range(column):
                rest -= read(corner, (row, earlier)) * read(corner, (column, earlier))
            entry = 1.0 / sqrt(rest) if row == column else rest * read(corner, (column, column))
            write(corner, (row, column), entry)


@inlined
def cholesky(matrix: np.ndarray) -> None:
    """Replace the lower triangle of [m, n] by L, whose diagonal holds the inverses of its pivots.

    Each row v past the first n becomes L⁻¹ v. A matrix that is not positive definite gives NaN.
    """
    for first in range(0, len(matrix), TILE):
        rows = matrix[first : first + TILE]
        for start in range(0, min(first + TILE, matrix.shape[1]), TILE):
            multiply(rows[:, :start], matrix[start : start + TILE, :start], rows[:, start:], -1.0)
            if start < first:
                _divide_by_corner(rows[:, start:], matrix[start:, start:])
            else:
                _factorise_corner(rows[:, start:])


@inlined
def solve_transposed(factor: np.ndarray, vector: np.ndarray) -> None:
    """Replace a vector v by L⁻ᵀ v, for the factor that `cholesky` gave."""
    for row in range(len(vector) - 1, -1, -1):
        solved = read(vector, row) * read(factor, (row, row))
        write(vector, row, solved)
        for column in range(row):
            write(vector, column, read(vector, column) - solved * read(factor, (row, column)))
