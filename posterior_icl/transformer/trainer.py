"""The optimisation itself: from one checkpoint, some steps, to the next."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from posterior_icl.priors import Prior
from posterior_icl.transformer.batches import AnyBatch, training_batches
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.linear.batches import PooledBatch
from posterior_icl.transformer.objective import objective_for
from posterior_icl.transformer.optimizers import Optimizers
from posterior_icl.transformer.predictor import TransformerPredictor
from posterior_icl.transformer.processes import Processes
from posterior_icl.transformer.recipe import Recipe

# Taking a delivery from a worker costs the host about as much as a step of a small model on a GPU.
_BATCHES_A_DELIVERY = 4
_FEWEST_PRODUCTS_FOR_THREADS = 2**23


class Trainer:
    """A trainer holds the network, the optimisers and the stream of batches of one process."""

    def __init__(
        self, prior: Prior, start: Checkpoint, processes: Processes, compile: bool, workers: int
    ) -> None:
        self.step = start.step
        self._prior = prior
        self._recipe = start.recipe
        self._device = processes.device
        self._start = replace(start, weights={}, optimizer={})
        self.network = start.network().to(self._device)
        self._optimizers = Optimizers(self.network, self._recipe)
        self._optimizers.restore(start.optimizer)
        objective = objective_for(self.network, self._recipe, self._device)
        if compile:
            # Every batch has one shape, so on a GPU each pass replays as a single CUDA graph.
            objective.compile(mode="reduce-overhead" if self._device.type == "cuda" else None, dynamic=False)
        self._objective = processes.synchronised(objective)
        batches = training_batches(prior, self._recipe, processes.rows(self._recipe.batch))
        batches[self.step]  # compiles the sampler, or fails, here and not once in every worker
        self._batches = _stream(batches, range(self.step, self._recipe.steps), workers, self._device)

    def steps_until(self, last: int) -> Iterator[Tensor]:
        """Train, yielding each step's loss. It stays on the device, so the host need not wait."""
        for batch in itertools.islice(self._batches, last - self.step):
            with _one_thread() if _is_small(batch, self._recipe) else contextlib.nullcontext():
                with torch.enable_grad():
                    loss = self._objective(batch)
                    loss.backward()
                self._optimizers.step(self.step)
            self.step += 1
            yield loss.detach()

    def predictor(self) -> TransformerPredictor:
        return TransformerPredictor(self.network, self._prior, self._recipe.lengths, self._device)

    def checkpoint(self, log: list[dict[str, float]]) -> Checkpoint:
        weights, optimizer = (
            {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
            for state in (self.network.state_dict(), self._optimizers.state())
        )
        return replace(
            self._start, prior=self._prior, step=self.step, weights=weights, optimizer=optimizer, log=log
        )


def _is_small(batch: AnyBatch, recipe: Recipe) -> bool:
    """Tell whether a pooled step's products are so small that a second thread would slow them down."""
    if not isinstance(batch, PooledBatch) or batch.counts.device.type != "cpu":
        return False
    keys = recipe.architecture.width ** batch.points.shape[1]
    return bool(batch.counts.numel() * keys < _FEWEST_PRODUCTS_FOR_THREADS)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _stream(
    batches: Dataset[AnyBatch], steps: range, workers: int, device: torch.device
) -> Iterator[AnyBatch]:
    loader = DataLoader(
        batches,
        batch_size=_BATCHES_A_DELIVERY,
        sampler=steps,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or the loader draws from the global one
    )
    for delivery in loader:
        for fields in zip(*(stacked.to(device, non_blocking=True) for stacked in delivery), strict=True):
            yield delivery._make(field.clone() for field in fields)  # compiled code assumes aligned storage
