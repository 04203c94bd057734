"""The prompts of a call that could not meet the tolerance, which are reported once the others are done."""

import numpy as np

from ..errors import ConvergenceError
from .posterior import Posterior

# Past this many, and this share of a call, the fault lies with the data or the prior, and waiting is no use.
_FEW, _FEW_IN_A_CALL = 16, 0.01
_NAMED = 10

Shortfalls = dict[int, ConvergenceError]  # by the position of the prompt


def check_few(shortfalls: Shortfalls, prompts: int) -> None:
    """Give up on a call of so many `prompts` if too many of them have failed."""
    if len(shortfalls) > _FEW + _FEW_IN_A_CALL * prompts:
        raise _summary(shortfalls.copy(), "So many prompts failed that the rest were not tried")


def shortfall_error(shortfalls: Shortfalls, posterior: Posterior) -> ConvergenceError:
    """Return the error that names the prompts, and holds the answers to all the others."""
    outcome = f"Of {len(posterior.mean):,} prompt(s), these failed, and the error's `posterior` has the rest"
    error = _summary(shortfalls, outcome)
    error.prompts = np.array(sorted(shortfalls))
    error.posterior = posterior
    return error


def _summary(shortfalls: Shortfalls, outcome: str) -> ConvergenceError:
    rows = sorted(shortfalls)
    first = shortfalls[rows[0]]
    named = ", ".join(map(str, rows[:_NAMED])) + (", ..." if len(rows) > _NAMED else "")
    error = ConvergenceError(f"{first}. {outcome}: number {named}")
    error.diagnostic = first.diagnostic
    return error
