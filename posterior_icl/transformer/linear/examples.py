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

# The measured points at which condensing starts to pay. On a line, it costs little for each example.
_NODES_AN_EXAMPLE_ON_A_LINE = 16
_NODES_AN_EXAMPLE = 2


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
    return node_count(dim, frequencies) <= n * (_NODES_AN_EXAMPLE if dim > 1 else _NODES_AN_EXAMPLE_ON_A_LINE)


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
    if dim == 1:
        (weights,) = sum_examples(partial(_line_spectra, top), x, y, 16 * math.isqrt(top), budget)
    else:
        (weights,) = sum_examples(partial(_spectra, top), x, y, 4 * side ** (dim - 1), budget)
    for _ in range(dim):
        pairs = weights.contiguous().unflatten(-1, (-1, 2))
        weights = torch.fft.irfft(torch.view_as_complex(pairs), side).movedim(-1, 2)
    counts, sums = weights.flatten(2).unbind(1)
    axis = torch.arange(side, dtype=x.dtype, device=x.device) * (2 / side)
    nodes = torch.cartesian_prod(*[axis] * dim).reshape(-1, dim)
    return Examples(nodes, counts, sums, y.square().sum(1))


def _spectra(top: int, x: Tensor, y: Tensor) -> list[Tensor]:
    """Return the sums of 1 and of y times a wave of each coordinate, [B, 2, waves, ..., waves].

    The waves are the real and the imaginary part of exp(-iπkx), for each k from 0 to `top`.
    """
    *leading, last = (torch.view_as_real(_powers(axis, top + 1)).mT.flatten(1, 2) for axis in x.unbind(2))
    products = torch.stack([torch.ones_like(y), y], dim=1)
    for waves in leading:
        products = (products[:, :, None] * waves[:, None]).flatten(1, 2)
    return [(products @ last.mT).reshape(len(x), 2, *[last.shape[1]] * x.shape[2])]


def _line_spectra(top: int, x: Tensor, y: Tensor) -> list[Tensor]:
    """Return `_spectra` for d = 1 from few waves, by writing k as a multiple of a stride plus a remainder."""
    stride = math.isqrt(top) + 1
    multiples = _powers(stride * x[..., 0], stride)
    remainders = _powers(x[..., 0], stride).mT
    spectra = torch.stack([multiples @ remainders, (multiples * y[:, None]) @ remainders], dim=1)
    return [torch.view_as_real(spectra).flatten(2)]


def _powers(x: Tensor, count: int) -> Tensor:
    """Return exp(-iπkx) for each k below `count`: [B, count, n] for x [B, n]."""
    angles = -torch.pi * x
    wave = torch.complex(angles.cos(), angles.sin())
    powers = wave.new_empty(len(x), count, x.shape[1])
    powers[:, 0] = 1
    for k in range(1, count):  # several times as fast as `cumprod`
        torch.mul(powers[:, k - 1], wave, out=powers[:, k])
    return powers
