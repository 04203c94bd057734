"""What the examples say about each cell, if it is a leaf."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...kernels import Array, Backend
from ...kernels.sums import NEGLIGIBLE

IMPOSSIBLE = -1e280  # a log evidence that stands for -inf; sums and differences of it stay finite

_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # of a response, or of the scale if that is larger


class Leaves(NamedTuple):
    """The evidence of each cell's examples, and the Gaussian posterior of its value, all [B, cells]."""

    log_evidence: Array
    mean: Array
    variance: Array


def noisy_leaves(backend: Backend, statistics: Array, prior: Any) -> Leaves:
    """Return the leaves. The evidence lacks a factor 1 / (√(2π) noise) for each example, as in every tree."""
    counts, means, squares = statistics
    shrinkage = 1 / (1 + counts * (prior.scale / prior.noise) ** 2)
    variance = prior.scale**2 * shrinkage
    misfit = (squares + counts * shrinkage * means**2).clip(max=-IMPOSSIBLE * prior.noise**2)
    log_evidence = 0.5 * (backend.xp.log(shrinkage) - misfit / prior.noise**2)
    return Leaves(log_evidence, counts * variance / prior.noise**2 * means, variance)


def noiseless_leaves(backend: Backend, statistics: Array, prior: Any, penalty: Array) -> Leaves:
    """Return the limit of `noisy_leaves`, with exp(-`penalty`) [B] in place of √(2π) noise."""
    xp = backend.xp
    counts, means, squares = statistics
    log_density = -0.5 * ((means / prior.scale) ** 2 + xp.log(math.tau * prior.scale**2 * counts.clip(min=1)))
    log_evidence = xp.where(squares > 0, IMPOSSIBLE, log_density - penalty[:, None])
    is_empty = counts == 0
    variance = xp.where(is_empty, prior.scale**2, xp.zeros_like(means))
    return Leaves(xp.where(is_empty, 0.0, log_evidence), means, variance)


def leaf_penalty(y: np.ndarray, prior: Any) -> np.ndarray:
    """Return a cost [B] for each occupied leaf, so high that only the trees with the fewest keep any weight.

    It is the most that the log weights of two trees that fit can differ by, and a margin.
    """
    n = y.shape[1]
    largest = np.abs(y).max(axis=1, initial=0) / prior.scale
    most_for_values = min(n, 2**prior.depth) * 0.5 * (math.log(math.tau * max(n, 1)) + largest**2)
    most_for_splits = (2**prior.depth - 1) * math.log(prior.dim)
    return NEGLIGIBLE + most_for_values + most_for_splits - math.log(prior.scale)


def merge_rounded(y: np.ndarray, scale: float) -> np.ndarray:
    """Return responses [B, n] in which those that differ only by float32's rounding are equal."""
    order = np.argsort(y, axis=1)
    ordered = np.take_along_axis(y, order, axis=1)
    slack = _ROUNDING * np.maximum(np.abs(ordered), scale)
    # Each response belongs to a run of close ones, which ends at a gap.
    is_first = np.diff(ordered, axis=1, prepend=-np.inf) > slack
    is_last = np.roll(is_first, -1, axis=1)
    low = np.maximum.accumulate(np.where(is_first, ordered, -np.inf), axis=1)
    high = np.minimum.accumulate(np.where(is_last, ordered, np.inf)[:, ::-1], axis=1)[:, ::-1]
    # A long run of small steps is noise, and not one value.
    is_one_value = high - low <= 2 * slack
    merged = np.empty_like(y)
    np.put_along_axis(merged, order, np.where(is_one_value, (low + high) / 2, ordered), axis=1)
    return merged
