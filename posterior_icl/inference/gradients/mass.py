"""A mass matrix that slows the few directions in which the likelihood is steep.

Under a target, the covariance of the log-likelihood's gradient is about its mean curvature. The prior's
curvature is 1.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_MOST_AXES = 128
_WORTH_AN_AXIS = 1.5  # a mass over that of the directions left
_LONGEST_GRADIENT = 4.0  # in medians, so that one stray particle does not set the masses
_ROUNDING = 1e-14  # of the largest eigenvalue


@dataclass(frozen=True)
class Mass:
    """A matrix with one eigenvalue for each of K orthonormal axes, and one more for all other directions."""

    axes: Tensor  # [latents, K]
    curvatures: (
        Tensor  # of the log-likelihood of one example, [K + 1], with that of the other directions last
    )

    def values(self, examples: float) -> Tensor:
        """Return the eigenvalues [K + 1] for the prior times the likelihood of so many examples."""
        return 1 + examples * self.curvatures

    def scaled(self, vectors: Tensor, factors: Tensor) -> Tensor:
        """Return `vectors` [M, latents], with each eigenspace times one of the `factors` [..., K + 1]."""
        rest = factors[..., -1:]
        result = vectors * rest
        if self.axes.shape[1]:
            result.addmm_((vectors @ self.axes).mul_(factors[..., :-1] - rest), self.axes.T)
        return result

    def squares(self, vectors: Tensor) -> Tensor:
        """Return the squared length [M, K + 1] of each vector in each eigenspace."""
        along = vectors @ self.axes
        rest = torch.addmm(vectors, along, self.axes.T, alpha=-1)
        return torch.cat([along, torch.linalg.vector_norm(rest, dim=1, keepdim=True)], dim=1).square_()


def fitted_mass(gradients: Tensor, examples: float) -> Mass:
    """Return the mass for the log-likelihood's gradients at N particles over T moves, [T, N, latents].

    They are scaled to one example, and the axes are chosen for a target that has so many `examples`. The
    first half of the particles gives the axes and the second their masses, which drops an axis that is
    steep by chance.
    """
    latents = gradients.shape[2]
    first, second = map(_deviations, gradients.chunk(2, dim=1))
    axes = _leading_axes(first, min(_MOST_AXES, latents - 1))
    along = (second @ axes).square_().mean(0)
    # Entry k is the mean curvature of the directions that the first k axes leave.
    taken = torch.cat([along.new_zeros(1), along.cumsum(0)])
    ranks = torch.arange(len(taken), device=first.device)
    left = (second.square().sum(1).mean() - taken).clamp_(min=0) / (latents - ranks)
    is_worth = 1 + examples * along > _WORTH_AN_AXIS * (1 + examples * left[1:])
    rank = int(torch.cat([ranks[:1], ranks[1:] * is_worth]).max())
    return Mass(axes[:, :rank].contiguous(), torch.cat([along[:rank], left[rank, None]]))


def _deviations(gradients: Tensor) -> Tensor:
    """Return gradients [T, N, latents] less the mean of their move, as [T × N, latents]."""
    lengths = torch.linalg.vector_norm(gradients, dim=2, keepdim=True)
    shares = (_LONGEST_GRADIENT * lengths.median() / lengths).clamp_(max=1)
    clipped = gradients * shares.nan_to_num_(0)
    return (clipped - clipped.mean(1, keepdim=True)).flatten(0, 1)


def _leading_axes(rows: Tensor, most: int) -> Tensor:
    """Return at most `most` leading right singular vectors of a matrix, as columns."""
    is_tall = len(rows) >= rows.shape[1]
    values, vectors = torch.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    count = min(most, int((values > _ROUNDING * values[-1]).sum()))
    leading = vectors.flip(1)[:, :count]
    return leading if is_tall else torch.linalg.qr(rows.T @ leading).Q
