"""The exact posterior over trees."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import LimitError
from ...inference import Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from ...kernels import Array
from .cells import cell_count, list_cells
from .distribution import PosteriorTrees
from .leaves import IMPOSSIBLE, leaf_penalty, merge_rounded, noiseless_leaves, noisy_leaves
from .statistics import cell_statistics, pooling_values, sides_of
from .sums import TreeSums, sum_over_trees

MAX_SPLITS = 2**25  # that the pass up tries: one for each level, cell and coordinate
MAX_RATIO = 1e120  # of the scale to the noise, so that its square is far from overflow

_MOST_MISFIT = 1e11  # squared residuals over the noise's variance; rounding then moves a weight by 1e-5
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
        backend = batch.backend
        cells = list_cells(self.prior.dim, self.prior.depth)
        if self.prior.noise:
            sums, log_evidence, diagnostics = self._with_noise(batch)
        else:
            sums, log_evidence, diagnostics = self._without_noise(batch)
        mean, variance = backend.trees.moments(
            sums.probabilities,
            sums.leaves.mean,
            sums.leaves.variance,
            sides_of(backend, batch.x_query),
            backend.constant(cells.subsets),
            backend.constant(cells.starts),
            backend.budget,
        )

        def distribution(row: int) -> list[GaussianMixture]:
            own = sums.of_prompt(backend, row)
            trees = PosteriorTrees(self.prior, cells, *own, key=batch.keys[row : row + 1])
            return [trees.mixture(float(log_evidence[row]), self.tolerance)]

        return replace(Conditioned.exact(log_evidence, mean, variance, distribution), diagnostics=diagnostics)

    def _with_noise(self, batch: Batch) -> tuple[TreeSums, Array, Diagnostics]:
        prior, backend = self.prior, batch.backend
        counts, means, squares = cell_statistics(backend, batch.x, batch.y, prior.depth)
        sums = sum_over_trees(backend, prior, noisy_leaves(backend, (counts, means, squares), prior))
        log_evidence = sums.at_root + batch.y.shape[1] * prior.likelihood.log_peak
        most_squares = _MOST_MISFIT * prior.noise**2
        if (np.vecdot(batch.y, batch.y) > most_squares).any():
            # Where even the best trees fit so badly, rounding would choose among them. With the misfit
            # scaled down they still have all the weight, and their ties survive.
            factors = most_squares / sums.over_leaves(squares).clip(min=most_squares)
            leaves = noisy_leaves(backend, (counts, means, factors[:, None] * squares), prior)
            sums = sum_over_trees(backend, prior, leaves)
        return sums, log_evidence, Diagnostics()

    def _without_noise(self, batch: Batch) -> tuple[TreeSums, Array, Diagnostics]:
        prior, backend = self.prior, batch.backend
        y = merge_rounded(batch.y, prior.scale)
        statistics = cell_statistics(backend, batch.x, y, prior.depth)
        penalty = backend.put(leaf_penalty(y, prior))
        sums = sum_over_trees(backend, prior, noiseless_leaves(backend, statistics, prior, penalty))
        # All the trees that keep any weight have the same number of occupied leaves.
        occupied = sums.over_leaves(statistics[0] > 0).round()
        fits = sums.at_root > IMPOSSIBLE / 2
        log_evidence = backend.xp.where(fits, sums.at_root + penalty * occupied, -math.inf)
        return sums, log_evidence, Diagnostics(surplus=(y.shape[1] - occupied)[:, None])
