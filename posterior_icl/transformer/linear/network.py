"""Layers of linear attention to the examples' residuals, steered by one summary token.

A token at x holds the fit keys(x)ᵀ coefficients, and an example's value is its response less that fit. Each
layer pools those values by key, the summary token reads how large they are, and its gates set how the
coefficients change. Queries only read the coefficients, so they cannot see each other.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from posterior_icl.errors import LimitError
from posterior_icl.transformer.architecture import Architecture
from posterior_icl.transformer.linear.attention import Attention, times
from posterior_icl.transformer.linear.block import Block, Gates, gate_sizes, normalised
from posterior_icl.transformer.linear.damping import step_damping
from posterior_icl.transformer.linear.examples import Examples, node_count, plain_examples
from posterior_icl.transformer.linear.features import TOTALS, Features, State, feature_count
from posterior_icl.transformer.linear.keys import Keys, key_paces

MAX_DIM = 3
MAX_KEY_VALUES = 2**27  # that the keys of a condensed prompt hold

_LENGTH_FEATURES = 2


class Fit(NamedTuple):
    """This is what the layers conclude from the examples of B prompts."""

    coefficients: Tensor  # [B, K]
    log_risk: Tensor  # [B], the network's guess at its own squared error; only the loss reads it


class LinearTransformer(nn.Module):
    """The layers share their keys and their block, and each has its own biases."""

    unit: Tensor  # of y, which training does not change

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__()
        keys = architecture.width**dim
        if dim > MAX_DIM:
            raise LimitError(f"the 'linear' architecture takes dim up to {MAX_DIM}, not {dim}; use 'encoder'")
        if (values := keys * node_count(dim, architecture.frequencies)) > MAX_KEY_VALUES:
            raise LimitError(
                f"width^dim × (4 × frequencies + 1)^dim is {values:,}, and the limit for the 'linear' "
                f"architecture is {MAX_KEY_VALUES:,}; lower the width and the frequencies"
            )
        hidden = architecture.hidden
        layers = architecture.layers
        self.architecture = architecture
        self.keys = Keys(architecture, dim)
        self.blocks = Block(architecture, keys, feature_count(keys))  # the name under which Muon looks
        self.read_in = nn.Linear(2 * keys + _LENGTH_FEATURES, hidden)
        self.read_risk = nn.Linear(hidden, 1)
        self.register_buffer("unit", torch.ones(()))
        self.start = nn.Parameter(torch.zeros(keys))
        self.log_gains = nn.Parameter(torch.zeros(2 * keys + TOTALS))
        self.trust_bias = nn.Parameter(torch.zeros(keys))
        self.layer_embeddings = nn.Parameter(torch.zeros(layers, hidden))
        self.gate_biases = nn.Parameter(torch.zeros(layers, sum(gate_sizes(keys, hidden))))
        self.size_weights = nn.Parameter(torch.zeros(layers, keys))

    def forward(self, points: Tensor, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.predict(self.fit(plain_examples(points, y, lengths)).coefficients, points)

    def predict(self, coefficients: Tensor, points: Tensor) -> Tensor:
        """Return the fit [B, q] at the points [B, q, d], or at shared ones [q, d]."""
        return times(coefficients, self.keys(points).mT)

    def fit(self, examples: Examples) -> Fit:
        """Run the layers on the examples."""
        paces = key_paces(self.keys.amplitudes)
        start = self.start / paces.square()
        scaled = examples._replace(sums=examples.sums / self.unit, squares=examples.squares / self.unit**2)
        attention = Attention(self.keys(examples.points), scaled, start)
        read = Features(attention, self.log_gains, paces)
        log_n = attention.n.log()
        length_features = [log_n / 3 - 2, 8 / attention.n]  # each within a few units of 0
        summary = self.read_in(torch.cat([attention.coverage(), *length_features], dim=1))
        trust_bias = self.trust_bias + log_n
        zeros = torch.zeros_like(attention.pooled_responses)
        state = State(zeros, attention.pooled_responses, zeros, zeros)
        layers = zip(self.layer_embeddings, self.gate_biases, self.size_weights, strict=True)
        for embedding, gate_bias, size_weight in layers:
            features, sizes = read(state)
            summary = self.blocks.summarise(summary + embedding, features)
            gates = self.blocks.gates(summary, gate_bias)
            trust = torch.sigmoid(gates.trust + trust_bias + size_weight * sizes)
            state = self._step(attention, state, gates, trust)
        log_risk = self.read_risk(normalised(summary)) - log_n
        return Fit(self.unit * (start + state.coefficients), log_risk[:, 0] + 2 * self.unit.log())

    def _step(self, attention: Attention, state: State, gates: Gates, trust: Tensor) -> State:
        """Move each coefficient towards the share `trust` of what the examples ask of it."""
        pull = trust * (state.pooled + state.coefficients) - state.coefficients
        change = self.blocks.propose(gates, trust, pull, state.change)
        pooled_change = attention.pool_fit(change)
        damping = step_damping(attention, state, change, pooled_change, pull, trust)
        change = damping * change
        pooled_change = damping * pooled_change
        return State(state.coefficients + change, state.pooled - pooled_change, change, pooled_change)
