"""The kernels for two-layer ReLU networks. Their namesakes in `numba_backend` document them."""

import numpy as np
import torch
from torch import Tensor

from ...batching import slices
from ..networks import KINK_WIDTH, LARGEST_ENERGY_CHANGE, NetworkModel, stride_of

_VALUES_AT_ONCE = 2**24  # in the matrices of one prompt's networks


def collapse(weights: Tensor, old: NetworkModel, new: NetworkModel, normals: Tensor) -> Tensor:
    parts = _some_runs(weights, new)
    return torch.cat([_collapse(weights[:, it], old, new, normals[:, it]) for it in parts], dim=1)


def move(
    weights: Tensor,
    model: NetworkModel,
    step_sizes: Tensor,
    steps: np.ndarray,
    normals: Tensor,
    thresholds: Tensor,
) -> Tensor:
    log_ratios = [
        _move(weights[:, it], model, step_sizes[:, it], steps, normals[:, it], thresholds[:, it])
        for it in _some_runs(weights, model)
    ]
    return torch.cat(log_ratios, dim=1)


def _some_runs(weights: Tensor, model: NetworkModel) -> list[slice]:
    _, runs, hidden, _, size = weights.shape
    n = model.y.shape[1]
    return slices(runs, _VALUES_AT_ONCE // max(size * n * (n + hidden), 1))


def _collapse(weights: Tensor, old: NetworkModel, new: NetworkModel, normals: Tensor) -> Tensor:
    networks = _by_network(weights)
    hidden = networks.shape[2]
    features = (networks[..., :-1] @ new.x.mT[:, None]).relu_()  # [B, R × N, hidden, n]
    gram = features.mT @ features
    y = new.y[:, None, :, None]

    def factorise(model: NetworkModel) -> tuple[Tensor, Tensor]:
        covariance = torch.addcmul(model.covariance[:, None], _by_prompt(model.gain**2, gram), gram)
        factor, status = torch.linalg.cholesky_ex(covariance)
        squares = torch.linalg.solve_triangular(factor, y, upper=False).square().sum((2, 3))
        log_likelihoods = -0.5 * squares - factor.diagonal(dim1=2, dim2=3).log().sum(2)
        return factor, log_likelihoods.masked_fill(status != 0, torch.nan)

    _, before = factorise(old)
    factor, after = factorise(new)
    features *= _by_prompt(new.gain, features)
    draws = _windows(normals, hidden + y.shape[2], weights)[..., None]
    outer = draws[:, :, :hidden]
    unexplained = y - features.mT @ outer - (draws[:, :, hidden:, 0] @ new.root.mT)[..., None]
    whitened = torch.linalg.solve_triangular(factor, unexplained, upper=False)
    outer = outer + features @ torch.linalg.solve_triangular(factor.mT, whitened, upper=True)
    weights[:, :, :, -1:] = _by_run(outer, weights)
    return (after - before).unflatten(1, (weights.shape[1], -1))


def _move(
    weights: Tensor,
    model: NetworkModel,
    step_sizes: Tensor,
    steps: np.ndarray,
    normals: Tensor,
    thresholds: Tensor,
) -> Tensor:
    start = _by_network(weights)
    x = _by_prompt(model.gain, start)[..., 0] * model.x
    step_size = step_sizes.flatten(1)[..., None, None]
    ramps = 1 / (2 * KINK_WIDTH * step_size * x.norm(dim=2)[:, None, None] + 1e-20)
    lengths = _by_prompt(steps, start)

    def on_examples(units: Tensor, matrix: Tensor) -> Tensor:
        """Multiply the units of all a prompt's networks by one matrix."""
        return (units.flatten(1, 2) @ matrix).unflatten(1, start.shape[1:3])

    def fit(networks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return wᵀx, the gradient of the log-likelihood in f, and the log-likelihood."""
        inputs = on_examples(networks[..., :-1], x.mT)
        residuals = model.y[:, None] - (networks[..., -1:].mT @ inputs.relu())[:, :, 0]
        pulls = residuals @ model.precision
        return inputs, pulls, -0.5 * (residuals * pulls).sum(2)

    position = start
    momenta = _windows(normals, start.shape[2] * start.shape[3], weights).reshape(start.shape)
    log_ratios = -fit(start)[2]
    for index in range(steps.max()):
        step = step_size * (index < lengths)
        position, momenta = _turn(position, momenta, step / 2)
        inputs, pulls, _ = fit(position)
        slopes = inputs.mul_(ramps).add_(0.5).clamp_(0, 1).mul_(pulls[:, :, None])
        gradient = on_examples(slopes, x)
        on_outer = (gradient * position[..., :-1]).sum(3, keepdim=True)
        kick = step * torch.cat([gradient * position[..., -1:], on_outer], dim=3)
        log_ratios -= (kick * (momenta + kick / 2)).sum((2, 3))
        position, momenta = _turn(position, momenta + kick, step / 2)
    log_ratios += fit(position)[2]
    log_ratios = log_ratios.where(log_ratios.abs() < LARGEST_ENERGY_CHANGE, -torch.inf)
    is_accepted = log_ratios > thresholds.flatten(1)
    weights.copy_(_by_run(position.where(is_accepted[..., None, None], start), weights))
    return log_ratios.reshape(thresholds.shape)


def _turn(position: Tensor, momenta: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cosine = angle.cos()
    sine = angle.sin()
    return (cosine * position).addcmul_(sine, momenta), (cosine * momenta).addcmul_(-sine, position)


def _by_prompt(values: np.ndarray, like: Tensor) -> Tensor:
    """Return host values [B] as [B, 1, 1, 1], on the device."""
    return torch.as_tensor(values, device=like.device)[:, None, None, None]


def _by_network(weights: Tensor) -> Tensor:
    """Return the weights as [B, R × N, hidden, dim + 1]."""
    return weights.movedim(4, 2).flatten(1, 2).contiguous()


def _by_run(networks: Tensor, weights: Tensor) -> Tensor:
    """Undo `_by_network`."""
    return networks.unflatten(1, (weights.shape[1], -1)).movedim(2, 4)


def _windows(normals: Tensor, count: int, weights: Tensor) -> Tensor:
    """Return each network's own normals, [B, R × N, count]."""
    size = weights.shape[4]
    return normals.unfold(2, size, stride_of(normals, count, size))[:, :, :count].mT.flatten(1, 2)
