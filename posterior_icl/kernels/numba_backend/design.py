"""The translates of φ at the points of a prompt: their values, combinations and Gram matrix."""

import numpy as np

from ...batching import slices
from ...threads import map_threads
from ..compiling import inlined, kernel
from ..lanes import WIDTH, store_first
from .lapack import add_products
from .taps import Layout, cell_of, layout_of, series_value, taps, tensor_taps

_ROWS = 128  # examples handed to BLAS at once
_ENTRIES_A_CALL = 2**26  # of the cells' blocks: about a second, after which Python can see a Ctrl-C


def translate_values(t: np.ndarray, table: np.ndarray, level: int) -> np.ndarray:
    """Return every translate of the level at each coordinate in t: [*t.shape, translates]."""
    out = np.zeros((t.size, 2**level + table.shape[1] - 1))
    _translate_values(t.flatten(), table, 2**level, out)
    return out.reshape(*t.shape, out.shape[1])


@kernel
def _translate_values(t: np.ndarray, table: np.ndarray, cells: int, out: np.ndarray) -> None:
    width = table.shape[1]
    for point in range(len(t)):
        cell = cell_of(t[point], cells)
        for first in range(0, width, WIDTH):
            values = taps(table, width, t[point] * cells - cell, first)
            store_first(out, point * out.shape[1] + cell + first, values, width - first)


def series_values(coefficients: np.ndarray, t: np.ndarray, table: np.ndarray, level: int) -> np.ndarray:
    """Return combinations [M, translates^d] of the translates, each at its points [M, P, d]: [M, P]."""
    out = np.empty(t.shape[:2])
    layout = layout_of(t.shape[2], table.shape[1])
    _series_values(layout, np.ascontiguousarray(coefficients), np.ascontiguousarray(t), table, 2**level, out)
    return out


@kernel
def _series_values(
    layout: Layout, coefficients: np.ndarray, t: np.ndarray, table: np.ndarray, cells: int, out: np.ndarray
) -> None:
    for row in range(len(t)):
        for point in range(t.shape[1]):
            out[row, point] = series_value(layout, table, cells, coefficients, row, t[row, point])


def gram(t: np.ndarray, y: np.ndarray, table: np.ndarray, level: int, period: int) -> np.ndarray:
    """Return [F y]ᵀ[F y] for y [B, n, m], where F holds the translates at t, folded by `period`.

    The result is [B, period^d + m, period^d + m]. The time is linear in n and does not grow with the
    level, because the examples of one cell share their few non-zero translates.
    """
    prompts, n, dim = t.shape
    targets = y.shape[2]
    t = np.ascontiguousarray(t)
    y = np.ascontiguousarray(y)
    local = table.shape[1] ** dim + targets
    out = np.zeros((prompts, period**dim + targets, period**dim + targets))
    ends = np.empty(2 ** (level * dim) + 1, dtype=np.int64)
    examples = np.empty((n, dim + targets))
    scratch = np.empty(_ROWS * local), np.empty((local, local)), np.arange(local) + (out.shape[1] - local)
    layout = layout_of(dim, table.shape[1])
    runs = slices(len(ends) - 1, _ENTRIES_A_CALL // local**2)
    for prompt in range(prompts):
        _sort_by_cell(layout, t[prompt], y[prompt], 2**level, ends, examples)
        for cells in runs:
            start = ends[cells.start - 1] if cells.start else 0
            _add_cells(layout, examples, start, ends[cells], table, 2**level, period, *scratch, out[prompt])
    return out


@inlined
def _flat_cell(point: np.ndarray, dim: int, cells: int) -> int:
    index = 0
    for axis in range(dim):
        index = index * cells + cell_of(point[axis], cells)
    return index


@kernel
def _sort_by_cell(
    layout: Layout, t: np.ndarray, y: np.ndarray, cells: int, ends: np.ndarray, examples: np.ndarray
) -> None:
    """Sort by counting. Afterwards `ends[cell]` is where the cell's run of `examples` stops."""
    for cell in range(len(ends)):
        ends[cell] = 0
    for example in range(len(t)):
        ends[_flat_cell(t[example], len(layout), cells) + 1] += 1
    for cell in range(1, len(ends)):
        ends[cell] += ends[cell - 1]
    for example in range(len(t)):
        cell = _flat_cell(t[example], len(layout), cells)
        place = np.uint64(ends[cell])
        for axis in range(len(layout)):
            examples[place, axis] = t[example, axis]
        for target in range(y.shape[1]):
            examples[place, len(layout) + target] = y[example, target]
        ends[cell] += 1


@kernel
def _add_cells(
    layout: Layout,
    examples: np.ndarray,
    start: int,
    ends: np.ndarray,
    table: np.ndarray,
    cells: int,
    period: int,
    rows: np.ndarray,
    block: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    dim = len(layout)
    width = len(layout[0])
    local = len(block)
    for stop in ends:
        if stop == start:
            continue
        block.fill(0.0)
        for first in range(start, stop, _ROWS):
            count = min(_ROWS, stop - first)
            for row in range(count):
                tensor_taps(layout, table, cells, examples[first + row], rows, row * local)
                for target in range(examples.shape[1] - dim):
                    rows[row * local + width**dim + target] = examples[first + row, dim + target]
            add_products(rows, count, block)
        _find_places(examples[start], dim, cells, width, period, places)
        _scatter(block, places, out)
        start = stop


@inlined
def _find_places(
    example: np.ndarray, dim: int, cells: int, width: int, period: int, places: np.ndarray
) -> None:
    places[0] = 0
    count = 1
    for axis in range(dim):
        cell = cell_of(example[axis], cells)
        for earlier in range(count - 1, -1, -1):
            base = places[earlier] * period
            for tap in range(width):
                places[earlier * width + tap] = base + (cell + tap) % period
        count *= width


@inlined
def _scatter(block: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(block)):
        for column in range(len(block)):
            out[places[row], places[column]] += block[min(row, column), max(row, column)]


def most_crowded(t: np.ndarray, level: int) -> np.ndarray:
    """Return the largest number of a prompt's points [B, n, d] in one dyadic cell of the level: [B]."""
    out = np.zeros(len(t), dtype=np.int64)

    def count(rows: slice) -> None:
        _most_crowded(t[rows], 2**level, np.zeros(2 ** (level * t.shape[2]), dtype=np.int64), out[rows])

    map_threads(count, slices(len(t), 2**19 // (t.shape[1] + 2 ** (level * t.shape[2]))))
    return out


@kernel
def _most_crowded(t: np.ndarray, cells: int, counts: np.ndarray, out: np.ndarray) -> None:
    for prompt in range(len(t)):
        counts.fill(0)
        most = 0
        for example in range(t.shape[1]):
            cell = _flat_cell(t[prompt, example], t.shape[2], cells)
            counts[cell] += 1
            most = max(most, counts[cell])
        out[prompt] = most


def scatter_sum(values: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
    """Add each of the values [B, T] to its cell, of T in all: [B, size]."""
    out = np.zeros((len(values), size))
    _scatter_sum(values, cells.reshape(-1), out)
    return out


@kernel
def _scatter_sum(values: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(values)):
        for position, cell in enumerate(cells):
            out[row, np.uint64(cell)] += values[row, position]
