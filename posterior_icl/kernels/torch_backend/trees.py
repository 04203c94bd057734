"""The sums over the cells of decision trees. Their namesakes in `numba_backend` give the shapes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...batching import slices


def pool_cells(
    points: Tensor, sources: Tensor, sides: Tensor, subsets: Tensor, starts: Tensor, cells: int, budget: int
) -> Tensor:
    _, prompts, _, size = points.shape
    members, counts, offsets, squares = points.new_zeros(4, prompts, cells)
    for part in slices(len(subsets), budget // max(prompts * size, 1)):
        own = _locate(sides, subsets[part], starts[part]).flatten(1).expand(prompts, -1)
        count, mean, square = points[:, :, sources[part]].flatten(2)
        # Deviations are from the cell's largest value. A point that stands for no examples has none.
        members.scatter_reduce_(1, own, mean.where(count > 0, -math.inf), "amax", include_self=False)
        offset = (mean - members.gather(1, own)).where(count > 0, 0.0)
        weighted = count * offset
        counts.scatter_add_(1, own, count)
        offsets.scatter_add_(1, own, weighted)
        squares.scatter_add_(1, own, square.addcmul(weighted, offset))
    shifts = offsets / counts.clamp(min=1)
    return torch.stack([counts, (members + shifts).where(counts > 0, 0.0), squares - offsets * shifts])


def pass_up(below: Tensor, halves: Tensor) -> Tensor:
    return _split_evidence(below, halves).logsumexp(2) - math.log(halves.shape[1])


def pass_down(probabilities: Tensor, below: Tensor, halves: Tensor) -> Tensor:
    shares = (probabilities[..., None] * _split_evidence(below, halves).softmax(2)).flatten(1)
    out = torch.zeros_like(below)
    for children in halves.unbind(2):
        out.scatter_add_(1, children.flatten().long().expand_as(shares), shares)
    return out


def moments(
    probabilities: Tensor,
    means: Tensor,
    variances: Tensor,
    sides: Tensor,
    subsets: Tensor,
    starts: Tensor,
    budget: int,
) -> tuple[Tensor, Tensor]:
    prompts, _, points = sides.shape
    mean, variance = means.new_empty(2, prompts, points)
    for part in slices(points, budget // (prompts * len(subsets))):
        own = _locate(sides[..., part], subsets, starts[:-1])
        weights, centres, spreads = (
            each.gather(1, own.flatten(1)).view_as(own) for each in (probabilities, means, variances)
        )
        mean[:, part] = (weights * centres).sum(1)
        variance[:, part] = (weights * ((centres - mean[:, None, part]).square_() + spreads)).sum(1)
    return mean, variance


def _locate(sides: Tensor, subsets: Tensor, starts: Tensor) -> Tensor:
    """Return the cell [B, S, N] of each subset that each point lies in."""
    padded = pad(sides, (0, 0, 0, 1)).int()  # the coordinate -1, which fills up a subset, adds no bit
    places = padded[:, subsets[:, 0]]
    for bit in range(1, subsets.shape[1]):
        places.add_(padded[:, subsets[:, bit]], alpha=2**bit)
    return starts[:, None] + places


def _split_evidence(below: Tensor, halves: Tensor) -> Tensor:
    """Return the log evidence [B, C, d] of each split of each node."""
    left, right = (below.index_select(1, children.flatten()) for children in halves.unbind(2))
    return (left + right).view(len(below), *halves.shape[:2])
