"""Pre-LayerNorm encoders: the default one with many queries a sequence, and that of Section 5."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from posterior_icl.transformer.architecture import Architecture
from posterior_icl.transformer.sequences import (
    ACTIVATIONS,
    first_keys,
    input_matrix,
    mark_examples,
)

# Counted as one more squared deviation, so that a few equal responses still have a scale.
_SPREAD_FLOOR = 0.25


class Block(nn.Module):
    """A block is attention from every token to the first `keys` tokens, then a feed-forward layer."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        hidden = architecture.hidden
        # GPT-2 has biases and gains; the default encoder spends that time on a gate instead.
        affine = architecture.kind == "gpt2"
        self.heads = architecture.heads
        self.activation = ACTIVATIONS[architecture.activation]
        self.attention_norm = nn.LayerNorm(width, elementwise_affine=affine)
        self.query = nn.Linear(width, width, bias=affine)
        self.key_value = nn.Linear(width, 2 * width, bias=affine)
        self.attention_out = nn.Linear(width, width, bias=affine)
        self.feed_forward_norm = nn.LayerNorm(width, elementwise_affine=affine)
        self.expand = nn.Linear(width, hidden, bias=affine)
        self.gate = None if affine else nn.Linear(width, hidden, bias=False)
        self.contract = nn.Linear(hidden, width, bias=affine)

    def forward(self, tokens: Tensor, keys: int, visible: Tensor | None) -> Tensor:
        tokens = tokens + self._attend(self.attention_norm(tokens), keys, visible)
        return tokens + self._feed_forward(self.feed_forward_norm(tokens))

    def _attend(self, tokens: Tensor, keys: int, visible: Tensor | None) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)  # [B, heads, tokens, head width]
            for part in (self.query(tokens), *self.key_value(tokens[:, :keys]).chunk(2, dim=2))
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, visible)
        output: Tensor = self.attention_out(mixed.transpose(1, 2).flatten(2))
        return output

    def _feed_forward(self, tokens: Tensor) -> Tensor:
        hidden = self.activation(self.expand(tokens))
        output: Tensor = self.contract(hidden if self.gate is None else hidden * self.gate(tokens))
        return output


class _Stack(nn.Module):
    """A stack is a linear read-in, the blocks, and a linear read-out."""

    def __init__(self, architecture: Architecture, features: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.read_in = nn.Linear(features, architecture.width)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.layers))
        self.final_norm = nn.LayerNorm(architecture.width)
        self.read_out = nn.Linear(architecture.width, 1)

    def _transform(self, features: Tensor, keys: int, shown: Tensor | None) -> Tensor:
        visible = None if shown is None else first_keys(shown, keys)
        # Half precision would round y by more than the errors that are being measured.
        with torch.autocast(features.device.type, enabled=False):
            tokens = self.read_in(features)
        for block in self.blocks:
            tokens = block(tokens, keys, visible)
        with torch.autocast(features.device.type, enabled=False):
            output: Tensor = self.read_out(self.final_norm(tokens))
        return output[..., 0]


class Encoder(_Stack):
    """Every token attends to the examples alone, so one sequence answers any number of queries."""

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__(architecture, dim * (1 + 2 * architecture.frequencies) + 5)

    def forward(self, points: Tensor, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        is_example, responses = mark_examples(points, y, lengths)
        n = is_example.sum(1, keepdim=True).to(points.dtype)  # [B, 1]
        centre = responses.sum(1, keepdim=True) / n.clamp(min=1)
        deviations = (responses - centre) * is_example
        spread = ((deviations.square().sum(1, keepdim=True) + _SPREAD_FLOOR) / (n + 1)).sqrt()
        # What standardising takes away goes back in as features; softmax cannot count, so n too.
        scalars = torch.broadcast_tensors(
            deviations / spread,
            is_example.to(points.dtype) - 0.5,
            centre.asinh(),
            spread.log(),
            ((n + 1) / 32).log(),
        )
        features = torch.cat([2 * points, self._waves(points), torch.stack(scalars, dim=2)], dim=2)
        return centre + spread * self._transform(features, y.shape[1], lengths)

    def _waves(self, points: Tensor) -> Tensor:
        """Return sines and cosines of x, fainter as they get faster so that training starts smooth."""
        k = torch.arange(1, self.architecture.frequencies + 1, device=points.device)
        angles = torch.pi * points[..., None] * k  # [B, T, d, frequencies]
        return (torch.cat([angles.sin(), angles.cos()], dim=2) / k.to(points.dtype).sqrt()).flatten(2)


class Gpt2Encoder(_Stack):
    """This is the model of Section 5, which reads equation (5) in linearly and has no causal mask."""

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__(architecture, dim + 2)

    def forward(self, points: Tensor, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        features = input_matrix(points, y, lengths, self.read_in.in_features)
        return self._transform(features, points.shape[1], None if lengths is None else lengths + 1)
