"""The kernels for two-layer ReLU networks, with the shapes that `kernels/networks.py` describes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...batching import slices
from ...threads import map_threads, thread_count
from ..networks import KINK_WIDTH, NetworkModel, stride_of
from .network_collapse import collapse_runs, collapse_scratch
from .network_moves import move_runs, move_scratch
from .packed_algebra import whole_tiles

_SMALL_WORK = 1e8  # multiplications: about a millisecond, which starting threads would not shorten


def collapse(weights: np.ndarray, old: NetworkModel, new: NetworkModel, normals: np.ndarray) -> np.ndarray:
    """Integrate out the output weights, and return the log of the new likelihood over the old, [B, R, N].

    The output weights are then drawn afresh, in place, from their posterior under the `new` model. That takes
    hidden + n of the `normals`. A prompt whose gain does not change may be skipped.
    """
    _, runs, hidden, _, size = weights.shape
    n, dim = new.x.shape[1:]
    stride = stride_of(normals, hidden + n, size)
    log_ratios = np.zeros((len(weights), runs, size))

    def collapse_some(prompt: int, part: slice) -> None:
        dtype = np.float32 if old.allows_float32[prompt] and new.allows_float32[prompt] else np.float64
        covariances = _padded(np.stack([old.covariance[prompt], new.covariance[prompt]]), dtype, kept=1)
        added = np.arange(n, whole_tiles(n))
        covariances[:, added, added] = 1
        model = (_padded(each[prompt], dtype) for each in (new.x, new.y, new.root))
        gains = np.array([old.gain[prompt], new.gain[prompt]])
        at = prompt, part
        scratch = collapse_scratch(n, dim, hidden, dtype)
        collapse_runs(weights[at], *model, covariances, gains, normals[at], stride, scratch, log_ratios[at])

    work = runs * size * n * (hidden * (dim + n / 2) + n**2 / 3)
    _share_out(collapse_some, np.flatnonzero(old.gain != new.gain), runs, work)
    return log_ratios


def move(
    weights: np.ndarray,
    model: NetworkModel,
    step_sizes: np.ndarray,
    steps: np.ndarray,
    normals: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Make one move of Hamiltonian Monte Carlo in place, and return the logs of its Metropolis ratios.

    Those, the `step_sizes` and the `thresholds` that a log ratio must pass are [B, R, N]. The numbers of
    `steps` [B] are on the host, and a prompt with none stays put. The `normals` are the momenta.
    """
    _, runs, hidden, _, size = weights.shape
    n, dim = model.x.shape[1:]
    stride = stride_of(normals, hidden * (dim + 1), size)
    log_ratios = np.zeros(step_sizes.shape)

    def move_some(prompt: int, part: slice) -> None:
        dtype = np.float32 if model.allows_float32[prompt] else np.float64
        x, y, precision = (
            _padded(each, dtype)
            for each in (model.gain[prompt] * model.x[prompt], model.y[prompt], model.precision[prompt])
        )
        at = prompt, part
        ramps = 1 / (2 * KINK_WIDTH * np.linalg.norm(x, axis=1) + 1e-20)
        settings = step_sizes[at], steps[prompt], normals[at], stride, thresholds[at]
        scratch = move_scratch(n, dim, hidden, dtype)
        move_runs(weights[at], (x, x.T.copy(), y, precision, ramps), *settings, scratch, log_ratios[at])

    work = runs * size * steps.max() * n * (2 * hidden * dim + n)
    _share_out(move_some, np.flatnonzero(steps), runs, work)
    return log_ratios


def _padded(values: np.ndarray, dtype: Any, kept: int = 0) -> np.ndarray:
    """Return a copy in which zeros fill each axis, past the `kept` first ones, up to whole tiles."""
    out = np.zeros((*values.shape[:kept], *map(whole_tiles, values.shape[kept:])), dtype)
    out[tuple(map(slice, values.shape))] = values
    return out


def _share_out(function: Callable[[int, slice], None], prompts: np.ndarray, runs: int, work: float) -> None:
    """Call the function on each prompt and some of its runs, on all the threads if the work is worth it."""
    workers = thread_count() if work > _SMALL_WORK else 1
    for prompt in prompts.tolist():
        if workers == 1:
            function(prompt, slice(0, runs))
        else:
            map_threads(partial(function, prompt), slices(runs, -(-runs // workers)))
