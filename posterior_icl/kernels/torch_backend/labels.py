"""The kernels for labels and counts, on tensors. Their namesakes in `numba_backend` give the shapes."""

import torch
from torch import Tensor

from .. import links, tilted


def match_sites(link: int, y: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
    return tilted.matched_site(link, y, *state)


def corrections(link: int, sites: Tensor, sharpness: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    values, derivatives = links.correction(link, sites[..., None].unbind(2), sharpness[..., None], gaps)
    return values.sum(1), derivatives


def mirrored_corrections(link: int, sites: Tensor, gaps: Tensor) -> Tensor:
    site = sites[..., None].unbind(2)
    return torch.stack([links.correction(link, site, 1.0, each)[0].sum(1) for each in (gaps, -gaps)], dim=1)


def turn(positions: Tensor, momenta: Tensor, forces: Tensor, steps: Tensor) -> None:
    kick, cosine, sine = steps[:, :, None].unbind(1)
    kicked = torch.addcmul(momenta, kick, forces)
    momenta.copy_(cosine * kicked - sine * positions)
    positions.mul_(cosine).addcmul_(sine, kicked)


def response_moments(
    link: int,
    centres: Tensor,
    deviations: Tensor,
    gaps: Tensor,
    noise: Tensor,
    weights: Tensor,
    shares: Tensor,
) -> tuple[Tensor, Tensor]:
    _, runs, sides, _ = weights.shape
    origins = links.response_moments(link, centres, deviations, torch.zeros_like(centres))[0]
    by_run = gaps.unflatten(2, (runs, 1, -1))
    f = centres[..., None, None, None] + torch.cat([by_run, -by_run][:sides], dim=3)
    noise = noise[:, None].unflatten(2, (runs, 1, -1))
    means, variances = links.response_moments(link, f, deviations[..., None, None, None], noise)
    offsets = means - origins[..., None, None, None]
    weighted = weights[:, None] * offsets
    run_offsets = weighted.sum((3, 4))
    within = (weighted * offsets + weights[:, None] * variances).sum((3, 4)) - run_offsets**2
    return (origins[..., None] + run_offsets).mT, (shares[:, None] * within).sum(2)
