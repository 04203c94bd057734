"""Drawing prompts from a prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..batching import CALL_BUDGET, slices
from ..errors import LimitError
from ..likelihoods import GaussianNoise, Likelihood
from ..prompts import as_finite
from ..streams import Seed, generator, keys
from ..threads import map_threads

MAX_VALUES = 2**31  # float64 values that one call may return

# Each run of prompts with this many responses has its own stream of noise, so a seed's tasks depend on it.
_NOISE_STREAM_VALUES = 2**17


@dataclass(frozen=True)
class Tasks:
    """B prompts, each with n examples and q queries in d dimensions, as `Prior.sample` returns them.

    Args:
        x: The inputs of the examples, [B, n, d].
        y: Their responses, [B, n].
        x_query: The queries, [B, q, d].
        truth: The regression function g at the queries, without noise, [B, q].
        component: The position in `prior.components` of the prior that drew each task, [B].
        y_query: Responses at the queries, [B, q].

    Example:
        >>> from posterior_icl import Linear
        >>> tasks = Linear(dim=3).sample(8, n=5, queries=2)
        >>> tasks.x.shape, tasks.truth.shape
        ((8, 5, 3), (8, 2))
    """

    x: np.ndarray
    y: np.ndarray
    x_query: np.ndarray
    truth: np.ndarray
    component: np.ndarray
    y_query: np.ndarray


def draw_tasks(
    prior: Any, components: Sequence[Any], sizes: tuple[int, int, int], seed: Seed, stream: str
) -> Tasks:
    """Draw prompts from the truncated `components` of a prior. The `sizes` are B, n and q."""
    count, n, queries = sizes
    rng = generator(seed, stream)
    component, function_keys = _pick_tasks(rng, prior.weights, count)
    noise_keys = keys(rng, count)
    x = prior.draw_inputs(rng, count * n).reshape(count, n, prior.dim)
    x_query = prior.draw_inputs(rng, count * queries).reshape(count, queries, prior.dim)
    y = np.empty((count, n))
    truth = np.empty((count, queries))
    y_query = np.empty((count, queries))

    def evaluate(job: tuple[Any, np.ndarray]) -> None:
        source, rows = job
        y[rows], truth[rows] = source.values(function_keys[rows], x[rows], x_query[rows])

    jobs = []
    total = 0
    for index, each in enumerate(components):
        rows = np.flatnonzero(component == index)
        values = each.function_size + n + queries
        jobs += [(each, rows[part]) for part in slices(len(rows), CALL_BUDGET // values)]
        total += len(rows) * values
    map_threads(evaluate, jobs, small=total < CALL_BUDGET)

    def respond(rows: slice) -> None:
        rng = generator(int(noise_keys[rows.start]) % 2**63, stream)
        own_keys = (function_keys[rows][component[rows] == index] for index in range(len(components)))
        likelihoods = [each.task_likelihood(own) for each, own in zip(components, own_keys, strict=True)]
        add_noise = partial(_draw_responses, rng, likelihoods, component[rows])
        add_noise(y[rows], out=y[rows])
        add_noise(truth[rows], out=y_query[rows])

    map_threads(respond, slices(count, _NOISE_STREAM_VALUES // (n + 1)))
    for index, likelihood in enumerate(each.likelihood for each in components):
        if not isinstance(likelihood, GaussianNoise):
            own = component == index
            truth[own] = _checked("mean", likelihood.mean(truth[own]), truth[own].shape)
    return Tasks(x, y, x_query, truth, component, y_query)


def task_keys(prior: Any, count: int, seed: Seed) -> np.ndarray:
    """Return the key of each function behind `prior.sample(count, ..., seed=seed)`. It is for audits only."""
    return _pick_tasks(generator(seed, "tasks"), prior.weights, count)[1]


def _pick_tasks(
    rng: np.random.Generator, weights: Sequence[float], count: int
) -> tuple[np.ndarray, np.ndarray]:
    return pick_components(rng, weights, count), keys(rng, count)


def _draw_responses(
    rng: np.random.Generator,
    likelihoods: list[Likelihood],
    component: np.ndarray,
    f: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, which may be `f` itself. One draw serves all the components with Gaussian noise."""
    deviations = np.array([each.scale if isinstance(each, GaussianNoise) else 0 for each in likelihoods])
    noise = rng.standard_normal(f.shape)
    noise *= deviations[component, None]
    np.add(f, noise, out=out)
    for index, likelihood in enumerate(likelihoods):
        if not isinstance(likelihood, GaussianNoise):
            own = component == index
            out[own] = _checked("sample", likelihood.sample(rng, f[own]), f[own].shape)


def _checked(method: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = as_finite(f"likelihood.{method}", values)
    if values.shape != shape:
        raise ValueError(f"likelihood.{method} gave shape {list(values.shape)} for f {list(shape)}")
    return values


def pick_components(rng: np.random.Generator, weights: Sequence[float], count: int) -> np.ndarray:
    """Draw the component of each of `count` tasks."""
    return rng.choice(len(weights), count, p=weights)


def check_size(values: int) -> None:
    """Raise `LimitError` if one call would return too many values."""
    if values > MAX_VALUES:
        raise LimitError(
            f"this needs {values:,} values and the limit is {MAX_VALUES:,}; ask in smaller batches"
        )
