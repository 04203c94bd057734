"""SciPy's BLAS and LAPACK from compiled code, linked by name so that the kernels can be cached.

The routines are column-major, so they see the transpose of each array here.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba.core import cgutils, types
from numba.extending import get_cython_function_address

from ..compiling import inlined, intrinsic

_LOWER = _LEFT = ord("L")
_NO = ord("N")
_SMALL = 6  # rows; up to here plain loops cost less than a call does


def _routine(library: str, name: str, arguments: int) -> Any:
    symbol = f"posterior_icl_{name}"
    add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))


_syrk, _trtri = _routine("blas", "dsyrk", 10), _routine("lapack", "dtrtri", 6)
_trsm = _routine("blas", "dtrsm", 11)
_potrf, _potrs = _routine("lapack", "dpotrf", 5), _routine("lapack", "dpotrs", 8)


@intrinsic
def _at(typing: Any, value: Any) -> Any:
    """Return the address of an array's data, or of a copy of a scalar."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if isinstance(value, types.Array):
            address = context.make_array(value)(context, builder, values[0]).data
        else:
            address = cgutils.alloca_once_value(builder, values[0])
        return builder.bitcast(address, cgutils.voidptr_t)

    return types.voidptr(value), generate


@inlined
def add_products(rows: np.ndarray, count: int, out: np.ndarray) -> None:
    """Add the outer products of the first `count` rows, flat in `rows`, to the upper triangle of `out`."""
    size = _at(np.int32(len(out)))
    one = _at(1.0)
    lower = _at(np.uint8(_LOWER))
    plain = _at(np.uint8(_NO))
    _syrk(lower, plain, size, _at(np.int32(count)), one, _at(rows), size, one, _at(out), size)


@inlined
def cholesky(matrix: np.ndarray, status: np.ndarray) -> None:
    """Replace the upper triangle by R, with RᵀR = matrix. `status` (int32) is non-zero on failure."""
    if len(matrix) <= _SMALL:
        status[0] = 0
        for row in range(len(matrix)):
            for column in range(row, len(matrix)):
                rest = matrix[row, column]
                for above in range(row):
                    rest -= matrix[above, row] * matrix[above, column]
                matrix[row, column] = np.sqrt(rest) if column == row else rest / matrix[row, row]
            status[0] |= not matrix[row, row] > 0
        return
    size = _at(np.int32(len(matrix)))
    _potrf(_at(np.uint8(_LOWER)), size, _at(matrix), size, _at(status))


@inlined
def invert_upper(matrix: np.ndarray, status: np.ndarray) -> None:
    if len(matrix) <= _SMALL:
        for column in range(len(matrix)):
            matrix[column, column] = 1 / matrix[column, column]
            for row in range(column):
                total = 0.0
                for between in range(row, column):
                    total += matrix[row, between] * matrix[between, column]
                matrix[row, column] = -total * matrix[column, column]
        return
    size = _at(np.int32(len(matrix)))
    _trtri(_at(np.uint8(_LOWER)), _at(np.uint8(_NO)), size, _at(matrix), size, _at(status))


@inlined
def solve(factor: np.ndarray, vectors: np.ndarray, status: np.ndarray) -> None:
    """Replace each row v of `vectors` by (RᵀR)⁻¹ v."""
    if len(factor) <= _SMALL:
        for index in range(len(vectors)):
            for row in range(len(factor)):
                for above in range(row):
                    vectors[index, row] -= factor[above, row] * vectors[index, above]
                vectors[index, row] /= factor[row, row]
            for row in range(len(factor) - 1, -1, -1):
                for below in range(row + 1, len(factor)):
                    vectors[index, row] -= factor[row, below] * vectors[index, below]
                vectors[index, row] /= factor[row, row]
        return
    size = _at(np.int32(len(factor)))
    count = _at(np.int32(len(vectors)))
    _potrs(_at(np.uint8(_LOWER)), size, count, _at(factor), size, _at(vectors), size, _at(status))


@inlined
def whiten(factor: np.ndarray, vectors: np.ndarray) -> None:
    """Replace each row v of `vectors` by R⁻ᵀ v."""
    size = _at(np.int32(len(factor)))
    count = _at(np.int32(len(vectors)))
    no = _at(np.uint8(_NO))
    left = _at(np.uint8(_LEFT))
    lower = _at(np.uint8(_LOWER))
    _trsm(left, lower, no, no, size, count, _at(1.0), _at(factor), size, _at(vectors), size)
