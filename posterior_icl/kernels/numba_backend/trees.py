"""The sums over the cells of decision trees.

A subset of coordinates is a row of `subsets` [S, K], filled up with -1, and its cells are those from
`starts[s]` to `starts[s + 1]`. `sides` [B or 1, d, N] holds a byte for each coordinate of each point.
These loops need little memory, so they ignore the `budget` that their namesakes in torch keep to.
"""

import math

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import exp
from ..lanes import WIDTH, aligned_empty, load, spread, store, total

_UNLIKELY = 1e-60  # nodes of less probability add less to a variance than the rounding of its mean does


def pool_cells(
    points: np.ndarray,
    sources: np.ndarray,
    sides: np.ndarray,
    subsets: np.ndarray,
    starts: np.ndarray,
    cells: int,
    budget: int,
) -> np.ndarray:
    """Return the count, mean and sum of squared deviations in each cell, [3, B, cells].

    `points` [3, B, G, N] has the same three for each point, and subset s pools row `sources[s]` of the G.
    Deviations are taken from a member of the cell, so they do not cancel, and equal values give exactly 0.
    """
    out = np.zeros((3, points.shape[1], cells))
    scratch = np.empty(sides.shape[2], dtype=np.uint16), np.empty((2 ** subsets.shape[1] + 1, 4))
    _pool_cells(np.ascontiguousarray(points), sources, sides, subsets, starts, *scratch, out)
    return out


def pass_up(below: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Return the log evidence [B, C] of nodes with children `halves` [C, d, 2], from that `below` them."""
    out = np.empty((len(below), len(halves)))
    _pass_up(below, halves, _room_for_splits(halves), out)
    return out


def pass_down(probabilities: np.ndarray, below: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Return the probability that each cell of the next level is a node, from those [B, C] of this one."""
    out = np.zeros(below.shape)
    _pass_down(probabilities, below, halves, _room_for_splits(halves), out)
    return out


def moments(
    probabilities: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    sides: np.ndarray,
    subsets: np.ndarray,
    starts: np.ndarray,
    budget: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance [B, P] at each point, over the cells [B, cells] that may be its leaf."""
    prompts, _, points = sides.shape
    mean, variance = np.zeros((2, prompts, points))
    scratch = np.empty(points, dtype=np.uint16), np.empty(len(subsets), dtype=np.intp)
    _moments(probabilities, means, variances, sides, subsets, starts, *scratch, mean, variance)
    return mean, variance


def _room_for_splits(halves: np.ndarray) -> np.ndarray:
    return aligned_empty((WIDTH * math.ceil(halves.shape[1] / WIDTH),))


@inlined
def _locate(sides: np.ndarray, subset: np.ndarray, places: np.ndarray) -> None:
    """Set the place of each point's cell among those of the subset."""
    for point in range(len(places)):
        places[point] = 0
    for bit in range(len(subset)):
        if subset[bit] >= 0:
            own = sides[subset[bit]]
            value = np.uint16(1 << bit)
            for point in range(len(places)):
                places[point] += own[point] * value


@kernel
def _pool_cells(
    points: np.ndarray,
    sources: np.ndarray,
    sides: np.ndarray,
    subsets: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for prompt in range(points.shape[1]):
        own_sides = sides[min(prompt, len(sides) - 1)]
        for subset in range(len(subsets)):
            _locate(own_sides, subsets[subset], places)
            size = starts[subset + 1] - starts[subset]
            _sum_by_cell(points, prompt, sources[subset], places, size, sums)
            for place in range(size):
                member, count = sums[place, 0], sums[place, 1]
                offsets, squares = sums[place, 2], sums[place, 3]
                shift = offsets / max(count, 1.0)
                cell = np.uint64(starts[subset] + place)
                out[0, prompt, cell] = count
                out[1, prompt, cell] = member + shift
                out[2, prompt, cell] = squares - offsets * shift


@inlined
def _sum_by_cell(
    points: np.ndarray, prompt: int, source: int, places: np.ndarray, size: int, sums: np.ndarray
) -> None:
    """Set `sums` to a member of each cell, its count, and the sums of offsets and of their squares."""
    counts, means, squares = points[0, prompt, source], points[1, prompt, source], points[2, prompt, source]
    for place in range(size):
        for column in range(4):
            sums[place, column] = 0.0
    for point in range(len(places)):
        # A point that stands for no examples is no member. It goes to a spare row, which saves a branch.
        sums[np.uint64(places[point] if counts[point] > 0 else size), 0] = means[point]
    for point in range(len(places)):
        place = places[point]
        offset = means[point] - sums[place, 0]
        weighted = counts[point] * offset
        sums[place, 1] += counts[point]
        sums[place, 2] += weighted
        sums[place, 3] += weighted * offset + squares[point]


@inlined
def _weigh_splits(below: np.ndarray, halves: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Set the evidence of each split of one node, over the best. Return the log of the best, and the sum."""
    best = -np.inf
    for split in range(len(halves)):
        weights[split] = below[np.uint32(halves[split, 0])] + below[np.uint32(halves[split, 1])]
        best = max(best, weights[split])
    for split in range(len(halves), len(weights)):
        weights[split] = -np.inf
    sums = spread(0.0)
    for start in range(0, len(weights), WIDTH):
        some = exp(load(weights, start) - best)
        store(weights, start, some)
        sums += some
    return best, total(sums)


@kernel
def _pass_up(below: np.ndarray, halves: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for prompt in range(len(below)):
        for cell in range(len(halves)):
            best, weight = _weigh_splits(below[prompt], halves[cell], weights)
            out[prompt, cell] = best + math.log(weight / halves.shape[1])


@kernel
def _pass_down(
    probabilities: np.ndarray, below: np.ndarray, halves: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for prompt in range(len(below)):
        for cell in range(len(halves)):
            if probabilities[prompt, cell] < _UNLIKELY:
                continue
            share = probabilities[prompt, cell] / _weigh_splits(below[prompt], halves[cell], weights)[1]
            for split in range(halves.shape[1]):
                for side in range(2):
                    out[prompt, np.uint32(halves[cell, split, side])] += share * weights[split]


@kernel
def _moments(
    probabilities: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    sides: np.ndarray,
    subsets: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    likely: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
) -> None:
    for prompt in range(len(sides)):
        count = 0
        for subset in range(len(subsets)):
            mass = 0.0
            for position in range(starts[subset], starts[subset + 1]):
                mass += probabilities[prompt, np.uint64(position)]
            likely[count] = subset
            count += mass >= _UNLIKELY
        # The variance has a pass of its own, since the mean of the squares would cancel at a low noise.
        for is_second_pass in (False, True):
            for subset in likely[:count]:
                _locate(sides[prompt], subsets[subset], places)
                for point in range(len(places)):
                    cell = np.uint64(starts[subset] + places[point])
                    if is_second_pass:
                        square = (means[prompt, cell] - mean[prompt, point]) ** 2 + variances[prompt, cell]
                        variance[prompt, point] += probabilities[prompt, cell] * square
                    else:
                        mean[prompt, point] += probabilities[prompt, cell] * means[prompt, cell]
