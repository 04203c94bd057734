"""What the summary token reads in each layer."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from posterior_icl.transformer.linear.attention import Attention

TOTALS = 4

_SIGNED_KEYS = 16


class State(NamedTuple):
    """This is what one layer hands to the next, apart from the summary token. Each field is [B, K]."""

    coefficients: Tensor
    pooled: Tensor  # the mean over the examples of each key times the residual
    change: Tensor  # of the coefficients, in the last layer
    pooled_change: Tensor  # by which `pooled` fell then


def feature_count(keys: int) -> int:
    return 2 * keys + TOTALS + 2 * min(keys, _SIGNED_KEYS)


class Features:
    """The features are logarithms of sizes, in learned units, so that one network serves every n.

    The slowest keys also show their signs, which lets it learn a prior that is not Gaussian.
    """

    def __init__(self, attention: Attention, log_gains: Tensor, paces: Tensor) -> None:
        self._attention = attention
        self._slowest = paces.argsort(stable=True)[:_SIGNED_KEYS]
        gains = log_gains.exp().split([len(paces), len(paces), TOTALS])
        self._coefficient_gain = gains[0]
        self._pooled_gain = gains[1] * attention.n.sqrt()
        self._total_gain = gains[2].square()

    def __call__(self, state: State) -> tuple[Tensor, Tensor]:
        """Return all the features, and apart from them the sizes of the coefficients, [B, K]."""
        coefficients = self._coefficient_gain * state.coefficients
        pooled = self._pooled_gain * state.pooled
        sizes = coefficients.square().log1p()
        slowest_pooled = pooled.index_select(1, self._slowest)
        features = [
            sizes,
            pooled.square().log1p(),
            (self._total_gain * self._totals(state) + 1 / self._attention.n).log(),
            coefficients.index_select(1, self._slowest) / 3,
            slowest_pooled * (1 + slowest_pooled.square()).rsqrt(),
        ]
        return torch.cat(features, dim=1), sizes

    def _totals(self, state: State) -> Tensor:
        """Return the squared sizes of the residuals and of the last change, by example and by key."""
        dot = torch.linalg.vecdot
        totals = [
            self._attention.residual_square(state.coefficients, state.pooled),
            dot(state.pooled, state.pooled),
            dot(state.change, state.pooled_change),
            dot(state.change, state.change),
        ]
        return torch.stack(totals, dim=1).clamp(min=0)
