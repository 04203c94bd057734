"""The whole posterior of one prompt: exact at each point, and exact draws of whole trees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...batching import CPU_BUDGET, slices
from ...inference import GaussianMixture, Particles, derive, normals, uniforms
from ...inference.pointwise import PointwiseMixture
from .cells import ROOT, Cells
from .leaves import Leaves
from .trees import Trees, is_right

_TREES = 64  # times 1 / tolerance², which is 64 for each joint draw that is asked for
_MOST_TREES = 2**18


@dataclass(frozen=True)
class PosteriorTrees:
    """What the solver found for one prompt, in NumPy arrays."""

    prior: Any
    cells: Cells
    levels: list[np.ndarray]  # the log evidence of each cell at each level, from the root down
    leaves: Leaves
    probabilities: np.ndarray  # that each cell is a leaf
    key: np.ndarray  # [1]

    def mixture(self, log_evidence: float, tolerance: float) -> PointwiseMixture:
        """Return many draws of equal weight. A draw is made only when it is chosen, from its own key."""
        count = min(math.ceil(_TREES / tolerance**2), _MOST_TREES)
        log_weights = np.full(count, log_evidence - math.log(count))
        return PointwiseMixture(log_weights, self._values, at_point=self._at_point)

    def _at_point(self, x: np.ndarray) -> GaussianMixture:
        """Return a Gaussian for each cell that may be the leaf of the point x [d]."""
        own = self.cells.containing(is_right(x))
        own = own[self.probabilities[own] > 0]
        means, variances = self.leaves.mean[own, None], self.leaves.variance[own, None]
        log_weights = np.log(self.probabilities[own])
        return GaussianMixture(log_weights, lambda chosen, _: (means[chosen], variances[chosen]))

    def _values(self, chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the chosen draws [s, P] at points [P, d]. They leave no variance."""
        values = np.empty((len(chosen), len(x)))
        for part in slices(len(chosen), CPU_BUDGET // (self.prior.function_size * self.prior.dim + len(x))):
            values[part] = self._draw(derive(self.key, chosen[part])).at(x)
        return values, 0.0

    def _draw(self, keys: np.ndarray) -> Trees:
        """Draw a tree for each key, from the root down: a split is as likely as its children's evidence."""
        nodes = np.full((len(keys), 1), ROOT)  # the cell of each node of the level
        splits = []
        for level, below in enumerate(self.levels[1:]):
            distinct, which = np.unique(nodes, return_inverse=True)
            weights = Particles(below[self.cells.halves[distinct]].sum(axis=2)).weights
            bounds = np.cumsum(weights, axis=1)
            points = uniforms(derive(keys, level), 2**level) * bounds[which, -1]
            splits.append((bounds[which, :-1] < points[..., None]).sum(axis=2))
            nodes = self.cells.halves[nodes, splits[-1]].reshape(len(keys), -1)
        errors = np.sqrt(self.leaves.variance[nodes]) * normals(derive(keys, -1), nodes.shape[1])
        return Trees(self.prior, np.concatenate(splits, axis=1), self.leaves.mean[nodes] + errors)
