"""The feed-forward part of the linear transformer, which decides how each layer changes the fit."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from posterior_icl.transformer.architecture import Architecture
from posterior_icl.transformer.sequences import ACTIVATIONS

_LONGEST_STEP = 4
_MOST_MOMENTUM = 2


class Gates(NamedTuple):
    """These are what the summary token tells one layer, before any squashing."""

    trust: Tensor  # [B, K], in the examples, as against a coefficient of zero
    step: Tensor  # [B, K]
    mixing: Tensor  # [B, hidden]
    common_step: Tensor  # [B, 1]
    momentum: Tensor  # [B, 1]


def gate_sizes(keys: int, hidden: int) -> list[int]:
    """Return the size of each field of `Gates`."""
    return [keys, keys, hidden, 1, 1]


class Block(nn.Module):
    """A block has one gated feed-forward layer for the summary token, and one for the keys' values."""

    def __init__(self, architecture: Architecture, keys: int, features: int) -> None:
        super().__init__()
        hidden = architecture.hidden
        self.activation = ACTIVATIONS[architecture.activation]
        self.sizes = gate_sizes(keys, hidden)
        self.read = nn.Linear(features, hidden, bias=False)
        self.expand = nn.Linear(hidden, 2 * hidden, bias=False)
        self.contract = nn.Linear(hidden, hidden, bias=False)
        self.gate = nn.Linear(hidden, sum(self.sizes), bias=False)
        self.mix_in = nn.Linear(keys, hidden, bias=False)
        self.mix_out = nn.Linear(hidden, keys, bias=False)

    def summarise(self, summary: Tensor, features: Tensor) -> Tensor:
        """Return the summary token [B, hidden] once it has read a layer's `features`."""
        summary = summary + self.read(features)
        hidden, gate = self.expand(normalised(summary)).chunk(2, dim=1)
        update: Tensor = self.contract(self.activation(hidden) * gate)
        return summary + update

    def gates(self, summary: Tensor, bias: Tensor) -> Gates:
        return Gates(*(self.gate(normalised(summary)) + bias).split(self.sizes, dim=1))

    def propose(self, gates: Gates, trust: Tensor, pull: Tensor, last_change: Tensor) -> Tensor:
        """Return a change of the coefficients [B, K].

        It is linear in `pull` and `last_change`, which nothing normalises, so small residuals stay precise.
        """
        own = _LONGEST_STEP * torch.sigmoid(gates.step + gates.common_step) * pull
        mixed: Tensor = trust * self.mix_out(self.mix_in(pull) * gates.mixing)
        carried = _MOST_MOMENTUM * torch.sigmoid(gates.momentum) * last_change
        return own + mixed + carried


def normalised(summary: Tensor) -> Tensor:
    # The default epsilon depends on the dtype, and training and prediction use different ones.
    return functional.rms_norm(summary, summary.shape[1:], eps=1e-6)
