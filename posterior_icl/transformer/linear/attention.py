"""Linear attention from the keys to the examples."""

from __future__ import annotations

import torch
from torch import Tensor

from posterior_icl.transformer.linear.examples import Examples

_ROUNDING = 1e-5  # of the mean squared response, added to a difference of two sums so as to hide its rounding
_RESOLUTION = 1e-14  # of the same: a smaller squared change is lost in float32
_TINY = 1e-18


class Attention:
    """This is linear attention to the examples, whose responses are measured from the learned `start`."""

    def __init__(self, keys: Tensor, examples: Examples, start: Tensor) -> None:
        self.n = examples.counts.sum(1, keepdim=True).clamp(min=1)  # [B, 1]
        self._keys = keys
        self._shares = examples.counts / self.n
        first_fit = keys @ start
        responses = examples.sums / self.n
        residuals = responses - self._shares * first_fit
        self.pooled_responses = times(residuals, keys)
        explained = torch.linalg.vecdot(first_fit, responses + residuals)
        self.mean_square = examples.squares / self.n[:, 0] * (1 + _ROUNDING) - explained
        self.resolution = _RESOLUTION * self.mean_square.detach()[:, None] + _TINY  # [B, 1]

    def pool_fit(self, coefficients: Tensor) -> Tensor:
        """Return the mean over the examples of each key times the fit that these coefficients give."""
        return times(self._shares * times(coefficients, self._keys.mT), self._keys)

    def residual_square(self, coefficients: Tensor, pooled: Tensor) -> Tensor:
        """Return the mean squared residual [B] of these coefficients, given their `pooled` residuals."""
        explained: Tensor = torch.linalg.vecdot(coefficients, self.pooled_responses + pooled)
        return (self.mean_square - explained).clamp(min=0)

    def coverage(self) -> Tensor:
        """Return features [B, 2K] of where the examples lie, from the mean and mean square of each key."""
        moments = times(self._shares, self._keys), times(self._shares, self._keys.square()) - 1
        return torch.cat(moments, dim=1).asinh()


def times(rows: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each of the rows [B, a] by its own matrix [B, a, b], or by a shared one [a, b]."""
    return rows @ matrices if matrices.ndim == 2 else (rows[:, None] @ matrices)[:, 0]
