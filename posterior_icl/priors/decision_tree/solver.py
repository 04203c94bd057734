"""The exact posterior over trees, by dynamic programming over the cells.

The evidence of a node is the mean, over the coordinates, of the product of its children's. It depends only
on the node's level and cell, so one pass up the levels sums over all trees. A pass down then gives the
probability that each cell is a leaf.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import LimitError
from ...inference import Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from ...kernels import Array, Backend
from .cells import ROOT, Cells, cell_count, list_cells
from .distribution import PosteriorTrees
from .leaves import IMPOSSIBLE, Leaves, leaf_penalty, merge_rounded, noiseless_leaves, noisy_leaves
from .statistics import cell_statistics, pooling_values, sides_of

MAX_SPLITS = 2**25  # that the pass up tries: one for each level, cell and coordinate
MAX_RATIO = 1e120  # of the scale to the noise, so that its square is far from overflow

_VALUES_PER_CELL = 10
_VALUES_PER_POINT = 4


class TreeSolver(Solver):
    """Sums over all trees at once."""

    prompts_per_thread = 4

    def check(self, n: int) -> None:
        dim, depth = self.prior.dim, self.prior.depth
        splits = dim * sum(cell_count(dim, level) for level in range(depth))
        if splits > MAX_SPLITS:
            raise LimitError(
                f"the posterior of a DecisionTree with dim={dim} and depth={depth} weighs {splits:.3g} "
                f"splits, and the limit is {MAX_SPLITS:,}; lower dim or depth"
            )
        if self.prior.noise and self.prior.scale / self.prior.noise > MAX_RATIO:
            raise LimitError(f"a DecisionTree takes scale / noise up to {MAX_RATIO:g}; use noise=0")

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        dim, depth = self.prior.dim, self.prior.depth
        for_cells = _VALUES_PER_CELL * cell_count(dim, depth)
        return for_cells + pooling_values(dim, depth, n) + _VALUES_PER_POINT * points

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        prior, backend = self.prior, batch.backend
        n = batch.y.shape[1]
        cells = list_cells(prior.dim, prior.depth)
        y = batch.y if prior.noise else merge_rounded(batch.y, prior.scale)
        statistics = cell_statistics(backend, batch.x, y, prior.depth)
        if prior.noise:
            leaves = noisy_leaves(backend, statistics, prior)
        else:
            penalty = backend.put(leaf_penalty(y, prior))
            leaves = noiseless_leaves(backend, statistics, prior, penalty)

        levels = self._evidence_by_level(backend, cells, leaves)
        probabilities = self._leaf_probabilities(backend, cells, levels)
        mean, variance = backend.trees.moments(
            probabilities,
            leaves.mean,
            leaves.variance,
            sides_of(backend, batch.x_query),
            backend.constant(cells.subsets),
            backend.constant(cells.starts),
            backend.budget,
        )

        at_root = levels[0][:, ROOT]
        if prior.noise:
            log_evidence = at_root + n * prior.likelihood.log_peak
            diagnostics = Diagnostics()
        else:
            # All the trees that keep any weight have the same number of occupied leaves.
            occupied = (probabilities * (statistics[0] > 0)).sum(1).round()
            fits = at_root > IMPOSSIBLE / 2
            log_evidence = backend.xp.where(fits, at_root + penalty * occupied, -math.inf)
            diagnostics = Diagnostics(surplus=(n - occupied)[:, None])

        def distribution(row: int) -> list[GaussianMixture]:
            def own(values: Array) -> np.ndarray:
                return backend.get(values[row])

            on_host = list(map(own, levels)), Leaves(*map(own, leaves)), own(probabilities)
            trees = PosteriorTrees(prior, cells, *on_host, key=batch.keys[row : row + 1])
            return [trees.mixture(float(own(log_evidence)), self.tolerance)]

        return replace(Conditioned.exact(log_evidence, mean, variance, distribution), diagnostics=diagnostics)

    def _evidence_by_level(self, backend: Backend, cells: Cells, leaves: Leaves) -> list[Array]:
        """Return the log evidence [B, cells of the level] of a node at each level, from the root down."""
        halves = backend.constant(cells.halves)
        levels = [leaves.log_evidence]
        for level in reversed(range(self.prior.depth)):
            levels.insert(0, backend.trees.pass_up(levels[0], halves[: cell_count(self.prior.dim, level)]))
        return levels

    def _leaf_probabilities(self, backend: Backend, cells: Cells, levels: list[Array]) -> Array:
        """Return the posterior probability [B, cells] that each cell is a leaf."""
        halves = backend.constant(cells.halves)
        probabilities = backend.full(levels[0].shape, 0.0)
        probabilities[:, ROOT] = 1.0
        for below in levels[1:]:
            probabilities = backend.trees.pass_down(probabilities, below, halves[: probabilities.shape[1]])
        return probabilities
