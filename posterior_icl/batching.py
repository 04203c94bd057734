"""Splitting work into batches that fit in memory, so that the mathematics elsewhere need not.

A *budget* is the number of float64 values that the arrays of one batch should hold.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import array_namespace

CPU_BUDGET = 2**21  # 16 MB, which a processor's last cache holds, and enough work to hide Python's overhead
MAX_PROMPT_VALUES = 2**24  # that the queries of a single prompt may add to a batch
CALL_BUDGET = 2**17  # values asked of a user's function at once; it may need many times as much

# Smaller batches than these would turn products of matrices into products of vectors.
FEWEST_POINTS = 64
_FEWEST_EXAMPLES = 512
_POINTS_A_CALL = 256


def slices(count: int, largest: int) -> list[slice]:
    """Split `range(count)` into near-equal runs of at most `largest` (and at least one) items."""
    parts = -(-count // max(largest, 1))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def tapering_slices(count: int, largest: int, workers: int, fewest: int) -> list[slice]:
    """Split like `slices`, into runs that are ever shorter so that the workers finish together.

    Each round gives every worker an equal run, and takes half of what is left. The runs stay above `fewest`
    items, unless that would leave a worker with none.
    """
    if workers == 1:
        return slices(count, largest)
    parts: list[slice] = []
    start = 0
    while start < count:
        share = -(-(count - start) // workers)
        size = max(1, min(largest, share if share <= 2 * max(fewest, 1) else share // 2))
        stop = min(start + workers * size, count)
        edges = sorted({start + (stop - start) * worker // workers for worker in range(workers + 1)})
        parts += [slice(*ends) for ends in pairwise(edges)]
        start = stop
    return parts


def map_points(
    function: Callable[[Any], Sequence[Any]], points: Any, values_each: int, budget: int
) -> Sequence[Any]:
    """Apply `function` to the points [B, P, d], some at a time, and join each of its results [..., P].

    `values_each` is how many values the function holds for one point of one prompt.
    """
    prompts, count = points.shape[:2]
    parts = slices(count, max(FEWEST_POINTS, budget // max(prompts * values_each, 1)))
    if len(parts) <= 1:
        return function(points)
    results = [function(points[:, part]) for part in parts]
    xp = array_namespace(results[0][0])
    return [xp.concat(pieces, axis=-1) for pieces in zip(*results, strict=True)]


def sum_examples(
    function: Callable[[Any, Any], Sequence[Any]], x: Any, y: Any, values_each: int, budget: int
) -> Sequence[Any]:
    """Apply `function` to the examples x [B, n, d] and y [B, n, ...], some at a time, and add its results.

    `values_each` is how many values the function holds for one example of one prompt.
    """
    prompts, count = x.shape[:2]
    largest = max(_FEWEST_EXAMPLES, budget // max(prompts * values_each, 1))
    first, *rest = slices(count, largest) or [slice(0)]
    totals = function(x[:, first], y[:, first])
    for part in rest:
        terms = function(x[:, part], y[:, part])
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
    return totals


def sum_blocks(function: Callable[[slice, slice], np.ndarray], draws: int, points: int) -> np.ndarray:
    """Return a sum over the points for each draw, [draws], from `function` on blocks within `CALL_BUDGET`."""
    totals = np.zeros(draws)
    for part in slices(points, _POINTS_A_CALL):
        for rows in slices(draws, CALL_BUDGET // (part.stop - part.start)):
            totals[rows] += function(rows, part)
    return totals
