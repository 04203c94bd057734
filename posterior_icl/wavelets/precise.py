"""Filters in decimal arithmetic, for the steps that float64 cannot carry."""

import decimal
from decimal import Decimal
from typing import Any

import numpy as np

_DIGITS = 100  # the Gram matrix of the edge functions is far too ill-conditioned for float64


def high_precision() -> Any:
    """Return the context in which the functions of this module must be called."""
    return decimal.localcontext(decimal.Context(prec=_DIGITS))


def decimals(values: Any) -> np.ndarray:
    return np.frompyfunc(Decimal, 1, 1)(np.array(values, dtype=object))


def polish(low: np.ndarray) -> np.ndarray:
    """Apply Newton's method on orthonormality and vanishing moments, from 16 digits to all of them."""
    low = decimals(low)
    taps = len(low)
    moments = decimals([[(-1) ** k * k**degree for k in range(taps)] for degree in range(taps // 2)])
    for _ in range(3):
        padded = np.concatenate([0 * low, low, 0 * low])
        jacobian = np.array(
            [padded[taps + lag :][:taps] + padded[taps - lag :][:taps] for lag in range(0, taps, 2)]
        )
        defects = np.concatenate([jacobian @ low / 2, moments @ low])
        defects[0] -= 2
        low = low - solve(np.vstack([jacobian, moments]), defects)[:, 0]
    return low


def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve by Gauss-Jordan elimination, since LAPACK takes no decimals."""
    rows = np.column_stack([matrix, right])
    for index in range(len(rows)):
        pivot = index + np.abs(rows[index:, index]).argmax()
        rows[[index, pivot]] = rows[[pivot, index]]
        unit = rows[index] / rows[index, index]
        rows -= np.outer(rows[:, index], unit)
        rows[index] = unit
    return rows[:, len(rows) :]
