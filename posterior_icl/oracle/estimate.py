"""From independent replicates to the posterior and its Monte Carlo error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.numba_backend.replicates import pool_runs, weigh_runs
from .weights import check_evidence

REPLICATES = 16


@dataclass(frozen=True)
class Posterior:
    """The posterior of g for each prompt. Without a batch, the leading axis is absent."""

    mean: Any  # [B, q]
    std: Any  # [B, q], of g(x), without the noise
    mc_error: Any  # [B, q], the standard error of `mean`
    ess: Any  # [B]
    log_evidence: Any  # [B], the log density of y given x
    component_probs: Any  # [B, components]

    @classmethod
    def empty(cls, prompts: int, queries: int, components: int) -> "Posterior":
        pointwise = (np.empty((prompts, queries)) for _ in range(3))
        return cls(*pointwise, np.empty(prompts), np.empty(prompts), np.empty((prompts, components)))  # type: ignore[call-arg]

    def fill(self, rows: Any, part: "Posterior") -> None:
        for name, values in vars(part).items():
            getattr(self, name)[rows] = values

    def map(self, function: Callable[[Any], Any]) -> "Posterior":
        return Posterior(*map(function, vars(self).values()))


class Pooled:
    """The mass, mean and variance of a mixture in each cell of an array, as weighted parts arrive."""

    def __init__(self, shape: tuple[int, ...], points: int) -> None:
        self.log_mass = np.full(shape, -np.inf)
        self.mean, self.variance = np.zeros((2, *shape, points))

    def clear(self, rows: np.ndarray) -> None:
        self.log_mass[rows], self.mean[rows], self.variance[rows] = -np.inf, 0, 0

    def add(
        self, cells: tuple[np.ndarray, ...], log_weights: np.ndarray, means: np.ndarray, variances: np.ndarray
    ) -> None:
        """Parts [S] with moments [S, P], sorted by their cells."""
        flat = np.ravel_multi_index(cells, self.log_mass.shape)
        _, starts, owner = np.unique(flat, return_index=True, return_inverse=True)
        at = tuple(each[starts] for each in cells)
        total = np.logaddexp(self.log_mass[at], np.logaddexp.reduceat(log_weights, starts))
        earlier, shares = (
            np.exp(self.log_mass[at] - total)[:, None],
            np.exp(log_weights - total[owner])[:, None],
        )
        mean = earlier * self.mean[at] + np.add.reduceat(shares * means, starts)
        spread = np.add.reduceat(shares * (variances + (means - mean[owner]) ** 2), starts)
        self.variance[at] = earlier * (self.variance[at] + (self.mean[at] - mean) ** 2) + spread
        self.log_mass[at], self.mean[at] = total, mean


class Replicates:
    """The weights of independent runs of a sampler, each of which covers every component."""

    def __init__(self, log_mass: np.ndarray, ess: np.ndarray) -> None:
        """`log_mass` [B, C, R] sums to the evidence; `ess` [B, C] is over all runs of a component."""
        self.weights, statistics = np.empty(log_mass.shape), np.empty((3, len(log_mass)))
        weigh_runs(np.ascontiguousarray(log_mass), np.ascontiguousarray(ess), self.weights, statistics)
        self.log_evidence, self.ess, self.evidence_error = statistics  # the last is relative
        check_evidence(self.log_evidence)
        self.component_probs = self.weights.sum(axis=2)

    def moments(self, means: np.ndarray, within: np.ndarray) -> np.ndarray:
        """`mean`, `std` and `mc_error` [3, B, P].

        From each run's means [B, C, R, P], and the variance within the runs of a component [B, C, P].
        """
        (prompts, _, runs, points), arrays = means.shape, map(np.ascontiguousarray, (means, within))
        out = np.zeros((3, prompts, points))
        pool_runs(self.weights, *arrays, np.empty((runs + 1, points)), out)
        return out

    def posterior(self, moments: np.ndarray) -> Posterior:
        return Posterior(
            moments[0], moments[1], moments[2], self.ess, self.log_evidence, self.component_probs
        )
