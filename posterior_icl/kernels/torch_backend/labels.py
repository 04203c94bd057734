"""The kernels for labels and counts, on tensors. Their namesakes in `numba_backend` give the shapes."""

import torch
from torch import Tensor

from .. import links


def match_sites(link: int, y: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
    return links.matched_site(link, y, *state)


def corrections(link: int, sites: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    values, derivatives = links.correction(link, sites[..., None].unbind(2), gaps)
    return values.sum(1), derivatives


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
    def by_run(values: Tensor) -> Tensor:
        return values.unflatten(2, weights.shape[1:])

    origins = links.response_moments(link, centres, deviations, torch.zeros_like(centres))[0][..., None]
    f = centres[..., None] + gaps
    means, variances = links.response_moments(link, f, deviations[..., None], noise[:, None])
    offsets = by_run(means - origins)
    weighted = weights[:, None] * offsets
    run_offsets = weighted.sum(3)
    within = (weighted * offsets + weights[:, None] * by_run(variances)).sum(3) - run_offsets**2
    return (origins + run_offsets).mT, (shares[:, None] * within).sum(2)
