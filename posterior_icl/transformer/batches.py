"""Training batches. Each is a function of the seed and the step alone, which makes resuming exact."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from posterior_icl.errors import LimitError
from posterior_icl.oracle import PosteriorMean
from posterior_icl.priors import Prior
from posterior_icl.streams import generator
from posterior_icl.transformer.curriculum import Curriculum
from posterior_icl.transformer.recipe import Recipe

# A batch is drawn in groups of one n each, so that every step sees short and long prompts and each
# of several processes draws only the groups that its rows lie in.
_LENGTHS_A_STEP = 8
_GROUP_SIZE = 256
_LENGTHS_A_FIXED_SET = 512
_FIXED_SET_BYTES = 16 * 2**30
_LENGTHS, _PROMPTS, _ORDER = range(3)


class Batch(NamedTuple):
    """Rows of one size whatever their n, laid out as `sequences.py` describes."""

    points: Tensor  # [B, T, d]
    y: Tensor  # [B, longest]
    lengths: Tensor  # [B]
    targets: Tensor  # [B, T]
    weights: Tensor  # [B, T]; zero but at the queries


class FreshBatches(Dataset[Batch]):
    """New prompts at every step; `rows` are this process's part of each batch."""

    def __init__(self, prior: Prior, recipe: Recipe, rows: range) -> None:
        self._dim, self._recipe, self._rows = prior.dim, recipe, rows
        self._curriculum = Curriculum(prior, recipe)

    def __getitem__(self, step: int) -> Batch:
        recipe, rows = self._recipe, self._rows
        least = _LENGTHS_A_STEP if recipe.lengths[0] < recipe.lengths[1] else 1
        groups = _groups(recipe.batch, max(least, recipe.batch // _GROUP_SIZE), recipe.prompts_per_function)
        lengths = _draw_lengths(recipe, len(groups), step)
        prior = self._curriculum.prior_at(step)
        parts = []
        for index, group in enumerate(groups):
            if group.start < rows.stop and rows.start < group.stop:
                part = _draw(prior, recipe, self._dim, len(group), lengths[index], (step, index))
                mine = slice(max(rows.start - group.start, 0), rows.stop - group.start)
                parts.append(Batch(*(field[mine] for field in part)))
        return _join(parts)


class FixedBatches(Dataset[Batch]):
    """The T prompts of equation (1), visited in a new order every epoch."""

    def __init__(self, prior: Prior, recipe: Recipe, rows: range, prompts: int) -> None:
        self._recipe, self._rows, self._count = recipe, rows, prompts
        size = 4 * prompts * (recipe.lengths[1] + recipe.queries) * (prior.dim + 3)
        if size > _FIXED_SET_BYTES:
            raise LimitError(
                f"{prompts:,} fixed prompts need {size / 2**30:.0f} GiB, over the limit of "
                f"{_FIXED_SET_BYTES // 2**30} GiB; use fewer, or fresh prompts"
            )
        groups = _groups(prompts, max(_LENGTHS_A_FIXED_SET, prompts // _GROUP_SIZE), 1)
        lengths = _draw_lengths(recipe, len(groups), 0)
        self._prompts = _join(
            [
                _draw(prior, recipe, prior.dim, len(group), lengths[index], (0, index))
                for index, group in enumerate(groups)
            ]
        )

    def __getitem__(self, step: int) -> Batch:
        visits = (divmod(step * self._recipe.batch + row, self._count) for row in self._rows)
        chosen = [_order(self._recipe.seed, self._count, epoch)[at] for epoch, at in visits]
        index = torch.from_numpy(np.array(chosen))
        return Batch(*(field[index] for field in self._prompts))


def training_batches(prior: Prior, recipe: Recipe, rows: range) -> Dataset[Batch]:
    if recipe.prompts is None:
        return FreshBatches(prior, recipe, rows)
    return FixedBatches(prior, recipe, rows, recipe.prompts)


@functools.lru_cache(maxsize=2)
def _order(seed: int, count: int, epoch: int) -> NDArray[np.int64]:
    return generator((seed, _ORDER, epoch), "training").permutation(count)


def _groups(rows: int, most: int, unit: int) -> list[range]:
    """Split the rows about evenly into at most `most` groups, each a multiple of `unit`."""
    units = rows // unit
    count = min(most, units)
    edges = (unit * (units * index // count) for index in range(count + 1))
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def _draw_lengths(recipe: Recipe, count: int, step: int) -> list[int]:
    """One n from each of `count` equally likely strata, with log n uniform."""
    shortest, longest = recipe.lengths
    rng = generator((recipe.seed, _LENGTHS, step), "training")
    quantiles = (rng.permutation(count) + rng.random(count)) / count
    return [min(int(n), longest) for n in shortest * ((longest + 1) / shortest) ** quantiles]


def _draw(prior: Prior, recipe: Recipe, dim: int, count: int, n: int, key: tuple[int, int]) -> Batch:
    """`count` rows with n examples each. A prior of fewer dimensions leaves the others at zero."""
    longest, repeats = recipe.lengths[1], recipe.prompts_per_function
    tokens = longest + recipe.queries
    used = tokens if recipe.fill else n + recipe.queries
    noisy = used if recipe.targets == "noisy" else n
    # Prompts that share a function are one long prompt, cut into pieces.
    tasks = prior.sample(
        count // repeats,
        n=noisy * repeats,
        queries=(used - noisy) * repeats,
        seed=(recipe.seed, _PROMPTS, *key),
        stream="training",
    )
    points = np.zeros((count, tokens, dim), np.float32)
    points[:, :noisy, : prior.dim] = tasks.x.reshape(count, noisy, prior.dim)
    points[:, noisy:used, : prior.dim] = tasks.x_query.reshape(count, used - noisy, prior.dim)
    targets = np.zeros((count, tokens), np.float32)
    targets[:, :noisy] = tasks.y.reshape(count, noisy)
    targets[:, noisy:used] = tasks.truth.reshape(count, used - noisy)
    if recipe.targets == "oracle":
        x, x_query = tasks.x.reshape(count, n, -1), tasks.x_query.reshape(count, used - n, -1)
        targets[:, n:used] = PosteriorMean(prior)(x, tasks.y.reshape(count, n), x_query)
    y = np.zeros((count, longest), np.float32)
    y[:, :n] = targets[:, :n]
    # The risk falls about as 1/n, so long prompts would otherwise count for nothing. A weight that
    # depends on n alone leaves the minimiser where it is.
    weights = np.zeros_like(targets)
    weights[:, n:used] = n / longest / (used - n)
    return Batch(*map(torch.from_numpy, (points, y, np.full(count, n), targets, weights)))


def _join(parts: list[Batch]) -> Batch:
    return Batch(*(torch.cat(fields) for fields in zip(*parts, strict=True)))
