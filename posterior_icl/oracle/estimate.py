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


class Replicates:
    """The weights of independent runs of a sampler, each of which covers every component."""

    def __init__(self, log_mass: np.ndarray, ess: np.ndarray) -> None:
        """`log_mass` [B, C, R] sums to the evidence; `ess` [B, C] is over all runs of a component."""
        joint = Weights.from_log(log_mass.reshape(len(log_mass), -1))
        check_evidence(joint.log_total)
        self.log_evidence = joint.log_total
        self.weights = joint.normalised.reshape(log_mass.shape)
        self.component_probs = self.weights.sum(axis=2)
        self.ess = 1 / (self.component_probs**2 / np.maximum(ess, 1)).sum(axis=1)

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
