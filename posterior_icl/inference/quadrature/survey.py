"""Where a lattice has to spread, and along which axes it has to become finer."""

import math
from typing import NamedTuple

import numpy as np

from ...kernels.compiling import inlined, kernel
from ...kernels.counter import derive
from ..failures import Failure
from ..sample import IMPOSSIBLE

BITS = 20  # of a node's code, for each axis
_UNRESOLVED = -1  # stands in a prompt's `halvings` once it can go no finer
NEW, _PROMISING, _HOPELESS = range(3)


class Nodes(NamedTuple):
    """Nodes in the making, [N]."""

    rows: np.ndarray
    codes: np.ndarray  # which hold the position along each axis
    heights: np.ndarray  # the log of the prior's density times the evidence
    tilted: np.ndarray  # the same for a variance, which grows with each setting in turn: [N, k]
    serials: np.ndarray
    past: np.ndarray  # what the last coarser lattice made of each

    def only(self, chosen: np.ndarray) -> "Nodes":
        return Nodes(*(values[chosen] for values in self))


class Aims(NamedTuple):
    depth: float  # how far below the top a node's height may be, and still count
    accuracy: float
    longest_strides: np.ndarray  # [k]
    most_nodes: int  # of one prompt


def next_nodes(nodes: Nodes, strides: np.ndarray, halvings: np.ndarray, aims: Aims) -> np.ndarray:
    """Return the rows and the codes [2, N] of the nodes to evaluate next, and bring the state up to date."""
    starts = nodes.rows.searchsorted(np.arange(len(strides) + 1))
    most = int(np.diff(starts).max())
    neighbours = 2 * strides.shape[1]
    table = np.empty((2 * (neighbours + 1) * most, 2), np.int64)
    out = np.empty((2, neighbours * len(nodes.rows)), np.int64)
    count = _survey(nodes, starts, strides, halvings, aims, table, out)
    if most > aims.most_nodes or (halvings == _UNRESOLVED).any():
        raise Failure.UNRESOLVED_SETTINGS.error(": the data may lie far outside the prior; check their units")
    return out[:, :count]


@inlined
def _slot(table: np.ndarray, size: int, code: int) -> int:
    """Return the place of a code in a hash table, or the empty place for it."""
    slot = ((derive(code, 0) & (2**31 - 1)) * size) >> 31
    while table[slot, 0] != code and table[slot, 0] >= 0:
        slot = slot + 1 if slot + 1 < size else 0
    return slot


@inlined
def _aliasing(curvature: float) -> float:
    """Return the trapezoid rule's relative error for a Gaussian whose log has this second difference."""
    return 2 * math.exp(-2 * math.pi**2 / curvature) if curvature > 0.5 else 0.0


@inlined
def _hope(lower_drop: float, upper_drop: float) -> float:
    """Return how far the parabola through a node and its neighbours rises above it, if it is the highest."""
    is_crest = lower_drop > 0 and upper_drop > 0
    return (lower_drop - upper_drop) ** 2 / (8 * (lower_drop + upper_drop)) if is_crest else 0.0


@kernel
def _survey(
    nodes: Nodes,
    starts: np.ndarray,
    strides: np.ndarray,
    halvings: np.ndarray,
    aims: Aims,
    table: np.ndarray,
    out: np.ndarray,
) -> int:
    """List in `out` the missing neighbours of promising nodes. A prompt that has none may halve its steps.

    A node is promising if it has weight, or if a narrow ridge that does could hide between its neighbours.
    """
    axes = strides.shape[1]
    drops = np.empty((axes, 2))  # from a node to its neighbours, or NaN for one that is missing
    errors = np.empty(axes)
    tilted_tops = np.empty(axes)
    verdicts = np.empty_like(nodes.past)
    count = 0
    for prompt in range(len(strides)):
        first = starts[prompt]
        stop = starts[prompt + 1]
        if first == stop or not nodes.heights[first:stop].max() > IMPOSSIBLE:
            continue
        top = nodes.heights[first:stop].max()
        for axis in range(axes):
            tilted_tops[axis] = nodes.tilted[first:stop, axis].max()
        size = 2 * (2 * axes + 1) * (stop - first)
        table[:size] = -1
        for node in range(first, stop):
            slot = _slot(table, size, nodes.codes[node])
            table[slot, 0] = nodes.codes[node]
            table[slot, 1] = node

        listed = count
        while True:
            errors[:] = 0.0
            mass = 0.0
            for node in range(first, stop):
                verdicts[node] = _HOPELESS
                if nodes.past[node] == _HOPELESS or nodes.heights[node] == IMPOSSIBLE:
                    continue
                is_peak = True
                hope = 0.0
                least_tilted = np.inf  # deficit
                for axis in range(axes):
                    for side in range(2):
                        code = nodes.codes[node] + (2 * side - 1) * (strides[prompt, axis] << BITS * axis)
                        other = table[_slot(table, size, code), 1]
                        drops[axis, side] = (
                            nodes.heights[node] - nodes.heights[other] if other >= 0 else np.nan
                        )
                        is_peak &= not drops[axis, side] < 0
                    hope += _hope(drops[axis, 0], drops[axis, 1])
                    least_tilted = min(least_tilted, tilted_tops[axis] - nodes.tilted[node, axis])
                deficit = top - nodes.heights[node]
                if min(deficit - hope, least_tilted) <= aims.depth:
                    verdicts[node] = _PROMISING
                elif not is_peak and nodes.past[node] == NEW:
                    continue

                for axis in range(axes):
                    for side in range(2):
                        if np.isnan(drops[axis, side]):
                            code = nodes.codes[node] + (2 * side - 1) * (strides[prompt, axis] << BITS * axis)
                            slot = _slot(table, size, code)
                            if table[slot, 0] < 0:
                                table[slot, 0] = out[1, count] = code
                                out[0, count] = prompt
                                count += 1
                if count == listed:
                    mass += math.exp(-deficit)
                    for axis in range(axes):
                        errors[axis] += math.exp(min(hope - deficit, 0.0)) * _aliasing(drops[axis].sum())
            for axis in range(axes):
                if strides[prompt, axis] > aims.longest_strides[axis]:
                    errors[axis] = np.inf
            if count > listed or not _halve(strides[prompt], halvings[prompt:], errors, aims.accuracy * mass):
                break
            nodes.past[first:stop] = verdicts[first:stop]
    return count


@inlined
def _halve(strides: np.ndarray, halvings: np.ndarray, errors: np.ndarray, allowed: float) -> bool:
    """Halve one prompt's strides where the errors call for it, and tell whether any did."""
    is_resolved = True
    for axis in range(len(strides)):
        is_resolved &= errors[axis] <= allowed
    if is_resolved and not halvings[0]:
        return False
    halvings[0] -= is_resolved
    for axis in range(len(strides)):
        if is_resolved or errors[axis] > allowed:
            if strides[axis] == 1:
                halvings[0] = _UNRESOLVED
                return False
            strides[axis] //= 2
    return True
