"""The sums of Lemma 9 for functions that each project x in their own direction.

Nearly all of them are far from the data. For one direction and many prompts, a coarse table of each
function rules those out cheaply, and only the rest are evaluated exactly.
"""

import itertools
import math
from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import at_least
from ..lanes import WIDTH, largest, load_first, spread, store
from ..sums import NEGLIGIBLE
from .taps import Layout, layout_of, series_value
from .weighing import raise_reference

_LEAST_STEPS = 512
_TOGETHER = 10  # examples; after them few prompts are left for a function


def weigh_projected(
    functions: Any, x: np.ndarray, y: np.ndarray, x_query: np.ndarray, noise: float, best: np.ndarray
) -> np.ndarray:
    """Do what `weigh` does, for `functions` = (coefficients, directions [M, d, p], table, level)."""
    coefficients, directions, table, level = functions
    sums = np.zeros((len(y), 3 + 2 * x_query.shape[1]))
    sums[:, 0] = best
    layout = layout_of(directions.shape[2], table.shape[1])
    columns = np.ascontiguousarray(directions.mT)
    rate = 0.5 / noise**2
    steps = max(_LEAST_STEPS, 4 * 2**level)
    tabulates = directions.shape[2] == 1 and y.size >= steps
    middles = (np.arange(steps >> level) + 0.5) / (steps >> level) * (len(table) - 1)
    shapes = table[middles.astype(int)]
    x_across, y_across = (np.ascontiguousarray(np.moveaxis(it, 0, -1), np.float32) for it in (x, y))
    by_prompt = *np.empty((2, len(y)), np.float32), np.empty(len(y), np.uint32)
    scratch = np.empty((len(shapes), WIDTH)), np.empty(steps, np.float32), *by_prompt
    # The screen is as strict as the best likelihoods so far, which rise fastest at the start.
    rounds = 12 if best.min(initial=0) < -1e100 else 1
    edges = np.unique([0, *np.geomspace(len(coefficients), 1, rounds).round()]).astype(int)
    for part in itertools.starmap(slice, itertools.pairwise(edges)):
        hopeful = np.full((part.stop - part.start, len(y)), not tabulates)
        if tabulates:
            limits = np.sqrt((NEGLIGIBLE - np.maximum(sums[:, 0], -1e30)) / rate).astype(np.float32)
            along = columns[part, 0].astype(np.float32)
            _screen(layout, shapes, coefficients[part], along, x_across, y_across, limits, *scratch, hopeful)
        _weigh(layout, table, 2**level, coefficients[part], columns[part], x, y, x_query, rate, hopeful, sums)
    return sums


@inlined
def _tabulate(
    layout: Layout, shapes: np.ndarray, coefficients: np.ndarray, lanes: np.ndarray, values: np.ndarray
) -> float:
    """Tabulate the function at the middles of equal steps. Return the largest change over a whole step."""
    each_cell = len(shapes)
    cells = len(values) // len(shapes)
    jump = spread(0.0)
    for first in range(0, cells, WIDTH):
        count = min(cells - first, WIDTH)
        previous = spread(0.0)
        for step in range(each_cell):
            value = spread(0.0)
            for tap in range(len(layout[0])):
                value += shapes[step, tap] * load_first(coefficients, first + tap, count)
            if step:
                jump = at_least(abs(value - previous) + 1e-6 * abs(value), jump)
            previous = value
            store(lanes, step * WIDTH, value)
        for step in range(each_cell):
            for lane in range(count):
                values[np.uint64((first + lane) * each_cell + step)] = lanes[step, lane]
    return largest(jump)


@kernel
def _screen(
    layout: Layout,
    shapes: np.ndarray,
    coefficients: np.ndarray,
    directions: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    limits: np.ndarray,
    lanes: np.ndarray,
    values: np.ndarray,
    at: np.ndarray,
    errors: np.ndarray,
    places: np.ndarray,
    hopeful: np.ndarray,
) -> None:
    """x is [n, d, B] and y [n, B], so that the first examples go through for all prompts together."""
    n, dim, prompts = x.shape
    half = np.float32(len(values) / 2)
    last = np.uint32(len(values) - 1)
    for row in range(len(coefficients)):
        # About twice what the table errs by at a point, which is at most half a step from a middle.
        stray = _tabulate(layout, shapes, coefficients[row], lanes, values)
        margin = np.float32(stray * math.sqrt(min(n, _TOGETHER)))
        errors.fill(0)
        for point in range(min(n, _TOGETHER)):
            at.fill(half)
            for axis in range(dim):
                weight = half * directions[row, axis]
                coordinates = x[point, axis]
                for prompt in range(prompts):
                    at[prompt] += weight * coordinates[prompt]
            for prompt in range(prompts):
                places[prompt] = min(np.uint32(np.int32(at[prompt])), last)
            for prompt in range(prompts):
                at[prompt] = values[places[prompt]]
            responses = y[point]
            for prompt in range(prompts):
                errors[prompt] += (at[prompt] - responses[prompt]) ** 2
        left = 0
        for prompt in range(prompts):
            places[left] = prompt
            left += errors[prompt] <= (limits[prompt] + margin) ** 2
        # The prompts that are left go on in a list, which shrinks without a branch to mispredict.
        for point in range(_TOGETHER, n):
            kept = 0
            margin = np.float32(stray * math.sqrt(point + 1))
            for prompt in places[:left]:
                place = half
                for axis in range(dim):
                    place += half * directions[row, axis] * x[point, axis, prompt]
                errors[prompt] += (values[min(np.uint32(np.int32(place)), last)] - y[point, prompt]) ** 2
                places[kept] = prompt
                kept += errors[prompt] <= (limits[prompt] + margin) ** 2
            left = kept
            if not left:
                break
        for prompt in places[:left]:
            hopeful[row, prompt] = True


@inlined
def _project(layout: Layout, columns: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    first = 1.0
    second = 1.0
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
    hopeful: np.ndarray,
    sums: np.ndarray,
) -> None:
    queries = x_query.shape[1]
    for row in range(len(coefficients)):
        for prompt in range(len(y)):
            if not hopeful[row, prompt]:
                continue
            error = 0.0
            hopeless = (NEGLIGIBLE - sums[prompt, 0]) / rate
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
