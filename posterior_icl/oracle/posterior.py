"""The oracle's answer."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Posterior:
    """The posterior of g for each of B prompts at q queries. For a single prompt, the first axis is absent.

    Args:
        mean: The posterior mean of g, [B, q].
        std: Its posterior standard deviation, without the noise, [B, q].
        mc_error: The Monte Carlo standard error of `mean`, [B, q]. It is 0 for an exact posterior.
        ess: The effective sample size, [B]. It is infinite for an exact posterior.
        log_evidence: The log density of y given x, [B]. It is +inf if a prior without noise fits more
            examples than its tasks have the freedom to fit by chance.
        component_probs: The posterior probability of each of `prior.components`, [B, components].

    Example:
        >>> from posterior_icl import Linear, PosteriorMean
        >>> posterior = PosteriorMean(Linear(dim=1, noise=1)).posterior([1.0], [3.0], [1.0])
        >>> posterior.mean.round(2), posterior.std.round(2), posterior.mc_error
        (array([1.5]), array([0.71]), array([0.]))
    """

    mean: Any
    std: Any
    mc_error: Any
    ess: Any
    log_evidence: Any
    component_probs: Any
