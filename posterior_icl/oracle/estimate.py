"""From independent replicates to the posterior and its Monte Carlo error."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .weights import Weights, check_evidence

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
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(part, field.name)

    def map(self, function: Callable[[Any], Any]) -> "Posterior":
        return Posterior(*(function(getattr(self, field.name)) for field in fields(self)))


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
        joint = Weights.from_log(log_mass.reshape(len(log_mass), -1))
        check_evidence(joint.log_total)
        self.log_evidence = joint.log_total
        self.weights = joint.normalised.reshape(log_mass.shape)
        self.component_probs = self.weights.sum(axis=2)
        with np.errstate(divide="ignore", over="ignore"):  # an exact posterior is worth infinitely many draws
            self.ess = 1 / (self.component_probs**2 / np.maximum(ess, self.component_probs + 1e-300)).sum(
                axis=1
            )

    @property
    def evidence_error(self) -> np.ndarray:
        """The relative standard error of the evidence."""
        shares = self.weights.sum(axis=1)
        return shares.std(axis=1, ddof=1) * np.sqrt(shares.shape[1])

    def posterior(self, means: np.ndarray, within: np.ndarray) -> Posterior:
        """From each run's means [B, C, R, P] and the variance within the runs of a component [B, C, P].

        The error is the jackknife's, which grows as it should when one run has most of the weight.
        """
        mean = np.einsum("bcr,bcrp->bp", self.weights, means)
        offsets = means - mean[:, None, None]
        weighted = self.weights[..., None] * offsets
        variance = np.einsum("bcrp,bcrp->bp", weighted, offsets)
        variance += np.einsum("bc,bcp->bp", self.component_probs, np.maximum(within, 0))
        others = np.maximum(1 - self.weights.sum(axis=1), 1e-12)
        left_out = weighted.sum(axis=1) / others[..., None]
        mc_error = left_out.std(axis=1) * np.sqrt(others.shape[1] - 1)
        return Posterior(mean, np.sqrt(variance), mc_error, self.ess, self.log_evidence, self.component_probs)
