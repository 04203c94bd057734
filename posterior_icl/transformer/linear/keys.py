"""The keys of linear attention: learned functions of x, which also serve as its queries."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from posterior_icl.priors import Prior
from posterior_icl.priors.inputs import probe_generator
from posterior_icl.prompts import is_in_cube
from posterior_icl.transformer.architecture import Architecture

_PROBES = 4096


class Keys(nn.Module):
    """Each axis has `width` learned sums of sines and cosines, and a key is a product of one from each."""

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__()
        self.frequencies = architecture.frequencies
        self.amplitudes = nn.Parameter(torch.zeros(dim, 2, self.frequencies + 1, architecture.width))

    def forward(self, points: Tensor) -> Tensor:
        """Return the keys [..., K] of the points [..., d]."""
        k = torch.arange(self.frequencies + 1).to(points)
        tables = self.amplitudes * _amplitude_units(self.amplitudes)
        keys = points.new_ones(*points.shape[:-1], 1)
        for coordinate, (cosines, sines) in zip(points.unbind(-1), tables, strict=True):
            angles = torch.pi * coordinate[..., None] * k
            factors = angles.cos() @ cosines + angles.sin() @ sines
            keys = (keys[..., None] * factors[..., None, :]).flatten(-2)
        return keys


def has_inputs_in_cube(prior: Prior) -> bool:
    """Tell whether the prior's inputs lie where the keys are trained. Further out, keys repeat."""
    return is_in_cube(prior.draw_inputs(probe_generator(), _PROBES))


def key_paces(amplitudes: Tensor) -> Tensor:
    """Return 1 plus the frequency that each key has before training, [K]."""
    dim, _, _, width = amplitudes.shape
    orders = torch.cartesian_prod(*[torch.arange(width).to(amplitudes)] * dim)
    return 1 + orders.reshape(-1, dim).square().sum(1).sqrt()


def cosine_amplitudes(shape: torch.Size) -> Tensor:
    """Return the amplitudes that make the j-th function of each axis cos(πjx), with a mean square of 1."""
    amplitudes = torch.zeros(shape)
    amplitudes[:, 0] = 2**0.5 * torch.eye(*shape[2:])
    amplitudes[:, 0, 0, 0] = 1
    return amplitudes / _amplitude_units(amplitudes)


def _amplitude_units(amplitudes: Tensor) -> Tensor:
    """Return the unit in which each amplitude is stored, [frequencies + 1, width].

    The optimiser moves all entries about equally. In these units its noise does not roughen the slow keys,
    which carry most of g and must be right to a part in ten thousand.
    """
    wave, key = (torch.arange(1, size + 1).to(amplitudes) for size in amplitudes.shape[2:])
    return (key / wave[:, None]).clamp(max=1).square()
