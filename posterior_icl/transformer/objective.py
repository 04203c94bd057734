"""The loss of a batch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from posterior_icl.transformer.batches import Batch
from posterior_icl.transformer.linear.batches import PooledBatch
from posterior_icl.transformer.linear.examples import Examples, plain_examples
from posterior_icl.transformer.linear.network import LinearTransformer
from posterior_icl.transformer.networks import Network
from posterior_icl.transformer.recipe import Recipe

_SURPRISE = 10  # an error this many times the expected one starts to count by its logarithm


class SquaredError(nn.Module):
    """This objective is the weighted squared error of a batch. As one module it compiles into one graph."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.network = network
        self.needs_mask = recipe.lengths[0] < recipe.lengths[1]
        # The layers of the definitions multiply y itself, with no read-in to spread its digits out.
        self.mixed_precision = (
            device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
            and recipe.architecture.kind != "definitions"
        )

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.y.device.type, torch.bfloat16, enabled=self.mixed_precision):
            predictions: Tensor = self.network(
                batch.points, batch.y, batch.lengths if self.needs_mask else None
            )
        return (batch.weights * (predictions - batch.targets).square()).sum() / len(predictions)


class RelativeError(nn.Module):
    """This objective is a prompt's squared error over the network's guess at it, plus the guess's log.

    Risks differ by a factor of 10,000 between prompts, and this makes them all count alike without knowing
    the rate. The guess depends on the examples alone, so it leaves the minimiser at the posterior mean, but
    for the softening of rare large errors.
    """

    def __init__(self, network: LinearTransformer) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch | PooledBatch) -> Tensor:
        with torch.autocast(batch.points.device.type, enabled=False):
            if isinstance(batch, PooledBatch):
                fit = self.network.fit(Examples(batch.points, batch.counts, batch.sums, batch.squares))
                errors = self.network.predict(fit.coefficients, batch.queries) - batch.targets
                risks = errors.square().mean(1)
            else:
                fit = self.network.fit(plain_examples(batch.points, batch.y, batch.lengths))
                errors = self.network.predict(fit.coefficients, batch.points) - batch.targets
                risks = (batch.weights * errors.square()).sum(1) / batch.weights.sum(1)
        relative = risks * (-fit.log_risk).exp()
        return (_SURPRISE * (relative / _SURPRISE).log1p() + fit.log_risk).mean()


def objective_for(network: Network, recipe: Recipe, device: torch.device) -> nn.Module:
    if isinstance(network, LinearTransformer):
        return RelativeError(network)
    return SquaredError(network, recipe, device)
