"""Whether a torch function is better sampled with its gradient or without."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tempering_solver import TemperingSolver
from .function import TensorFunction, own_modes
from .solver import GradientSolver

# The guarantee in docs/add-my-prior.md quotes these two.
_FEW_LATENTS = 24  # up to which the search without gradients is quick, and finds narrower modes
_FEW_ROUGH_LATENTS = 512  # all that this search takes; it is slow there, but a gradient sees no jumps

_BISECTIONS = 16
_LEAST_JUMP = 0.01  # of the function's spread; a smooth function changes far less after the bisections


def tensor_solver(prior: Any, tolerance: float, z: np.ndarray, x: np.ndarray) -> TemperingSolver:
    """Return the solver for a prior that has a `tensor_function`, which is tried on `z` and `x`."""
    if prior.latents <= _FEW_LATENTS:
        return TemperingSolver(prior, tolerance)
    function = prior.tensor_function
    with own_modes(function.device):
        trial = [torch.as_tensor(each, device=function.device) for each in (z, x)]
        function.check_gradient(*trial)
        if prior.latents <= _FEW_ROUGH_LATENTS and _is_rough(function, *trial):
            return TemperingSolver(prior, tolerance)
    return GradientSolver(prior, tolerance)


def _is_rough(function: TensorFunction, z: Tensor, x: Tensor) -> bool:
    """Tell whether a function has no gradient, or jumps on the way from any of the `z` to the next.

    Each way is halved again and again, keeping the half whose change its slopes explain least.
    """
    # Uneven signs and sizes, so that the changes at the points do not cancel in their sum.
    weights = torch.arange(len(x), dtype=z.dtype, device=z.device).cos()
    gradient = partial(function.gradient, x=x, slopes_at=weights.expand_as)
    if not gradient(z).any():
        return True
    start = z[:-1]
    step = z.diff(dim=0)
    for _ in range(_BISECTIONS):
        step /= 2
        points = torch.cat([start, start + step, start + 2 * step])
        values = (function(points, x) @ weights).view(3, -1)
        slopes = (gradient(points) * step.repeat(3, 1)).sum(1).view(3, -1)
        unexplained = (values.diff(dim=0) - (slopes[:-1] + slopes[1:]) / 2).abs()
        start = start + step * (unexplained[1] > unexplained[0])[:, None]
    return bool(unexplained.max() > _LEAST_JUMP * (function(z, x) @ weights).std())
