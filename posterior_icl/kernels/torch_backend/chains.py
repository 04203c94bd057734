"""Chains of tensor operations with no loop over prompts or wait for the device, which can each be fused."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..truncated import draw_truncated, matched_site, window


def match_sites(state: Tensor, ranges: Tensor, nodes: Tensor, weights: Tensor) -> Tensor:
    mean, variance, slope, site = state.unbind()
    low, high = ranges.unbind()
    cavity, middle, half, linear, quadratic = window(mean, variance, slope, site, low, high)
    density = (nodes * (linear[..., None] + nodes * quadratic[..., None])).exp() * weights
    first, second = ((density * nodes**power).sum(-1) / density.sum(-1) for power in (1, 2))
    return torch.stack(matched_site(mean, variance, slope, high - low, cavity, middle, half, first, second))


def draw_coordinate(settings: Tensor, pivot: Tensor, pull: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    precision, slope, low, high = settings[..., None].unbind(1)
    draw, log_weight = draw_truncated(precision, slope - pivot[:, None] * pull, low, high, uniform)
    return draw, log_weight - 0.5 * pull * pull


def squared_errors(values: Tensor, y: Tensor) -> Tensor:
    return (values - y[..., None]).square_().sum(1)


def series_values(coefficients: Tensor, rows: Tensor, t: Tensor, table: Tensor, level: int) -> Tensor:
    places, values = taps(t, table, level)
    flat = places[..., 0, :]
    for axis in range(1, t.shape[-1]):
        flat = (flat[..., :, None] * (2**level + table.shape[1] - 1) + places[..., axis, None, :]).flatten(-2)
    return (
        coefficients.take(flat + coefficients.shape[1] * rows[:, None, None]) * tensor_product(values)
    ).sum(-1)


def link_features(frames: Tensor, x: Tensor, y: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """Read `table` [cells + 1] * p + [m] at each frame's projections.

    Returns:
        The features with y as a last one, [B, N, n, m + 1], and their slopes in Uᵀx, [B, p, N, n, m].
    """
    cells = len(table) - 1
    rows = table.flatten(0, -2)
    scaled = (x[:, None] @ frames + 1).mT * (cells / 2)  # [B, p, N, n]
    cell = scaled.long().clamp_(0, cells - 1)
    inside = (scaled - cell)[..., None]

    def along_last_axis(corner: Tensor) -> tuple[Tensor, Tensor]:
        low = embedding(corner, rows)
        rise = embedding(corner + 1, rows) - low
        return low + inside[:, -1] * rise, rise

    if frames.shape[1] == 1:
        features, rise = along_last_axis(cell[:, 0])
        rises = rise[:, None]
    else:
        corner = cell[:, 0] * (cells + 1) + cell[:, 1]
        near, near_rise = along_last_axis(corner)
        far, far_rise = along_last_axis(corner + cells + 1)
        features = torch.lerp(near, far, inside[:, 0])
        rises = torch.stack([far - near, torch.lerp(near_rise, far_rise, inside[:, 0])], dim=1)
    responses = y[:, None, :, None].expand(*features.shape[:-1], 1)
    return torch.cat([features, responses], dim=-1), rises * (cells / 2)


def link_force(
    features: Tensor, slopes: Tensor, fits: Tensor, shares: Tensor, precisions: Tensor, x: Tensor
) -> Tensor:
    """Return the force [B, p, d, N], from each component's fit [B, C, N, m, 1] and share [B, C, N]."""
    fit = (shares[..., None, None] * fits).sum(1)
    residuals = features[..., -1:] - features[..., :-1] @ fit
    pulls = (slopes @ fit[:, None] * residuals[:, None])[..., 0]
    return (pulls @ x[:, None]).mT * (precisions @ shares)[:, None, None]


def taps(t: Tensor, table: Tensor, level: int) -> tuple[Tensor, Tensor]:
    """Return the positions and values of the non-zero translates at each coordinate: both [*t.shape, W]."""
    steps = len(table) - 1
    scaled = t * 2**level
    cell = scaled.long().clamp_(0, 2**level - 1)
    offset = (scaled - cell) * steps
    row = offset.long().clamp_(0, steps - 1)
    values = torch.lerp(embedding(row, table), embedding(row + 1, table), (offset - row)[..., None])
    return cell[..., None] + torch.arange(table.shape[1], device=t.device), values


def tensor_product(values: Tensor) -> Tensor:
    """Multiply out the axes of [..., d, S], to give [..., S^d]."""
    product = values[..., 0, :]
    for axis in range(1, values.shape[-2]):
        product = (product[..., :, None] * values[..., axis, None, :]).flatten(-2)
    return product
