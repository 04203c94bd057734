"""Definitions 1 to 4 of Ma, Wang and Samworth, to the letter: no normalisation, no embedding.

Parameters start at zero, which makes every layer the identity, and have the paper's orientation
(tokens are rows and matrices act from the right), so a construction can be copied in as written.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from posterior_icl.transformer.architecture import Activation, Architecture
from posterior_icl.transformer.sequences import ACTIVATIONS, first_keys, input_matrix


class Attention(nn.Module):
    """This is Definition 1. `query`, `key` and `value` stack Q_h, K_h and V_h: [heads, width, width]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(heads, width, width))
        self.key = nn.Parameter(torch.zeros(heads, width, width))
        self.value = nn.Parameter(torch.zeros(heads, width, width))

    def forward(self, tokens: Tensor, visible: Tensor | None = None) -> Tensor:
        query, key, value = (
            torch.einsum("btw,hwv->bhtv", tokens, matrices) for matrices in (self.query, self.key, self.value)
        )
        # Each head is as wide as the model, so the default scale is the paper's 1/sqrt(d_model).
        return tokens + functional.scaled_dot_product_attention(query, key, value, visible).sum(1)


class FeedForward(nn.Module):
    """This is Definition 2. `first`, `second` and `bias` are W_1, W_2 and v."""

    def __init__(self, width: int, hidden: int, activation: Activation) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.zeros(width, hidden))
        self.second = nn.Parameter(torch.zeros(hidden, width))
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.activation = ACTIVATIONS[activation]

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.activation(tokens @ self.first + self.bias) @ self.second


class Block(nn.Module):
    """This is Definition 3: attention, and then a feed-forward layer."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.attention = Attention(width, architecture.heads)
        self.feed_forward = FeedForward(width, architecture.hidden, architecture.activation)

    def forward(self, tokens: Tensor, visible: Tensor | None = None) -> Tensor:
        output: Tensor = self.feed_forward(self.attention(tokens, visible))
        return output


class DefinitionTransformer(nn.Module):
    """This is Read ∘ TF of Definition 4, on the input matrix (5). `TransformerPredictor` applies clip_R."""

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__()
        if architecture.width < dim + 2:
            raise ValueError(f"width must be at least dim + 2 = {dim + 2} to hold equation (5)")
        self.architecture = architecture
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.layers))

    def forward(self, points: Tensor, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        tokens = input_matrix(points, y, lengths, self.architecture.width)
        visible = None if lengths is None else first_keys(lengths + 1, points.shape[1])
        for block in self.blocks:
            tokens = block(tokens, visible)
        return tokens[..., points.shape[2]]
