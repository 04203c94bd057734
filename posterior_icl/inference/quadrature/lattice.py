"""Adaptive quadrature over up to three standard normal latents, for many prompts at once.

The rule is the trapezoid's, whose error falls faster than any power of the step for a smooth posterior. Each
prompt's lattice spreads from a coarse grid to wherever there is weight, and halves its step along any axis
on which the log posterior curves too sharply. All lattices are parts of one, so prompts share their nodes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...hyperpriors import LARGEST_LATENT, Hyperpriors
from ..failures import Failure
from ..sample import IMPOSSIBLE
from .survey import BITS, NEW, Aims, Nodes, next_nodes

MAX_AXES = 3
ACCURACY = 0.1  # times the square of the tolerance: the share of an exact evidence that may be wrong

_ORIGIN = 2 ** (BITS - 1)
_FIRST_STRIDE = 2 ** (BITS - 6)  # so that the codes span 24 deviations each way, far more than has any weight
_UNIT = 0.75 / _FIRST_STRIDE  # of a latent
_REACH = 4 * _FIRST_STRIDE  # of the first grid, on each side
_MOST_NODES = 2**17  # of one prompt, where the widest hyperpriors take thousands
_SPARE_DEPTH = 1.0  # in log weight, beyond that of the accuracy
_LONGEST_LOG_STEP = 0.6  # of a setting. Predictions change over so much, even where the evidence is flat
_FINE_STEP = 0.1  # of a latent. Only the evidence can call for a shorter one

LogEvidence = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from prompts [N] and latents [N, k] to [N]


class Lattice(NamedTuple):
    """The N nodes of B prompts, prompt after prompt. Each prompt's weights sum to its evidence."""

    rows: np.ndarray  # the prompt of each, [N]
    z: np.ndarray  # [N, k]
    log_weights: np.ndarray  # [N]
    serials: np.ndarray  # how many nodes were evaluated before each, [N]
    is_relevant: np.ndarray  # whether a mean or a variance needs it, [N]
    steps: np.ndarray  # [B, k]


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
        is_frugal: Whether each node is a sampler's run, so that the steps may stay twice as long.
    """
    axes = len(hyperpriors)
    depth = _SPARE_DEPTH - math.log(accuracy)
    strides = np.full((prompts, axes), _FIRST_STRIDE)
    longest_steps = np.maximum(_LONGEST_LOG_STEP * 2**is_frugal / hyperpriors.log_slopes, _FINE_STEP)
    aims = Aims(depth, accuracy, longest_steps / _UNIT, _MOST_NODES << axes * extra_halvings)
    halvings = np.full(prompts, extra_halvings)
    ticks = np.arange(-_REACH, _REACH + 1, _FIRST_STRIDE) + _ORIGIN
    grid = np.stack(np.meshgrid(*[ticks] * axes), axis=-1).reshape(-1, axes)
    codes = np.tile(grid @ 2 ** (BITS * np.arange(axes)), prompts)
    rows = np.arange(prompts).repeat(len(grid))
    finished: list[Nodes] = []
    growing: list[Nodes] = []
    count = 0
    while len(rows):
        z = _latents(codes, axes)
        heights = np.maximum(log_evidence(rows, z) - 0.5 * np.vecdot(z, z), IMPOSSIBLE)
        if not heights.max() < math.inf:
            raise Failure.NOT_FINITE.error()
        serials = np.arange(count, count := count + len(rows))
        tilted = heights[:, None] + hyperpriors.log_spreads(z)
        added = Nodes(rows, codes, heights, tilted, serials, np.full(len(rows), NEW))
        nodes = _joined([*growing, added])
        rows, codes = next_nodes(nodes, strides, halvings, aims)
        is_growing = np.bincount(rows, minlength=prompts).astype(bool)[nodes.rows]
        if not is_growing.all():
            finished.append(nodes.only(~is_growing))
            nodes = nodes.only(is_growing)
        growing = [nodes]
    return _as_lattice(_joined(finished), strides * _UNIT, depth)


def _latents(codes: np.ndarray, axes: int) -> np.ndarray:
    positions = (codes[:, None] >> BITS * np.arange(axes)) % 2**BITS
    return (positions - _ORIGIN) * _UNIT


def _joined(parts: list[Nodes]) -> Nodes:
    nodes = Nodes(*map(np.concatenate, zip(*parts, strict=True)))
    return nodes.only(nodes.rows.argsort(kind="stable"))


def _as_lattice(nodes: Nodes, steps: np.ndarray, depth: float) -> Lattice:
    starts = nodes.rows.searchsorted(np.arange(len(steps)))
    deficits, tilted = (
        np.maximum.reduceat(it, starts)[nodes.rows] - it for it in (nodes.heights, nodes.tilted)
    )
    z = _latents(nodes.codes, steps.shape[1])
    is_possible = nodes.heights > IMPOSSIBLE
    if (is_possible & (deficits == 0) & (z >= LARGEST_LATENT).any(axis=1)).any():
        raise Failure.UNRESOLVED_SETTINGS.error(
            ": the data call for a value above all but 1e-15 of a hyperprior; rescale them, or widen the "
            "distribution"
        )
    log_volumes = np.log(steps / math.sqrt(math.tau)).sum(axis=1)
    log_weights = np.where(is_possible, nodes.heights + log_volumes[nodes.rows], -np.inf)
    is_relevant = np.minimum(deficits, tilted.min(axis=1)) < depth + _SPARE_DEPTH
    return Lattice(nodes.rows, z, log_weights, nodes.serials, is_relevant, steps)


def smooth_draws(lattice: Lattice, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return draws [count, k] from the posterior of one prompt, which fill the cells around its nodes."""
    weights = np.exp(lattice.log_weights - lattice.log_weights.max())
    z = lattice.z[rng.choice(len(weights), count, p=weights / weights.sum())]
    return z + lattice.steps * rng.uniform(-0.5, 0.5, z.shape)
