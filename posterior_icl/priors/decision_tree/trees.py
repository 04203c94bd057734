"""Drawn trees."""

from dataclasses import dataclass

import numpy as np

from ..draws import Draws


def is_right(x: np.ndarray) -> np.ndarray:
    """Tell whether a split on these coordinates sends a point to the right. Exactly 0 goes to the left."""
    return x > 0


@dataclass(frozen=True)
class Trees(Draws):
    """Full trees, with nodes numbered level by level: the children of node i are 2i + 1 and 2i + 2."""

    splits: np.ndarray  # [M, 2^depth - 1], the coordinate of each inner node
    leaves: np.ndarray  # [M, 2^depth], the values from left to right

    def __call__(self, x: np.ndarray) -> np.ndarray:
        nodes = np.zeros(x.shape[:2], dtype=np.intp)
        for _ in range(self.prior.depth):
            coordinates = np.take_along_axis(self.splits, nodes, axis=1)
            nodes = 2 * nodes + 1 + is_right(np.take_along_axis(x, coordinates[..., None], axis=2)[..., 0])
        return np.take_along_axis(self.leaves, nodes - self.splits.shape[1], axis=1)

    def at(self, x: np.ndarray) -> np.ndarray:
        """Return every tree at the same points: f [M, P] for x [P, d]."""
        return self(np.broadcast_to(x, (len(self), *x.shape)))
