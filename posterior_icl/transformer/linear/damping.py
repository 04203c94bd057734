"""Shortening a layer's step where it would overshoot.

Without this, inputs that crowd together more than in training make the fit grow from layer to layer.
"""

from __future__ import annotations

import torch
from torch import Tensor

from posterior_icl.transformer.linear.attention import Attention
from posterior_icl.transformer.linear.features import State

_LEAST_TRUST = 1e-6


def step_damping(
    attention: Attention, state: State, change: Tensor, pooled_change: Tensor, pull: Tensor, trust: Tensor
) -> Tensor:
    """Return a factor [B, 1] for the `change`, which is near 1 for a change that is short enough."""
    # The change may not land further beyond the point that it is pulled to than it started before it.
    weighted = change / (trust + _LEAST_TRUST)
    fit_square = _dot(change, pooled_change)
    reach = (fit_square + _dot(change, weighted * (1 - trust))).abs() + attention.resolution
    damping = torch.tanh(2 * _dot(weighted, pull) / reach)

    # Nor may it raise the residuals by much more than the share of them that K coefficients can fit.
    residual_square = attention.residual_square(state.coefficients, state.pooled)[:, None]
    slack = residual_square * change.shape[1] / attention.n
    allowed = 2 * (damping * _dot(change, state.pooled) + slack)
    return damping * (allowed / (damping.square() * fit_square.abs() + attention.resolution)).clamp(0, 1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)
