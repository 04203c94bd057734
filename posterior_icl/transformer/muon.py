"""Muon: momentum whose update is orthogonalised, for the matrices inside the blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix in [count, rows, columns] to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    result = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-20)
    if result.is_cuda:
        result = result.bfloat16()
    for _ in range(_ITERATIONS):
        gram = torch.bmm(result, result.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """This is Muon with updates of the size of AdamW's, so that the two share one learning rate.

    `torch.optim.Muon` takes one matrix at a time, and for a small model those kernel launches cost
    more than the forward and backward passes. Here all matrices of one shape go together.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            rate = group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]  # holds the whole group's momentum
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            nesterov = gradients.lerp_(momentum, _MOMENTUM)
            updates = orthogonalise(nesterov.flatten(0, -3)).contiguous().view_as(gradients)
            size = 0.2 * max(gradients.shape[-2:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-rate * size)
