"""Adaptive quadrature over up to three standard normal latents, for many prompts at once.

The rule is the trapezoid's, whose error falls faster than any power of the step for a smooth posterior. Each
prompt's lattice spreads from a coarse grid to wherever there is weight, and halves its step along any axis
on which the log posterior curves too sharply. All lattices are parts of one, so prompts share their nodes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import ConvergenceError
from ..hyperpriors import LARGEST_LATENT, Hyperpriors
from ..kernels.compiling import inlined, kernel
from ..kernels.counter import derive
from .failures import Failure
from .sample import IMPOSSIBLE

MAX_AXES = 3
ACCURACY = (
    0.1  # times the square of the tolerance: the share of an exact evidence that the rule may get wrong
)

_BITS = 20  # of a node's code for each axis. They span 32 first strides, far more than has any weight
_ORIGIN = 2 ** (_BITS - 1)
_FIRST_STRIDE = 2 ** (_BITS - 5)
_UNIT = 1.5 / _FIRST_STRIDE  # of a latent
_REACH = 2 * _FIRST_STRIDE  # of the first grid, on each side
_MOST_NODES = 2**18  # of one prompt
_SPARE_DEPTH = 1.0  # in log weight, beyond that of the accuracy
_UNRESOLVED = -1  # stands in a prompt's `halvings` once it can go no finer
_NEW, _PROMISING, _HOPELESS = range(3)
_LONGEST_LOG_STEP = 0.6  # of a setting. Predictions change over so much, even where the evidence is flat
_LONGEST_STEPS = 0.1, 0.76  # of a latent: the range within which that sets the longest

LogEvidence = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from prompts [N] and latents [N, k] to [N]


class Lattice(NamedTuple):
    """The N nodes of B prompts, prompt after prompt. Each prompt's weights sum to its evidence."""

    rows: np.ndarray  # the prompt of each, [N]
    z: np.ndarray  # [N, k]
    log_weights: np.ndarray  # [N]
    serials: np.ndarray  # how many nodes were evaluated before each, [N]
    is_relevant: np.ndarray  # whether a mean or a variance needs it, [N]
    steps: np.ndarray  # [B, k]


class _Nodes(NamedTuple):
    """Nodes in the making, [N]."""

    rows: np.ndarray
    codes: np.ndarray  # which hold the position along each axis
    heights: np.ndarray  # the log of the prior's density times the evidence
    tilted: np.ndarray  # the same for a variance, which grows with each setting in turn: [N, k]
    serials: np.ndarray
    past: np.ndarray  # what the last coarser lattice made of each

    def only(self, chosen: np.ndarray) -> "_Nodes":
        return _Nodes(*(values[chosen] for values in self))


class _Aims(NamedTuple):
    depth: float  # how far below the top a node's height may be, and still count
    accuracy: float
    longest_strides: np.ndarray  # [k]


def integrate(
    log_evidence: LogEvidence,
    hyperpriors: Hyperpriors,
    prompts: int,
    accuracy: float,
    extra_halvings: int = 0,
    is_frugal: bool = False,
) -> Lattice:
    """Return a quadrature rule for each prompt's posterior.

    Args:
        log_evidence: Gives the log-likelihood of prompts at latents.
        hyperpriors: What the k latents stand for.
        prompts: B.
        accuracy: The share of the evidence that the rule may get wrong.
        extra_halvings: How many times to halve every step once that is met.
        is_frugal: Whether each node is a sampler's run. The first grid is then finer, so that it nears settings
            that do not fit by small steps, and the last may be coarser.
    """
    axes = len(hyperpriors)
    depth = _SPARE_DEPTH - math.log(accuracy)
    first_stride = _FIRST_STRIDE >> is_frugal
    strides = np.full((prompts, axes), first_stride)
    longest_steps = (_LONGEST_LOG_STEP * 2**is_frugal / hyperpriors.log_slopes).clip(*_LONGEST_STEPS)
    aims = _Aims(depth, accuracy, longest_steps / _UNIT)
    halvings = np.full(prompts, extra_halvings)
    ticks = np.arange(-_REACH, _REACH + 1, first_stride) + _ORIGIN
    grid = np.stack(np.meshgrid(*[ticks] * axes), axis=-1).reshape(-1, axes)
    codes = np.tile(grid @ 2 ** (_BITS * np.arange(axes)), prompts)
    rows = np.arange(prompts).repeat(len(grid))
    finished: list[_Nodes] = []
    growing: list[_Nodes] = []
    count = 0
    while len(rows):
        z = _latents(codes, axes)
        heights = np.maximum(log_evidence(rows, z) - 0.5 * np.vecdot(z, z), IMPOSSIBLE)
        if not heights.max() < math.inf:
            raise Failure.NOT_FINITE.error()
        serials = np.arange(count, count := count + len(rows))
        tilted = heights[:, None] + hyperpriors.log_spreads(z)
        added = _Nodes(rows, codes, heights, tilted, serials, np.full(len(rows), _NEW))
        nodes = _joined([*growing, added])
        rows, codes = _next_nodes(nodes, strides, halvings, aims)
        is_growing = np.bincount(rows, minlength=prompts).astype(bool)[nodes.rows]
        finished.append(nodes.only(~is_growing))
        growing = [nodes.only(is_growing)]
    return _as_lattice(_joined(finished), strides * _UNIT, depth)


def _latents(codes: np.ndarray, axes: int) -> np.ndarray:
    positions = (codes[:, None] >> _BITS * np.arange(axes)) % 2**_BITS
    return (positions - _ORIGIN) * _UNIT


def _joined(parts: list[_Nodes]) -> _Nodes:
    nodes = _Nodes(*map(np.concatenate, zip(*parts, strict=True)))
    return nodes.only(nodes.rows.argsort(kind="stable"))


def _as_lattice(nodes: _Nodes, steps: np.ndarray, depth: float) -> Lattice:
    starts = nodes.rows.searchsorted(np.arange(len(steps)))
    deficits, tilted = (
        np.maximum.reduceat(it, starts)[nodes.rows] - it for it in (nodes.heights, nodes.tilted)
    )
    z = _latents(nodes.codes, steps.shape[1])
    is_possible = nodes.heights > IMPOSSIBLE
    if (is_possible & (deficits == 0) & (z >= LARGEST_LATENT).any(axis=1)).any():
        raise ConvergenceError(
            "the data call for a setting above all but 1e-15 of its distribution; rescale the data, or widen "
            "the distribution"
        )
    log_volumes = np.log(steps / math.sqrt(math.tau)).sum(axis=1)
    log_weights = np.where(is_possible, nodes.heights + log_volumes[nodes.rows], -np.inf)
    is_relevant = np.minimum(deficits, tilted.min(axis=1)) < depth + _SPARE_DEPTH
    return Lattice(nodes.rows, z, log_weights, nodes.serials, is_relevant, steps)


def _next_nodes(nodes: _Nodes, strides: np.ndarray, halvings: np.ndarray, aims: _Aims) -> np.ndarray:
    """Return the rows and the codes [2, N] of the nodes to evaluate next, and bring the state up to date."""
    starts = nodes.rows.searchsorted(np.arange(len(strides) + 1))
    most = int(np.diff(starts).max())
    neighbours = 2 * strides.shape[1]
    table = np.empty((2 * (neighbours + 1) * most, 2), np.int64)
    out = np.empty((2, neighbours * len(nodes.rows)), np.int64)
    count = _survey(nodes, starts, strides, halvings, aims, table, out)
    if most > _MOST_NODES or (halvings == _UNRESOLVED).any():
        raise Failure.EVIDENCE_ERROR.error(
            ": quadrature cannot resolve the posterior of the settings, as when the data lie far outside the prior"
        )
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
    nodes: _Nodes,
    starts: np.ndarray,
    strides: np.ndarray,
    halvings: np.ndarray,
    aims: _Aims,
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
                        code = nodes.codes[node] + (2 * side - 1) * (strides[prompt, axis] << _BITS * axis)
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
                elif not is_peak and nodes.past[node] == _NEW:
                    continue

                for axis in range(axes):
                    for side in range(2):
                        if np.isnan(drops[axis, side]):
                            code = nodes.codes[node] + (2 * side - 1) * (
                                strides[prompt, axis] << _BITS * axis
                            )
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


def smooth_draws(lattice: Lattice, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return draws [count, k] from the posterior of one prompt, which fill the cells around its nodes."""
    weights = np.exp(lattice.log_weights - lattice.log_weights.max())
    z = lattice.z[rng.choice(len(weights), count, p=weights / weights.sum())]
    return z + lattice.steps * rng.uniform(-0.5, 0.5, z.shape)
