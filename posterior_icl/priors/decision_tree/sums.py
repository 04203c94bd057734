"""Sums over all trees, by dynamic programming over the cells.

The evidence of a node is the mean, over the coordinates, of the product of its children's. It depends only
on the node's level and cell, so one pass up the levels sums over all trees. A pass down then gives the
probability that each cell is a leaf.
"""

from typing import Any, NamedTuple

from ...kernels import Array, Backend
from .cells import ROOT, cell_count, list_cells
from .leaves import Leaves


class TreeSums(NamedTuple):
    """What the two passes found for B prompts."""

    levels: list[Array]  # the log evidence [B, cells of the level] of a node, from the root down
    leaves: Leaves
    probabilities: Array  # [B, cells], that each cell is a leaf

    @property
    def at_root(self) -> Array:
        return self.levels[0][:, ROOT]

    def over_leaves(self, values: Array) -> Array:
        """Return the posterior mean [B] of the sum of `values` [B, cells] over a tree's leaves."""
        return (self.probabilities * values).sum(1)

    def of_prompt(self, backend: Backend, row: int) -> "TreeSums":
        """Return the arrays of one prompt, on the host."""
        levels = [backend.get(each[row]) for each in self.levels]
        leaves = Leaves(*(backend.get(each[row]) for each in self.leaves))
        return TreeSums(levels, leaves, backend.get(self.probabilities[row]))


def sum_over_trees(backend: Backend, prior: Any, leaves: Leaves) -> TreeSums:
    """Pass the evidence of the leaves up to the root, and its probability back down."""
    halves = backend.constant(list_cells(prior.dim, prior.depth).halves)
    levels = [leaves.log_evidence]
    for level in reversed(range(prior.depth)):
        levels.insert(0, backend.trees.pass_up(levels[0], halves[: cell_count(prior.dim, level)]))

    probabilities = backend.full(levels[0].shape, 0.0)
    probabilities[:, ROOT] = 1.0
    for below in levels[1:]:
        probabilities = backend.trees.pass_down(probabilities, below, halves[: probabilities.shape[1]])
    return TreeSums(levels, leaves, probabilities)
