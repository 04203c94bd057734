"""The interface of a prior that is Gaussian once a few latents are known."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ...batching import slices
from ..quadrature.lattice import MAX_AXES
from ..solver import Batch

_CACHE_SHARE = 4  # the nodes of one call take this part of a batch's budget


class GaussianModel(ABC):
    """The posteriors of a batch of prompts, given latents z whose first ones are the prior's `hyperpriors`.

    Each method takes N nodes, as the rows [N] of their prompts and their latents [N, k], on the host.
    """

    def __init__(self, prior: Any, batch: Batch) -> None:
        self.prior = prior
        self.batch = batch

    @staticmethod
    def latents(prior: Any) -> int:
        """Return k."""
        return len(prior.hyperpriors)

    @staticmethod
    def is_smooth(prior: Any) -> bool:
        """Tell whether the evidence has few enough peaks in z for a coarse grid to lead to each."""
        return True

    @classmethod
    def is_on_lattice(cls, prior: Any) -> bool:
        """Tell whether the latents are integrated by quadrature, and not sampled."""
        return cls.latents(prior) <= MAX_AXES and cls.is_smooth(prior)

    @staticmethod  # noqa: B027
    def check_length(n: int) -> None:
        """Raise `LimitError` if prompts of `n` examples would take too long."""

    @abstractmethod
    def values_per_node(self, points: int) -> int:
        """Return about how many numbers the methods hold for one node."""

    @abstractmethod
    def log_evidence(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return the log density of the responses, [N]."""

    @abstractmethod
    def moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of f, [N, P], at each prompt's points [B, P, d]."""

    @abstractmethod
    def root(self, row: int, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a root [P, rank] of the covariance of f at points [P, d], for one node [1, k]."""

    def check(self, rows: np.ndarray, z: np.ndarray, log_shares: np.ndarray) -> None:  # noqa: B027
        """Raise `LimitError` if the nodes, with these shares of their posteriors, are past a limit."""

    def in_parts(self, count: int, points: int) -> list[slice]:
        """Split so many nodes into runs that fit in memory."""
        return slices(count, self.batch.backend.budget // (_CACHE_SHARE * self.values_per_node(points)))

    def log_evidences(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return `log_evidence` for any number of nodes."""
        parts = [self.log_evidence(rows[part], z[part]) for part in self.in_parts(len(z), 0)]
        return np.concatenate([np.empty(0), *parts])

    def all_moments(self, rows: np.ndarray, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return `moments` for any number of nodes, as [2, N, P]."""
        out = np.empty((2, len(z), points.shape[1]))
        for part in self.in_parts(len(z), points.shape[1]) if points.size else ():
            out[:, part] = self.moments(rows[part], z[part], points)
        return out
