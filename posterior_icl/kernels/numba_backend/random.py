"""Keys, random numbers, and picking particles at random positions."""

import numpy as np

from .. import counter
from ..compiling import kernel
from ..counter import UNIT, grid_point
from ..elementwise import normal_quantile
from ..lanes import WIDTH, load_first, store_first


def derive(keys: np.ndarray, positions: int | np.ndarray) -> np.ndarray:
    """Return further keys, whose random numbers are independent of those of `keys`.

    Args:
        keys: An array [B] or [1] of int64.
        positions: A whole number, or an array [B] of them. Each gives other keys.

    Returns:
        An array [B] of int64.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import derive, normals
        >>> keys = np.arange(10_000)
        >>> slope, offset = normals(derive(keys, 1), 1), normals(derive(keys, 2), 1)
        >>> bool(abs(np.mean(slope * offset)) < 0.04)
        True
    """
    offsets = np.array(positions, dtype=np.int64, ndmin=1)
    out = np.empty(len(offsets) if len(keys) == 1 else len(keys), dtype=np.int64)
    _derive(np.ascontiguousarray(keys), offsets, out)
    return out


@kernel
def _derive(keys: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = counter.derive(keys[min(row, len(keys) - 1)], positions[min(row, len(positions) - 1)])


def uniforms(keys: np.ndarray, count: int) -> np.ndarray:
    """Return random numbers that are uniform on (0, 1), and depend on their key alone.

    Args:
        keys: An array of int64.
        count: How many numbers to draw for each key. A larger count continues the same numbers.

    Returns:
        An array [*keys.shape, count].

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import uniforms
        >>> first, other, again = uniforms(np.array([7, 8, 7]), 5)
        >>> bool((first == again).all()), bool((first == other).any())
        (True, False)
    """
    out = np.empty((keys.size, count))
    _uniforms(keys.flatten(), out)
    return out.reshape(*keys.shape, count)


@kernel
def _uniforms(keys: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(keys)):
        key = keys[row]
        for position in range(out.shape[1]):
            out[row, position] = (grid_point(key, position) + 0.5) * UNIT


def normals(keys: np.ndarray, count: int) -> np.ndarray:
    """Return standard normal numbers that depend on their key alone.

    They are the normal quantiles of that key's `uniforms`. For independent numbers, give each call its own
    keys from `derive`.

    Args:
        keys: An array of int64.
        count: How many numbers to draw for each key.

    Returns:
        An array [*keys.shape, count].

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import normals
        >>> float(normals(np.arange(100), 100).std().round(1))
        1.0
    """
    values = uniforms(keys, count)
    _to_normals(values.reshape(-1))
    return values


@kernel
def _to_normals(values: np.ndarray) -> None:
    for first in range(0, len(values), WIDTH):
        left = len(values) - first
        store_first(values, first, normal_quantile(load_first(values, first, left)), left)


def take(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the particles of `values` [B, ..., N] at `positions` [B, M], as [B, ..., M]."""
    rows = np.ascontiguousarray(values).reshape(len(values), -1, values.shape[-1])
    out = np.empty((*rows.shape[:2], positions.shape[1]))
    _take(rows, np.ascontiguousarray(positions), out)
    return out.reshape(*values.shape[:-1], -1)


@kernel
def _take(values: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    for problem in range(len(values)):
        for row in range(values.shape[1]):
            for place in range(positions.shape[1]):
                out[problem, row, place] = values[problem, row, np.uint64(positions[problem, place])]


def prompt_keys(x: np.ndarray, y: np.ndarray, key: int) -> np.ndarray:
    """Return a key for each prompt, which ignores the order of its examples and rounding to float32."""
    out = np.empty(len(x), dtype=np.int64)
    _prompt_keys(x, y, key, out)
    return out


def example_order(x: np.ndarray, y: np.ndarray, key: int) -> np.ndarray:
    """Shuffle a prompt by its values, so that its start is a fair sample in whatever order it came."""
    return prompt_keys(x[:, None], y[:, None], key).argsort()


@kernel
def _prompt_keys(x: np.ndarray, y: np.ndarray, key: int, out: np.ndarray) -> None:
    for prompt in range(len(x)):
        combined = 0
        for example in range(x.shape[1]):
            # Adding zero turns -0.0 into 0.0.
            bits = counter.derive(key, np.int64(np.float32(y[prompt, example] + 0.0).view(np.int32)))
            for axis in range(x.shape[2]):
                bits = counter.derive(
                    bits, np.int64(np.float32(x[prompt, example, axis] + 0.0).view(np.int32))
                )
            combined += bits
        out[prompt] = counter.derive(key, combined)
