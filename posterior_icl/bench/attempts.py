"""Asking an oracle so that a prompt on which it misses its tolerance does not cost the other answers."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..batching import slices
from ..errors import ConvergenceError
from ..oracle import Posterior, PosteriorMean
from ..priors import Tasks
from ..risks import mean_squares
from .responses import label_log_probs

_MOST_NAMED = 10
_RARE_LABEL = 0.01  # a probability this small is not known to a small share of itself


@dataclass(frozen=True)
class Attempt:
    """An attempt is an oracle's answers [B, q]. An unconverged prompt has its last try, or NaN."""

    mean: np.ndarray
    std: np.ndarray
    mc_error: np.ndarray
    converged: np.ndarray  # [B]

    @property
    def claimed_error(self) -> np.ndarray:
        """The mean squared error [B] that the oracle expects of itself. It is NaN where it is unconverged."""
        # The Monte Carlo variance counts twice: it adds to the error, and the draws' own variance lacks it.
        claimed = mean_squares(self.std) + 2 * mean_squares(self.mc_error)
        return np.where(self.converged, claimed, np.nan)


def partial_posterior(oracle: PosteriorMean, *prompts: np.ndarray) -> tuple[Posterior, np.ndarray]:
    """Return the posterior of a batch, and which prompts converged. A call that is given up still raises."""
    converged = np.ones(len(prompts[0]), dtype=bool)
    try:
        return oracle.posterior(*prompts), converged
    except ConvergenceError as error:
        if error.prompts is None:
            raise
        converged[error.prompts] = False
        return error.posterior, converged


def attempt(oracle: PosteriorMean, tasks: Tasks) -> Attempt:
    posterior, converged = partial_posterior(oracle, tasks.x, tasks.y, tasks.x_query)
    return Attempt(posterior.mean, posterior.std, posterior.mc_error, converged)


def optional_attempt(oracle: PosteriorMean | None, tasks: Tasks) -> Attempt | None:
    """Return answers that only the conditional risk needs, or None if they are past the oracle's reach."""
    with suppress(ValueError, ConvergenceError):
        return attempt(oracle, tasks) if oracle else None
    return None


def log_densities(oracle: PosteriorMean, tasks: Tasks, converged: np.ndarray) -> np.ndarray:
    """Return the log densities [B, q] on the converged prompts, and NaN wherever there is none."""
    densities = np.full_like(tasks.y_query, np.nan)
    prompts = (each[converged] for each in (tasks.x, tasks.y, tasks.x_query, tasks.y_query))
    densities[converged] = _log_densities(oracle, *prompts)
    return densities


def _log_densities(oracle: PosteriorMean, *prompts: np.ndarray) -> np.ndarray:
    with suppress(ConvergenceError):
        return oracle.log_density(*prompts)
    # A density has a finer tolerance, and its error holds no other prompt's answer.
    densities = np.full_like(prompts[-1], np.nan)
    for row in range(len(densities)):
        with suppress(ConvergenceError):
            densities[row] = oracle.log_density(*(each[row : row + 1] for each in prompts))[0]
    return densities


def oracle_label_log_probs(oracle: PosteriorMean, tasks: Tasks, answer: Attempt) -> np.ndarray:
    """Return the log probabilities [B, q] of binary labels, which are NaN on an unconverged prompt.

    Most follow from the mean. For a label that the oracle found unlikely, its `log_density` looks closer.
    """
    log_probs = label_log_probs(answer.mean, tasks.y_query)
    log_probs[~answer.converged] = np.nan
    if oracle.method == "auto":
        rows, queries = np.nonzero(log_probs < np.log(_RARE_LABEL))
        for part in slices(len(rows), len(tasks.y)):
            at = rows[part], queries[part]
            prompts = tasks.x[at[0]], tasks.y[at[0]], tasks.x_query[at][:, None], tasks.y_query[at][:, None]
            closer = _log_densities(oracle, *prompts)[:, 0]
            log_probs[at] = np.where(np.isnan(closer), log_probs[at], closer)
    return log_probs


def named_prompts(positions: Iterable[object]) -> str:
    """Return words such as "prompts 3, 17"."""
    names = list(map(str, positions))
    others = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"prompt{'s' if len(names) > 1 else ''} {', '.join(names[:_MOST_NAMED])}{others}"
