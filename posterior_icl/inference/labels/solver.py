"""The solver for labels and counts: how hard to work at each refinement, and within what limits."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...batching import FEWEST_POINTS
from ...errors import LimitError
from ...kernels.lanes import WIDTH
from ...kernels.numba_backend import derive, prompt_keys
from ..solver import REPLICATES, Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from .basis import Basis
from .posterior import Effort, LatentPosterior

MAX_VALUES = 2**27  # of the features of one prompt, and of its draws

# For each refinement: the draws times tolerance², the stages of annealing, and the most leaps of a stage.
_EFFORTS = (
    (5, 0, 0),
    (20, 0, 0),
    (2.5, 16, 2),
    (2.5, 64, 3),
    (2.5, 200, 4),
    (2.5, 600, 6),
    (5, 1500, 12),
)
_MOST_PRODUCTS = 5e12  # multiplications for one prompt, which take a few minutes


class LabelSolver(Solver):
    """The solver for a Gaussian f under a `LinkLikelihood`. A subclass says how f depends on latents."""

    is_exact = False

    @abstractmethod
    def bases(self, batch: Batch) -> Iterable[tuple[np.ndarray, Basis]]:
        """Yield the increasing positions of prompts that have equally many latents, with their basis."""

    @abstractmethod
    def most_latents(self, n: int) -> int:
        """Return an upper bound on the latents that `n` examples see."""

    def _effort(self, refinement: int) -> Effort:
        draws, stages, leaps = _EFFORTS[min(refinement, len(_EFFORTS) - 1)]
        granule = REPLICATES * WIDTH * (1 if stages else 2)  # whole vectors in each replicate
        return Effort(granule * math.ceil(draws / self.tolerance**2 / granule), stages, leaps)

    def draws(self, refinement: int) -> int:
        return self._effort(refinement).draws

    def check(self, n: int) -> None:
        size = self.most_latents(n)
        if n * size > MAX_VALUES:
            raise LimitError(
                f"labels and counts take at most {MAX_VALUES:,} for n times the number of weights, not "
                f"{n:,} times {size:,}"
            )
        if self.draws(0) * size > MAX_VALUES:
            raise LimitError(
                f"tolerance={self.tolerance:g} needs {self.draws(0):,} draws of {size:,} values, and labels "
                f"and counts take at most {MAX_VALUES:,} in all; raise tolerance"
            )

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        effort = self._effort(refinement)
        # The values of f at the examples are gone before those at the points come.
        most_at_once = max(n, min(points, FEWEST_POINTS))
        return effort.values(most_at_once, self.most_latents(n)) + 2 * REPLICATES * points

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        draws, stages, leaps = self._effort(refinement)
        size = self.most_latents(n)
        products = 2 * n * size * draws * max(stages * (leaps + 1), 1)
        return draws * size <= MAX_VALUES and products <= _MOST_PRODUCTS

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        likelihood = self.prior.likelihood
        prompts, points, _ = batch.x_query.shape
        log_best = likelihood.log_best(batch.y).sum(axis=1)
        x, y = _in_order(batch.x, batch.y)
        y = y * likelihood.is_possible(y)  # such a prompt has no evidence, through `log_best`
        keys = derive(batch.keys, refinement)

        log_evidence = backend.full((prompts, 1, REPLICATES), 0.0)
        mean = backend.full((prompts, 1, REPLICATES, points), 0.0)
        variance = backend.full((prompts, 1, points), 0.0)
        ess = backend.full((prompts, 1), 0.0)
        groups = []
        for rows, basis in self.bases(Batch(x, y, batch.x_query, keys, backend)):
            posterior = LatentPosterior(basis, likelihood.link, y[rows], keys[rows], self._effort(refinement))
            log_evidence[rows, 0] = posterior.log_evidence + backend.put(log_best[rows, None])
            mean[rows, 0], variance[rows, 0], ess[rows, 0] = posterior.moments(batch.x_query[rows])
            groups.append((rows, posterior))

        def distribution(row: int) -> list[GaussianMixture]:
            return [
                it.mixture(int(rows.searchsorted(row)), log_best[row]) for rows, it in groups if row in rows
            ]

        return Conditioned(log_evidence, mean, variance, Diagnostics(ess), distribution)


def _in_order(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the examples by falling y and then by a hash, so that the order they came in does not matter."""
    prompts, n, dim = x.shape
    hashes = prompt_keys(x.reshape(-1, 1, dim), y.reshape(-1, 1), 0).reshape(prompts, n)
    order = np.arange(prompts)[:, None], np.lexsort((hashes, -y))
    return x[order], y[order]
