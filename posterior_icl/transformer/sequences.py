"""How prompts are laid out as rows of tokens, which every network here takes in the same way.

A network maps `points` [B, T, d], `y` [B, m] and `lengths` [B] to a prediction for each token,
[B, T]. The first `lengths[b]` tokens of row b are its examples, and whatever `y` holds after them is
ignored. Without `lengths`, every row has m examples. A network with one query a sequence has
T = m + 1, its query straight after the examples and padding after that.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


def mark_examples(points: Tensor, y: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return which tokens are examples, and y with zero at the others: [B, T] each."""
    count, tokens, _ = points.shape
    position = torch.arange(tokens, device=points.device).expand(count, tokens)
    is_example = position < (y.shape[1] if lengths is None else lengths[:, None])
    return is_example, torch.where(is_example, functional.pad(y, (0, tokens - y.shape[1])), 0)


def input_matrix(points: Tensor, y: Tensor, lengths: Tensor | None, width: int) -> Tensor:
    """Build equation (5): rows (x, y, 0, ..., 0) for examples and (x, 0, ..., 0, 1) for the query."""
    is_example, responses = mark_examples(points, y, lengths)
    padded = functional.pad(responses[..., None], (0, width - points.shape[2] - 2))
    return torch.cat([points, padded, (~is_example)[..., None].to(points.dtype)], dim=2)


def first_keys(counts: Tensor, keys: int) -> Tensor:
    """Build an attention mask [B, 1, 1, keys] that shows row b its first `counts[b]` tokens."""
    return torch.arange(keys, device=counts.device) < counts[:, None, None, None]
