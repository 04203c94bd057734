"""Importance weights: normalising, effective sample size and resampling, along the last axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from ..errors import ConvergenceError


@dataclass(frozen=True)
class Weights:
    normalised: Any  # [..., N]
    log_total: Any  # [...]

    @classmethod
    def from_log(cls, log_weights: Any, axis: int = -1) -> "Weights":
        """Rows that are all -inf get zero weights, and NaN spreads; `check_evidence` reports both."""
        xp = array_namespace(log_weights)
        top = xp.max(log_weights, axis=axis, keepdims=True)
        empty = top == -np.inf
        weights = xp.exp(log_weights - xp.where(empty, 0.0, top))
        total = xp.where(empty, 1.0, xp.sum(weights, axis=axis, keepdims=True))
        return cls(weights / total, xp.squeeze(top + xp.log(total), axis=axis))

    @property
    def ess(self) -> Any:
        return 1 / ((self.normalised * self.normalised).sum(-1) + 1e-300)

    def resample(self, uniform: Any, count: int) -> Any:
        """Systematic resampling with one uniform a row: `count` positions in each row."""
        xp, place = array_namespace(uniform), device(uniform)
        *rows, size = self.normalised.shape
        cumulative = xp.cumulative_sum(xp.reshape(self.normalised, (-1, size)), axis=1)
        # Row r is searched on [2r, 2r + 1), so that one sorted search serves them all.
        row = xp.arange(len(cumulative), device=place)[:, None]
        points = (xp.arange(count, device=place) + xp.reshape(uniform, (-1, 1))) / count * (1 - 1e-9)
        cumulative = xp.reshape(cumulative / (cumulative[:, -1:] + 1e-300) + 2 * row, (-1,))
        found = xp.searchsorted(cumulative, points + 2 * row, side="right") - size * row
        return xp.reshape(xp.clip(found, 0, size - 1), (*rows, count))


def check_evidence(log_evidence: np.ndarray) -> None:
    if np.isfinite(log_evidence).all():
        return
    if np.isnan(log_evidence).any() or (log_evidence == np.inf).any():
        raise ConvergenceError(
            "a log-weight is NaN or +inf: a drawn function or its likelihood is not finite"
        )
    raise ConvergenceError("every log-weight is -inf: no draw gives the prompt any likelihood")
