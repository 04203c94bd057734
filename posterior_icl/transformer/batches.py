"""Training batches. Each is a function of the seed and the step alone, which makes resuming exact."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from posterior_icl.batching import slices
from posterior_icl.digests import content_digest
from posterior_icl.errors import LimitError
from posterior_icl.oracle import PosteriorMean
from posterior_icl.priors import Prior
from posterior_icl.streams import generator
from posterior_icl.transformer.curriculum import Curriculum
from posterior_icl.transformer.lengths import lengths_at, stratified_uniforms
from posterior_icl.transformer.linear.batches import PooledBatch, PooledBatches, shared_points
from posterior_icl.transformer.linear.keys import has_inputs_in_cube
from posterior_icl.transformer.recipe import Recipe

# Every step sees short and long prompts. A batch is drawn in groups, so that each of several processes
# draws only those that its rows lie in.
_LENGTHS_A_STEP = 8
_GROUP_SIZE = 256
_LENGTHS_A_FIXED_SET = 512
_FIXED_SET_BYTES = 16 * 2**30
_KEY_VALUES = 2**27  # a step keeps some ten times as many numbers for its gradients
_DIGESTED_PROMPTS = 2**16  # more than the whole of the `small` recipe, and seconds to draw
_DIGESTED_TOKENS = 2**24
_LENGTHS, _PROMPTS, _ORDER = range(3)


class Batch(NamedTuple):
    """A batch holds rows of one size whatever their n, laid out as `sequences.py` describes."""

    points: Tensor  # [B, T, d]
    y: Tensor  # [B, longest]
    lengths: Tensor  # [B]
    targets: Tensor  # [B, T]
    weights: Tensor  # [B, T]; zero but at the queries


AnyBatch = Batch | PooledBatch


class FreshBatches(Dataset[Batch]):
    """These batches hold new prompts at every step; `rows` are this process's part of each batch."""

    def __init__(self, prior: Prior, recipe: Recipe, rows: range) -> None:
        self._dim = prior.dim
        self._recipe = recipe
        self._rows = rows
        self._curriculum = Curriculum(prior, recipe)

    def __getitem__(self, step: int) -> Batch:
        recipe = self._recipe
        rows = self._rows
        lengths = _draw_lengths(recipe, recipe.batch, _LENGTHS_A_STEP, step)
        prior = self._curriculum.prior_at(step)
        parts = []
        for index, group in enumerate(_groups(recipe.batch, recipe.prompts_per_function)):
            if group.start < rows.stop and rows.start < group.stop:
                part = _draw(prior, recipe, self._dim, lengths[group], (step, index))
                mine = slice(max(rows.start - group.start, 0), rows.stop - group.start)
                parts.append(Batch(*(field[mine] for field in part)))
        return _join(parts)


class FixedBatches(Dataset[Batch]):
    """These batches hold the T prompts of equation (1), visited in a new order every epoch."""

    def __init__(self, prior: Prior, recipe: Recipe, rows: range, prompts: int) -> None:
        self._recipe = recipe
        self._rows = rows
        self._count = prompts
        size = 4 * prompts * (recipe.lengths[1] + recipe.queries) * (prior.dim + 3)
        if size > _FIXED_SET_BYTES:
            raise LimitError(
                f"{prompts:,} fixed prompts need {size / 2**30:.0f} GiB, over the limit of "
                f"{_FIXED_SET_BYTES // 2**30} GiB; use fewer, or fresh prompts"
            )
        lengths = _draw_lengths(recipe, prompts, _LENGTHS_A_FIXED_SET, 0)
        groups = enumerate(_groups(prompts, 1))
        self._prompts = _join(
            [_draw(prior, recipe, prior.dim, lengths[it], (0, index)) for index, it in groups]
        )

    def __getitem__(self, step: int) -> Batch:
        visits = (divmod(step * self._recipe.batch + row, self._count) for row in self._rows)
        chosen = [_order(self._recipe.seed, self._count, epoch)[at] for epoch, at in visits]
        index = torch.from_numpy(np.array(chosen))
        return Batch(*(field[index] for field in self._prompts))


def training_batches(prior: Prior, recipe: Recipe, rows: range) -> Dataset[AnyBatch]:
    if recipe.architecture.kind == "linear":
        _check_linear(prior, recipe)
    if recipe.is_pooled:
        return PooledBatches(prior, recipe, rows)
    if recipe.prompts is None:
        return FreshBatches(prior, recipe, rows)
    return FixedBatches(prior, recipe, rows, recipe.prompts)


def _check_linear(prior: Prior, recipe: Recipe) -> None:
    if not has_inputs_in_cube(prior):
        raise ValueError(
            "the 'linear' architecture reads x through waves on the unit cube, and this prior's inputs "
            "leave it; rescale them, or use 'encoder'"
        )
    values = recipe.batch * recipe.lengths[1] * recipe.architecture.width**prior.dim
    if not recipe.is_pooled and values > _KEY_VALUES:
        raise LimitError(
            f"with fixed prompts or oracle targets, every example is a token: a step holds {values:,} values "
            f"of keys, and the limit is {_KEY_VALUES:,}; lower the longest length or the batch"
        )


def prompts_digest(prior: Prior, recipe: Recipe) -> str:
    """Return a digest of a run's first prompts if a user's code draws them, and otherwise an empty string.

    Checkpoints record it, so a change to how batches are drawn needs a migration.
    """
    if not any(each.code_settings for each in prior.components):
        return ""
    tokens = shared_points(recipe, prior.dim) if recipe.is_pooled else recipe.lengths[1]
    prompts = min(_DIGESTED_PROMPTS, _DIGESTED_TOKENS // (tokens + recipe.queries))
    if recipe.targets == "oracle":  # the same prompts, without the cost of answering them
        recipe = replace(recipe, targets="truth")
    if recipe.prompts is not None:
        recipe = replace(recipe, prompts=min(recipe.prompts, prompts))
    batches = training_batches(prior, recipe, range(recipe.batch))
    steps = range(min(recipe.steps, -(-prompts // recipe.batch)))
    return content_digest(field.numpy() for step in steps for field in batches[step])


@functools.lru_cache(maxsize=2)
def _order(seed: int, count: int, epoch: int) -> NDArray[np.int64]:
    return generator((seed, _ORDER, epoch), "training").permutation(count)


def _groups(rows: int, unit: int) -> list[range]:
    """Split the rows about evenly, each group a multiple of `unit`."""
    return [range(unit * it.start, unit * it.stop) for it in slices(rows // unit, _GROUP_SIZE // unit)]


def _draw_lengths(recipe: Recipe, rows: int, strata: int, step: int) -> np.ndarray:
    """Draw an n for each row, with log n uniform: one from each of so many equally likely strata."""
    strata = min(rows, max(strata, rows // _GROUP_SIZE))
    rng = generator((recipe.seed, _LENGTHS, step), "training")
    lengths = lengths_at(stratified_uniforms(rng, strata), recipe.lengths)
    return lengths[np.arange(rows) * strata // rows]


def _draw(prior: Prior, recipe: Recipe, dim: int, lengths: np.ndarray, key: tuple[int, int]) -> Batch:
    """Draw rows with these numbers of examples. A prior of fewer dimensions leaves the others at zero."""
    count = len(lengths)
    longest = recipe.lengths[1]
    repeats = recipe.prompts_per_function
    tokens = longest + recipe.queries
    seed = (recipe.seed, _PROMPTS, *key)
    # All tokens are drawn as queries, which come both with and without noise. Prompts that share a
    # function are one long prompt, cut into pieces.
    tasks = prior.sample(count // repeats, 0, tokens * repeats, seed, "training", cut_for=longest)
    x = tasks.x_query.reshape(count, tokens, prior.dim)
    truth = tasks.truth.reshape(count, tokens)
    noisy = tasks.y_query.reshape(count, tokens)
    position = np.arange(tokens)
    n = lengths[:, None]
    ends = np.full_like(n, tokens) if recipe.fill else n + recipe.queries
    is_example = position < n
    is_used = position < ends
    for length in np.unique(lengths) if recipe.targets == "oracle" else ():
        rows = lengths == length
        queries = slice(length, ends[rows][0, 0])
        truth[rows, queries] = PosteriorMean(prior)(x[rows, :length], noisy[rows, :length], x[rows, queries])
    points = np.zeros((count, tokens, dim), np.float32)
    points[..., : prior.dim] = x * is_used[..., None]
    targets = np.where(is_example | (recipe.targets == "noisy"), noisy, truth) * is_used
    # The risk falls about as 1/n, so long prompts would otherwise count for nothing. A weight that
    # depends on n alone leaves the minimiser where it is.
    weights = (is_used & ~is_example) * (n / longest / (ends - n))
    y, targets, weights = (
        it.astype(np.float32) for it in ((noisy * is_example)[:, :longest], targets, weights)
    )
    return Batch(*map(torch.from_numpy, (points, y, lengths, targets, weights)))


def _join(parts: list[Batch]) -> Batch:
    return Batch(*(torch.cat(fields) for fields in zip(*parts, strict=True)))
