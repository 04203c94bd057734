"""Random numbers and keys."""

import numpy as np

from ..compiling import kernel
from ..counter import UNIT, derive, grid_point
from ..elementwise import normal_quantile
from ..lanes import WIDTH, load_first, store_first


def uniforms(keys: np.ndarray, count: int) -> np.ndarray:
    """The first `count` uniforms of each key: [*keys.shape, count]."""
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
    """The normal quantiles of `uniforms`."""
    values = uniforms(keys, count)
    _to_normals(values.reshape(-1))
    return values


@kernel
def _to_normals(values: np.ndarray) -> None:
    for first in range(0, len(values), WIDTH):
        left = len(values) - first
        store_first(values, first, normal_quantile(load_first(values, first, left)), left)


def prompt_keys(x: np.ndarray, y: np.ndarray, key: int) -> np.ndarray:
    """A key for each prompt, [B], unchanged by the order of its examples and by rounding to float32."""
    out = np.empty(len(x), dtype=np.int64)
    _prompt_keys(x, y, key, out)
    return out


def example_order(x: np.ndarray, y: np.ndarray, key: int) -> np.ndarray:
    """Shuffles a prompt by its values, so that its start is a fair sample in whatever order it came."""
    return prompt_keys(x[:, None], y[:, None], key).argsort()


@kernel
def _prompt_keys(x: np.ndarray, y: np.ndarray, key: int, out: np.ndarray) -> None:
    for prompt in range(len(x)):
        combined = 0
        for example in range(x.shape[1]):
            # Adding zero turns -0.0 into 0.0.
            bits = derive(key, np.int64(np.float32(y[prompt, example] + 0.0).view(np.int32)))
            for axis in range(x.shape[2]):
                bits = derive(bits, np.int64(np.float32(x[prompt, example, axis] + 0.0).view(np.int32)))
            combined += bits
        out[prompt] = derive(key, combined)
