"""The evidence of small Gaussian regressions on projected inputs, sixteen directions at a time."""

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import at_least, log
from ..lanes import WIDTH, aligned_empty, load, spread, store
from .taps import cell_of

_FEATURE_VECTORS = 192  # held at once, to stay in the first-level cache


def direction_evidence(
    frames: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    table: np.ndarray,
    priors: np.ndarray,
    precisions: np.ndarray,
) -> np.ndarray:
    """Return the log evidence [B, C, N], up to a constant, of each component at frames [B, p, d, N].

    F holds the first m features of `table` [cells + 1] * p + [features], interpolated at (Uᵀx + 1)/2.
    With A = precision [F y]ᵀ[F y] + prior, for `priors` [C, m + 1, m + 1], the result is -½ log det of
    A's leading block, less half its Schur complement. m is odd and N a multiple of 16.
    """
    out = np.empty((len(y), len(priors), frames.shape[3]))
    rows = table.reshape(-1, table.shape[-1])
    _evidence(np.ascontiguousarray(frames), x, y, rows, len(table) - 1, priors, precisions, out)
    return out


@inlined
def _look_up(table: np.ndarray, cells: int, index_dim: int, t: np.ndarray, features: np.ndarray) -> None:
    for lane in range(WIDTH):
        cell = cell_of(t[0, lane], cells)
        inside = t[0, lane] * cells - cell
        if index_dim == 1:
            low = table[np.uint64(cell)]
            high = table[np.uint64(cell + 1)]
            for index in range(len(features) - 1):
                features[index, lane] = low[index] + inside * (high[index] - low[index])
            continue
        across = cell_of(t[1, lane], cells)
        along = t[1, lane] * cells - across
        corner = cell * (cells + 1) + across
        near = table[corner]
        beside = table[corner + 1]
        far = table[corner + cells + 1]
        opposite = table[corner + cells + 2]
        for index in range(len(features) - 1):
            below = near[index] + along * (beside[index] - near[index])
            above = far[index] + along * (opposite[index] - far[index])
            features[index, lane] = below + inside * (above - below)


@inlined
def _add_products(features: np.ndarray, points: int, gram: np.ndarray) -> None:
    """Two rows by two columns at a time, so that each load feeds two multiplications."""
    size = len(gram)
    for row in range(0, size, 2):
        for column in range(0, row + 1, 2):
            upper = (row * size + column) * WIDTH
            lower = ((row + 1) * size + column) * WIDTH
            upper_left = load(gram, upper)
            upper_right = load(gram, upper + WIDTH)
            lower_left = load(gram, lower)
            lower_right = load(gram, lower + WIDTH)
            for point in range(points):
                down = (point * size + row) * WIDTH
                across = (point * size + column) * WIDTH
                top = load(features, down)
                bottom = load(features, down + WIDTH)
                left = load(features, across)
                right = load(features, across + WIDTH)
                upper_left += top * left
                upper_right += top * right
                lower_left += bottom * left
                lower_right += bottom * right
            store(gram, upper, upper_left)
            store(gram, upper + WIDTH, upper_right)
            store(gram, lower, lower_left)
            store(gram, lower + WIDTH, lower_right)


@inlined
def _eliminate(
    gram: np.ndarray,
    prior: np.ndarray,
    precision: float,
    lower: np.ndarray,
    column: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    """Factorise as LDLᵀ, by columns. `lower` holds L D, with 1 / D on its diagonal."""
    size = len(gram)
    product = spread(1.0)
    log_det = spread(0.0)
    pivot = spread(0.0)
    for j in range(size):
        pivot = precision * load(gram, (j * size + j) * WIDTH) + prior[j, j]
        for k in range(j):
            entry = load(lower, (j * size + k) * WIDTH)
            scaled = entry * load(lower, (k * size + k) * WIDTH)
            store(column, k * WIDTH, scaled)
            pivot -= entry * scaled
        if j == size - 1:
            break
        pivot = at_least(pivot, 1e-30)
        store(lower, (j * size + j) * WIDTH, 1.0 / pivot)
        product *= pivot
        if j % 8 == 7:
            product, log_det = spread(1.0), log_det + log(product)
        for i in range(j + 1, size, 2):
            other = min(i + 1, size - 1)
            first = precision * load(gram, (i * size + j) * WIDTH) + prior[i, j]
            second = precision * load(gram, (other * size + j) * WIDTH) + prior[other, j]
            for k in range(j):
                scaled = load(column, k * WIDTH)
                first -= scaled * load(lower, (i * size + k) * WIDTH)
                second -= scaled * load(lower, (other * size + k) * WIDTH)
            store(lower, (i * size + j) * WIDTH, first)
            store(lower, (other * size + j) * WIDTH, second)
    store(out, at, -0.5 * (log_det + log(product) + pivot))


@kernel
def _evidence(
    frames: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    table: np.ndarray,
    cells: int,
    priors: np.ndarray,
    precisions: np.ndarray,
    out: np.ndarray,
) -> None:
    prompts, index_dim, dim, count = frames.shape
    n = y.shape[1]
    size = priors.shape[1]
    t = np.empty((2, WIDTH))
    features = aligned_empty((max(8, _FEATURE_VECTORS // size), size, WIDTH))
    gram = aligned_empty((size, size, WIDTH))
    lower = aligned_empty((size, size, WIDTH))
    column = aligned_empty((1, size, WIDTH))
    for prompt in range(prompts):
        for first in range(0, count, WIDTH):
            for row in range(size):
                for entry in range(min(row + 2, size)):
                    store(gram, (row * size + entry) * WIDTH, spread(0.0))
            for start in range(0, n, len(features)):
                points = min(len(features), n - start)
                for point in range(points):
                    for index in range(index_dim):
                        projection = spread(1.0)
                        origin = (prompt * index_dim + index) * dim * count + first
                        for axis in range(dim):
                            projection += x[prompt, start + point, axis] * load(frames, origin + axis * count)
                        store(t, index * WIDTH, 0.5 * projection)
                    _look_up(table, cells, index_dim, t, features[point])
                    store(features, ((point + 1) * size - 1) * WIDTH, spread(y[prompt, start + point]))
                _add_products(features, points, gram)
            for component in range(len(priors)):
                at = (prompt * len(priors) + component) * count + first
                _eliminate(gram, priors[component], precisions[component], lower, column, out, at)
