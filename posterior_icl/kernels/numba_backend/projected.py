"""The sums of Lemma 9 for functions that each project x in their own direction."""

import math
from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from .taps import Layout, layout_of, series_value
from .weighing import NEGLIGIBLE, raise_reference


def weigh_projected(
    functions: Any, x: np.ndarray, y: np.ndarray, x_query: np.ndarray, noise: float, best: np.ndarray
) -> np.ndarray:
    """As `weigh`, for `functions` = (coefficients, directions [M, d, p], table, level)."""
    coefficients, directions, table, level = functions
    sums = np.zeros((len(y), 3 + 2 * x_query.shape[1]))
    sums[:, 0] = best
    layout, columns = layout_of(directions.shape[2], table.shape[1]), np.ascontiguousarray(directions.mT)
    _weigh(layout, table, 2**level, coefficients, columns, x, y, x_query, 0.5 / noise**2, sums)
    return sums


@inlined
def _project(layout: Layout, columns: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    first, second = 1.0, 1.0
    for axis in range(len(x)):
        first += columns[0, axis] * x[axis]
        if len(layout) == 2:
            second += columns[1, axis] * x[axis]
    return 0.5 * first, 0.5 * second


@kernel
def _weigh(
    layout: Layout,
    table: np.ndarray,
    cells: int,
    coefficients: np.ndarray,
    columns: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_query: np.ndarray,
    rate: float,
    sums: np.ndarray,
) -> None:
    queries = x_query.shape[1]
    for row in range(len(coefficients)):
        for prompt in range(len(y)):
            error, hopeless = 0.0, (NEGLIGIBLE - sums[prompt, 0]) / rate
            for point in range(y.shape[1]):
                t = _project(layout, columns[row], x[prompt, point])
                error += (series_value(layout, table, cells, coefficients, row, t) - y[prompt, point]) ** 2
                if error > hopeless:
                    break
            if error > hopeless:
                continue
            raise_reference(sums, prompt, -rate * error)
            weight = math.exp(-rate * error - sums[prompt, 0])
            sums[prompt, 1] += weight
            sums[prompt, 2] += weight * weight
            for point in range(queries):
                t = _project(layout, columns[row], x_query[prompt, point])
                value = series_value(layout, table, cells, coefficients, row, t)
                sums[prompt, 3 + point] += weight * value
                sums[prompt, 3 + queries + point] += weight * value * value
