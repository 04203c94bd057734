"""Examples as weighted tokens.

Linear attention only ever sums over the examples. Those that share an input can therefore be one token with
a count, and a long prompt can be swapped for a short one that has the same sums.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from posterior_icl.batching import sum_examples
from posterior_icl.transformer.sequences import mark_examples

# A node serves every prompt of a batch, which makes it about this much cheaper than an example.
_NODES_AN_EXAMPLE = 16


class Examples(NamedTuple):
    """These are the examples of B prompts, as M tokens for each."""

    points: Tensor  # [B, M, d], or [M, d] if the prompts share them
    counts: Tensor  # [B, M], the number of examples at each point
    sums: Tensor  # [B, M], of their responses
    squares: Tensor  # [B], the sum of all the squared responses


def plain_examples(points: Tensor, y: Tensor, lengths: Tensor | None = None) -> Examples:
    """Make one token of each of the `points`, which are laid out as `sequences.py` describes."""
    is_example, responses = mark_examples(points, y, lengths)
    return Examples(points, is_example.to(points.dtype), responses, responses.square().sum(1))


def is_worth_condensing(n: int, dim: int, frequencies: int) -> bool:
    """Tell whether the tokens of `condensed_examples` are cheaper to attend to than the examples are."""
    return node_count(dim, frequencies) <= _NODES_AN_EXAMPLE * n


def node_count(dim: int, frequencies: int) -> int:
    """Count the tokens of `condensed_examples`."""
    return int((4 * frequencies + 1) ** dim)


def condensed_examples(x: Tensor, y: Tensor, frequencies: int, budget: int) -> Examples:
    """Replace the examples x [B, n, d] and y [B, n] by tokens on a fixed grid, without changing any answer.

    Attention sums products of two keys, which are waves of period 2 up to twice the `frequencies`. The
    examples' Fourier coefficients settle every such sum, and their inverse transform gives weights on a grid
    with the same coefficients. Those weights may be fractions, or negative.
    """
    dim = x.shape[2]
    top = 2 * frequencies
    side = 2 * top + 1
    values_each = 8 * (math.isqrt(top) + 1 if dim == 1 else side ** (dim - 1))
    (spectra,) = sum_examples(partial(_spectra, top), x, y, values_each, budget)
    spectra = spectra.reshape(len(x), 2, *[side] * (dim - 1), -1)
    counts, sums = torch.fft.irfftn(spectra, s=[side] * dim).flatten(2).unbind(1)
    axis = torch.arange(side, dtype=x.dtype, device=x.device) * (2 / side)
    nodes = torch.cartesian_prod(*[axis] * dim).reshape(-1, dim)
    return Examples(nodes, counts, sums, y.square().sum(1))


def _spectra(top: int, x: Tensor, y: Tensor) -> list[Tensor]:
    """Return Σ exp(-iπkᵀx) and Σ y exp(-iπkᵀx), in the order of k that `irfftn` takes: [B, 2, ...]."""
    slow, fast = _wave_factors(top, x)
    weighted = torch.cat([slow, slow * y[..., None]], dim=2)
    return [weighted.mT @ fast]


def _wave_factors(top: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return two sets of waves whose products are all the waves, so that one matrix product sums them."""
    angles = -torch.pi * x
    *leading, last = torch.complex(angles.cos(), angles.sin()).unbind(2)
    if not leading:  # k = a × stride + b
        stride = math.isqrt(top) + 1
        fast = torch.linalg.vander(last, N=stride)
        return torch.linalg.vander(fast[..., -1] * last, N=stride), fast
    slow = torch.ones_like(last)[..., None]
    for wave in leading:
        rising = torch.linalg.vander(wave, N=top + 1)
        both_signs = torch.cat([rising, rising[..., 1:].flip(2).conj()], dim=2)
        slow = (slow[..., None] * both_signs[..., None, :]).flatten(2)
    return slow, torch.linalg.vander(last, N=top + 1)
