"""Whether a prior could have given one prompt, from a single solve.

A `PredictiveCheck` serves any likelihood. It cannot see an overconfident posterior that passes through the
examples, so where there are densities, a Bayes factor also weighs the prior against a model that ignores x.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaln

from ..errors import ConvergenceError, LimitError
from ..inference.smc import log_sum_exp
from ..priors import Prior
from .posterior import Posterior
from .predictive_check import PredictiveCheck
from .prior_draws import COLLAPSED_BELOW
from .solvers import Solvers

# By Markov's inequality, one prompt in this many from the prior gives any rival model so large a factor.
_DECISIVE_FACTOR = 1e4
_ALLOWANCE = 0.5  # in log evidence for each example, so that a long prompt does not expose a harmless flaw
_RIVAL_VARIANCES = 2.0 ** np.arange(-120, 120, 0.5)

_CHECKED_EXAMPLES = 32


def poor_fit_message(prior: Prior, x: np.ndarray, y: np.ndarray, solve: Callable[..., Posterior]) -> str:
    """Say why the prior cannot explain x [n, d] and y [n], and what to do. It is empty if the prior can.

    `solve` is the oracle's `posterior`.
    """
    if not len(y):
        return ""
    rows = np.linspace(0, len(y) - 1, min(len(y), _CHECKED_EXAMPLES)).round().astype(int)
    check = PredictiveCheck(prior, x[rows], y[rows])
    # A sampler may struggle for minutes with responses in the wrong units, which show without its help.
    findings = check.findings() if _is_sampled(prior) else []
    if not findings:
        posterior = _sound_posterior(solve, x, y, x[rows])
        is_outdone = posterior is not None and _is_outdone(prior, y, posterior.log_evidence)
        findings = check.findings(None if posterior is None else posterior.mean, is_quick=is_outdone)
        if is_outdone:
            findings.append("a model that ignores X gives y a far higher likelihood")
    if not findings:
        return ""
    return f"the prior cannot explain these data: {'; '.join(findings)}. {_advice(prior)}"


def _is_sampled(prior: Prior) -> bool:
    try:
        return not Solvers(prior, tolerance=1.0).are_exact
    except ValueError:  # it has no solver, and is weighed by its own draws
        return True


def _sound_posterior(solve: Callable[..., Posterior], *prompt: np.ndarray) -> Posterior | None:
    """Return the posterior, or None if the oracle has none to trust, which `predict` then reports."""
    try:
        posterior = solve(*prompt)
    except (ConvergenceError, LimitError):
        return None
    return posterior if posterior.ess >= COLLAPSED_BELOW else None


def _is_outdone(prior: Prior, y: np.ndarray, log_evidence: float) -> bool:
    """Tell whether responses that are independent of x are a decisively better model than the prior."""
    likelihoods = [each.likelihood for each in prior.components]
    if not all(each.noise_scale for each in likelihoods):  # without noise there is no density to compare
        return False
    rival = _log_evidence_of_counts(y) if likelihoods[0].is_discrete else _log_evidence_of_reals(y)
    return rival - log_evidence > math.log(_DECISIVE_FACTOR) + _ALLOWANCE * len(y)


def _log_evidence_of_counts(y: np.ndarray) -> float:
    """Return the log probability of y as geometric draws, with a uniform prior on their parameter."""
    are_counts = (y >= 0).all() and (y == y.round()).all()
    return betaln(len(y) + 1, y.sum() + 1) if are_counts else -math.inf


def _log_evidence_of_reals(y: np.ndarray) -> float:
    """Return the log density of y as Gaussian draws, whose mean and spread may each have any size."""

    def log_density(squared_norm: float, dim: int) -> float:
        terms = -0.5 * (squared_norm / _RIVAL_VARIANCES + dim * np.log(math.tau * _RIVAL_VARIANCES))
        return float(log_sum_exp(terms)) - math.log(len(terms))

    # The rival gets no credit for y being constant or exactly centred, which only makes the test safer.
    if not np.ptp(y):
        return -math.inf
    along_ones = max(len(y) * y.mean() ** 2, y.var())
    # A rotation splits y into its part along (1, ..., 1) and the rest.
    return log_density(along_ones, 1) + log_density(len(y) * y.var(), len(y) - 1)


def _advice(prior: Prior) -> str:
    if prior.components[0].likelihood.is_discrete:
        return "Standardise X, add a constant column for an offset, or change the prior's scale or family"
    return (
        "Standardise X and y (as StandardScaler and TransformedTargetRegressor do), or set the prior's scale "
        "to suit them. Then set its noise near the size of the residuals, or search over prior__noise"
    )
