"""Training batches that cost the same at any n.

The prompts of a step share a few hundred points, which are drawn anew for each step. Every example falls on
one of them at random, so a prompt is a count and a sum of responses at each point.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor
from torch.utils.data import Dataset

from posterior_icl.likelihoods import GaussianNoise, Likelihood, NoNoise, ScaledNoise
from posterior_icl.priors import Prior
from posterior_icl.priors.base import TASK_SHARE
from posterior_icl.priors.tasks import pick_components
from posterior_icl.streams import generator, keys
from posterior_icl.transformer.curriculum import Curriculum
from posterior_icl.transformer.lengths import lengths_at, stratified_uniforms
from posterior_icl.transformer.recipe import Recipe

_POINTS_A_KEY = 4  # enough for the keys to be told apart, as they are on a real prompt
_CANDIDATES_A_POINT = 16
# log n has this beta distribution. The shortest prompts are the hardest, and only the longest teach the
# fast keys.
_LENGTH_SHAPE = 0.4, 0.6


class PooledBatch(NamedTuple):
    """The first four fields are those of `Examples`."""

    points: Tensor  # [M, d]
    counts: Tensor  # [B, M]
    sums: Tensor  # [B, M]
    squares: Tensor  # [B]
    queries: Tensor  # [q, d]
    targets: Tensor  # [B, q]


class PooledBatches(Dataset[PooledBatch]):
    """These batches hold new prompts at every step; `rows` are this process's part of each batch."""

    def __init__(self, prior: Prior, recipe: Recipe, rows: range) -> None:
        self._dim = prior.dim
        self._recipe = recipe
        self._rows = slice(rows.start, rows.stop)
        self._curriculum = Curriculum(prior, recipe)

    def __getitem__(self, step: int) -> PooledBatch:
        recipe = self._recipe
        prior = self._curriculum.prior_at(step)
        rng = generator((recipe.seed, step), "training")
        points = _spread_inputs(rng, prior, shared_points(recipe, self._dim))
        queries = _spread_inputs(rng, prior, recipe.queries)
        positions = betaincinv(*_LENGTH_SHAPE, stratified_uniforms(rng, recipe.batch))
        lengths = lengths_at(positions, recipe.lengths)
        counts = rng.multinomial(lengths, np.full(len(points), 1 / len(points)))

        repeats = recipe.prompts_per_function
        component = pick_components(rng, prior.weights, recipe.batch // repeats)
        sums = np.empty(counts.shape)
        squares = np.empty(recipe.batch)
        targets = np.empty((recipe.batch, recipe.queries))
        for index in np.unique(component):
            source = prior.components[index].truncated(recipe.lengths[1], TASK_SHARE)
            functions = keys(rng, int((component == index).sum()))
            shared = (np.tile(each, (len(functions), 1, 1)) for each in (points, queries))
            f, f_query = (each.repeat(repeats, axis=0) for each in source.values(functions, *shared))
            rows = (component == index).repeat(repeats)
            likelihood = source.task_likelihood(functions.repeat(repeats))
            sums[rows], squares[rows] = _pooled_responses(rng, likelihood, f, counts[rows])
            is_noisy = recipe.targets == "noisy"
            targets[rows] = likelihood.sample(rng, f_query) if is_noisy else likelihood.mean(f_query)

        padding = (0, 0), (0, self._dim - prior.dim)  # a curriculum leaves the other coordinates at zero
        mine = self._rows
        fields = (
            np.pad(points, padding),
            counts[mine],
            sums[mine],
            squares[mine],
            np.pad(queries, padding),
            targets[mine],
        )
        return PooledBatch(*(torch.tensor(field, dtype=torch.float32) for field in fields))


def shared_points(recipe: Recipe, dim: int) -> int:
    """Count the points that the prompts of a step share."""
    return int(_POINTS_A_KEY * recipe.architecture.width**dim)


def _spread_inputs(rng: np.random.Generator, prior: Prior, count: int) -> np.ndarray:
    """Draw inputs [count, d] that follow the prior's distribution more evenly than independent ones would.

    Many candidates are put in an order that keeps neighbours together, and one is taken from each stretch.
    """
    side = round(count ** (1 / prior.dim))
    total = _CANDIDATES_A_POINT * side**prior.dim
    cells = prior.draw_inputs(rng, total)[None]
    for axis in range(prior.dim):
        order = cells[..., axis].argsort(axis=1)
        cells = np.take_along_axis(cells, order[..., None], axis=1).reshape(len(cells) * side, -1, prior.dim)
    chosen = (np.arange(count) * total + rng.integers(total, size=count)) // count
    return cells.reshape(total, prior.dim)[chosen]


def _pooled_responses(
    rng: np.random.Generator, likelihood: Likelihood, f: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of `counts` responses at each value of f [B, M], and each row's sum of squares."""
    if isinstance(likelihood, ScaledNoise):
        scales = likelihood.scales
        sums, squares = _pooled_responses(rng, likelihood.unit, f / scales[:, None], counts)
        return scales[:, None] * sums, scales**2 * squares
    if isinstance(likelihood, GaussianNoise | NoNoise):
        # The sum is Gaussian, and the scatter around each point's mean is an independent χ².
        sums = counts * f + likelihood.scale * np.sqrt(counts) * rng.standard_normal(f.shape)
        repeated = np.maximum(counts - 1, 0).sum(axis=1)
        scatter = 2 * likelihood.scale**2 * rng.standard_gamma(repeated / 2)
        return sums, (sums**2 / np.maximum(counts, 1)).sum(axis=1) + scatter
    token = np.arange(f.size).repeat(counts.ravel())
    y = likelihood.sample(rng, f.ravel()[token]).astype(float)
    sums, squares = (np.bincount(token, each, f.size).reshape(f.shape) for each in (y, y**2))
    return sums, squares.sum(axis=1)
