"""The evidence of small Gaussian regressions on projected inputs, sixteen directions at a time."""

from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import at_least, at_most, exp, floor, log, where
from ..lanes import ACROSS, WIDTH, aligned_empty, load, load_across, spread, store

_FEATURE_VECTORS = 160  # held at once, to stay in the first-level cache
_LEAST_PIVOT = 1e-30


def direction_evidence(
    frames: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    table: np.ndarray,
    priors: np.ndarray,
    precisions: np.ndarray,
    constants: np.ndarray,
    with_force: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log evidence [B, C, N] of each component at frames [B, p, d, N], and a force on them.

    F holds the first m features of `table`, interpolated at (Uᵀx + 1)/2. The table has them in fours, as
    [fours] + [cells + 1] * p + [4], so that the first few lie together in the cache. With
    A = precision [F y]ᵀ[F y] + prior, for `priors` [C, m + 1, m + 1], the log evidence is the constant, less
    half the log determinant of A's leading block and half its Schur complement. m is odd, and N is a
    multiple of 16.

    The force [B, p, d, N] is the gradient of the log-likelihood of the fitted link, with the components
    averaged by their evidence. It is empty unless asked for.
    """
    out = np.empty((len(y), len(priors), frames.shape[3]))
    force = np.empty((len(y) if with_force else 0, *frames.shape[1:]))
    fours = table.reshape(len(table), -1)
    frames = np.ascontiguousarray(frames)
    _evidence(frames, x, y, fours, table.shape[1] - 1, priors, precisions, constants, out, force)
    return out, force


@inlined
def _locate(frames: np.ndarray, x: np.ndarray, cells: int) -> Any:
    """Return where a point's cell starts in the table, and how far inside it lies along two axes."""
    index_dim, dim, _ = frames.shape
    row = spread(0.0)
    inside = spread(0.0)
    along = spread(0.0)
    for index in range(index_dim):
        # Two sums, since one would wait for each addition in turn.
        even = spread(1.0)
        odd = spread(0.0)
        for axis in range(0, dim - 1, 2):
            even += x[axis] * load(frames, (index * dim + axis) * WIDTH)
            odd += x[axis + 1] * load(frames, (index * dim + axis + 1) * WIDTH)
        if dim % 2:
            even += x[dim - 1] * load(frames, (index * dim + dim - 1) * WIDTH)
        scaled = (even + odd) * (0.5 * cells)
        cell = floor(where(scaled > 0.0, at_most(scaled, cells - 1.0), 0.0))  # 0 for NaN too
        row = row * (cells + 1.0) + cell
        along = scaled - cell
        if index == 0:
            inside = along
    return row * ACROSS, inside, along


@inlined
def _interpolate(table: np.ndarray, start: Any, at: int, along: Any) -> Any:
    """Return four features between two neighbours on the last axis of the grid."""
    return _between(load_across(table, start, at), load_across(table, start, at + ACROSS), along)


@inlined
def _between(low: Any, high: Any, share: Any) -> Any:
    return (
        low[0] + share * (high[0] - low[0]),
        low[1] + share * (high[1] - low[1]),
        low[2] + share * (high[2] - low[2]),
        low[3] + share * (high[3] - low[3]),
    )


@inlined
def _look_up(table: np.ndarray, cells: int, frames: np.ndarray, x: np.ndarray, features: np.ndarray) -> None:
    """Fill `features` [size, WIDTH] at one point, and up to two vectors past their end."""
    start, inside, along = _locate(frames, x, cells)
    for first in range(0, len(features) - 1, ACROSS):
        four = first // ACROSS * table.shape[1]
        values = _interpolate(table, start, four, along)
        if len(frames) == 2:
            values = _between(values, _interpolate(table, start, four + (cells + 1) * ACROSS, along), inside)
        _store_block(features, first * WIDTH, values)


@inlined
def _link_at(table: np.ndarray, start: Any, at: int, coefficients: np.ndarray) -> Any:
    """Return the fitted link at one row of the table. The `coefficients` are padded with zeros."""
    even = spread(0.0)
    odd = spread(0.0)
    for first in range(0, len(coefficients), ACROSS):
        values = load_across(table, start, at + first // ACROSS * table.shape[1])
        even += values[0] * load(coefficients, first * WIDTH) + values[2] * load(
            coefficients, (first + 2) * WIDTH
        )
        odd += values[1] * load(coefficients, (first + 1) * WIDTH) + values[3] * load(
            coefficients, (first + 3) * WIDTH
        )
    return even + odd


@inlined
def _add_force(
    table: np.ndarray,
    cells: int,
    frames: np.ndarray,
    x: np.ndarray,
    y: float,
    coefficients: np.ndarray,
    force: np.ndarray,
) -> None:
    """Add one example's residual times the link's rise over a cell, along each column, times x."""
    start, inside, along = _locate(frames, x, cells)
    link = _link_at(table, start, 0, coefficients)
    last_rise = _link_at(table, start, ACROSS, coefficients) - link
    link += along * last_rise
    first_rise = last_rise
    if len(frames) == 2:
        far = _link_at(table, start, (cells + 1) * ACROSS, coefficients)
        far_rise = _link_at(table, start, (cells + 2) * ACROSS, coefficients) - far
        first_rise = far + along * far_rise - link
        last_rise += inside * (far_rise - last_rise)
        link += inside * first_rise
    for index in range(len(frames)):
        pull = (y - link) * (last_rise if index else first_rise)
        for axis in range(len(x)):
            at = (index * len(x) + axis) * WIDTH
            store(force, at, load(force, at) + x[axis] * pull)


@inlined
def _at(row: int, column: int) -> int:
    """Return where an entry of a lower triangle is. Its rows are packed in pairs, column by column."""
    pair = row >> 1
    return (2 * (pair * (pair + 1) + column) + (row & 1)) * WIDTH


@inlined
def _load_block(triangle: np.ndarray, at: int) -> Any:
    """Return two rows by two columns: the upper left, lower left, upper right and lower right."""
    return (
        load(triangle, at),
        load(triangle, at + WIDTH),
        load(triangle, at + 2 * WIDTH),
        load(triangle, at + 3 * WIDTH),
    )


@inlined
def _store_block(array: np.ndarray, at: int, block: Any) -> None:
    store(array, at, block[0])
    store(array, at + WIDTH, block[1])
    store(array, at + 2 * WIDTH, block[2])
    store(array, at + 3 * WIDTH, block[3])


@inlined
def _add_outer(block: Any, rows: np.ndarray, down: int, columns: np.ndarray, across: int) -> Any:
    """Add the products of two values with two others, so that each load feeds two multiplications."""
    top = load(rows, down)
    bottom = load(rows, down + WIDTH)
    left = load(columns, across)
    right = load(columns, across + WIDTH)
    return block[0] + top * left, block[1] + bottom * left, block[2] + top * right, block[3] + bottom * right


@inlined
def _add_products(features: np.ndarray, points: int, gram: np.ndarray) -> None:
    size = len(gram)
    for row in range(0, size, 2):
        for column in range(0, row + 1, 2):
            block = _load_block(gram, _at(row, column))
            for start in range(0, points * size, size):
                block = _add_outer(block, features, (start + row) * WIDTH, features, (start + column) * WIDTH)
            _store_block(gram, _at(row, column), block)


@inlined
def _eliminate(
    gram: np.ndarray, prior: np.ndarray, precision: float, lower: np.ndarray, scaled: np.ndarray
) -> Any:
    """Factorise as LDLᵀ, two columns at a time, and return the log evidence.

    `lower` is given L D, with 1 / D as its diagonal. `scaled` is room for two rows of -L.
    """
    size = len(gram)
    product = spread(1.0)
    log_det = spread(0.0)
    pivot = spread(0.0)
    ratio = spread(0.0)
    for j in range(0, size, 2):
        for k in range(j):
            inverse = -load(lower, _at(k, k))
            store(scaled, 2 * k * WIDTH, load(lower, _at(j, k)) * inverse)
            store(scaled, (2 * k + 1) * WIDTH, load(lower, _at(j + 1, k)) * inverse)
        for i in range(j, size, 2):
            block = _load_block(gram, _at(i, j))
            block = (
                precision * block[0] + prior[i, j],
                precision * block[1] + prior[i + 1, j],
                precision * block[2] + prior[i, j + 1],
                precision * block[3] + prior[i + 1, j + 1],
            )
            for k in range(j):
                block = _add_outer(block, lower, _at(i, k), scaled, 2 * k * WIDTH)
            if i > j:
                block = block[0], block[1], block[2] - block[0] * ratio, block[3] - block[1] * ratio
            else:
                first = at_least(block[0], _LEAST_PIVOT)
                inverse = 1.0 / first
                ratio = block[1] * inverse
                pivot = block[3] - block[1] * ratio
                product *= first
                if j < size - 2:  # the last is the Schur complement
                    pivot = at_least(pivot, _LEAST_PIVOT)
                    product *= pivot
                block = inverse, block[1], block[2], 1.0 / pivot
            _store_block(lower, _at(i, j), block)
        if j % 8 == 6:  # before the product can overflow
            product, log_det = spread(1.0), log_det + log(product)
    return -0.5 * (log_det + log(product) + pivot)


@inlined
def _blend_fit(lower: np.ndarray, share: Any, fit: np.ndarray, coefficients: np.ndarray) -> None:
    """Solve for one component's `fit`, and move `coefficients` this `share` of the way to it."""
    size = len(lower)
    for j in range(size - 2, -1, -1):
        rest = load(lower, _at(size - 1, j))
        for i in range(size - 2, j, -1):
            rest -= load(lower, _at(i, j)) * load(fit, i * WIDTH)
        fitted = rest * load(lower, _at(j, j))
        store(fit, j * WIDTH, fitted)
        before = load(coefficients, j * WIDTH)
        store(coefficients, j * WIDTH, before + share * (fitted - before))


@inlined
def _fill_gram(
    table: np.ndarray,
    cells: int,
    frames: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    features: np.ndarray,
    gram: np.ndarray,
) -> None:
    """The last of the `features` is room for `_look_up` to run over."""
    size = len(gram)
    for at in range(0, _at(size, 0), WIDTH):
        store(gram, at, spread(0.0))
    for start in range(0, len(y), len(features) - 1):
        points = min(len(features) - 1, len(y) - start)
        for point in range(points):
            _look_up(table, cells, frames, x[start + point], features[point])
            store(features, ((point + 1) * size - 1) * WIDTH, spread(y[start + point]))
        _add_products(features, points, gram)


@kernel
def _evidence(
    frames: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    table: np.ndarray,
    cells: int,
    priors: np.ndarray,
    precisions: np.ndarray,
    constants: np.ndarray,
    out: np.ndarray,
    forces: np.ndarray,
) -> None:
    prompts, index_dim, dim, count = frames.shape
    entries = index_dim * dim
    size = priors.shape[1]
    own = aligned_empty((index_dim, dim, WIDTH))
    force = aligned_empty((index_dim, dim, WIDTH))
    features = aligned_empty((1 + max(8, _FEATURE_VECTORS // size), size, WIDTH))
    gram = aligned_empty((size, size, WIDTH))
    lower = aligned_empty((size, size, WIDTH))
    scratch = aligned_empty((2, size, WIDTH))
    coefficients = aligned_empty((1, (size + 2) // ACROSS * ACROSS, WIDTH))[0]
    for prompt in range(prompts):
        for first in range(0, count, WIDTH):
            for entry in range(entries):
                store(own, entry * WIDTH, load(frames, (prompt * entries + entry) * count + first))
            _fill_gram(table, cells, own, x[prompt], y[prompt], features, gram)

            coefficients.fill(0.0)
            precision = spread(0.0)
            total = spread(0.0)  # of the evidences so far, over the greatest
            greatest = spread(-np.inf)
            for component in range(len(priors)):
                value = _eliminate(gram, priors[component], precisions[component], lower, scratch)
                value += constants[component]
                store(out, (prompt * len(priors) + component) * count + first, value)
                if len(forces):
                    ratio = exp(-abs(value - greatest))
                    total = where(value > greatest, total * ratio + 1.0, total + ratio)
                    share = where(value > greatest, 1.0, ratio) / total
                    greatest = at_least(value, greatest)
                    precision += share * (precisions[component] - precision)
                    _blend_fit(lower, share, scratch, coefficients)
            if not len(forces):
                continue

            force.fill(0.0)
            for point in range(y.shape[1]):
                _add_force(table, cells, own, x[prompt, point], y[prompt, point], coefficients, force)
            for entry in range(entries):
                scaled = load(force, entry * WIDTH) * precision * (0.5 * cells)
                store(forces, (prompt * entries + entry) * count + first, scaled)
