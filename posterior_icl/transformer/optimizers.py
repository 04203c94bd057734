"""A recipe's optimisers as one object, whose state is a flat dictionary of tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from posterior_icl.transformer.muon import Muon
from posterior_icl.transformer.networks import Network
from posterior_icl.transformer.recipe import Recipe

_LARGEST_GRADIENT_NORM = 1.0


class Optimizers:
    """This class applies gradient clipping, the learning-rate schedule, and AdamW with or without Muon."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = list(network.parameters())
        rate = recipe.learning_rate
        decay = recipe.weight_decay
        self._optimizers: dict[str, torch.optim.Optimizer]
        if recipe.optimizer == "adamw":
            adamw = torch.optim.AdamW(self._parameters, rate, weight_decay=decay, fused=True)
            self._optimizers = {"adamw": adamw}
            return
        matrices = [parameter for parameter in network.blocks.parameters() if parameter.ndim > 1]
        taken = set(matrices)
        others = [parameter for parameter in self._parameters if parameter not in taken]
        self._optimizers = {
            "muon": Muon(matrices, rate, decay),
            "adamw": torch.optim.AdamW(others, rate, (0.9, 0.99), weight_decay=0, fused=True),
        }

    def step(self, step: int) -> None:
        """Apply the gradients, and clear them."""
        torch.nn.utils.clip_grad_norm_(self._parameters, _LARGEST_GRADIENT_NORM)
        for optimizer in self._optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = self._recipe.learning_rate_at(step)
            optimizer.step()
            optimizer.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{field}": tensor
            for name, optimizer in self._optimizers.items()
            for index, fields in optimizer.state_dict()["state"].items()
            for field, tensor in fields.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, optimizer in self._optimizers.items():
            nested: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in state.items():
                owner, index, field = key.split(".")
                if owner == name:
                    nested[int(index)][field] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": nested})
