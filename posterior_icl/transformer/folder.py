"""The folder of one training run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
from torch import Tensor

from posterior_icl.digests import content_digest
from posterior_icl.files import atomic_path
from posterior_icl.priors import Prior
from posterior_icl.run_folder import RunFolder
from posterior_icl.transformer.batches import prompts_digest
from posterior_icl.transformer.checkpoints import MODEL_FILE, Checkpoint
from posterior_icl.transformer.linear.first_weights import response_unit
from posterior_icl.transformer.networks import initial_weights
from posterior_icl.transformer.recipe import Recipe

CHECKPOINT_FILE = "checkpoint.safetensors"


class TrainingFolder(RunFolder):
    """The checkpoint is the record of a run. Every other file is rewritten from it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, CHECKPOINT_FILE)

    @contextlib.contextmanager
    def claim(self, prior: Prior, recipe: Recipe) -> Iterator[Checkpoint]:
        """Lock the folder and yield where this run stands, unless the folder holds anything else."""
        with self.locked():
            if self.record.exists():
                yield self.read(prior, recipe)
            else:
                weights = self._first_weights(prior, recipe)
                yield Checkpoint(prior, recipe, 0, weights, origins=_origins(prior, recipe))

    def _first_weights(self, prior: Prior, recipe: Recipe) -> dict[str, Tensor]:
        if recipe.start_from is None:
            weights = initial_weights(recipe.architecture, prior.dim, recipe.seed)
            if recipe.architecture.kind == "linear":
                weights["unit"] = response_unit(prior)
            return weights
        earlier = Checkpoint.load(recipe.start_from)
        if (earlier.recipe.architecture, earlier.prior.dim) != (recipe.architecture, prior.dim):
            raise ValueError(
                f"{recipe.start_from} holds {earlier.recipe.architecture} for dim={earlier.prior.dim}, "
                f"and this run needs {recipe.architecture} for dim={prior.dim}"
            )
        return earlier.weights

    def read(self, prior: Prior, recipe: Recipe) -> Checkpoint:
        """Return the folder's checkpoint, provided that it belongs to this prior and recipe."""
        checkpoint = Checkpoint.load(self.record)
        there = {"prior": checkpoint.prior, **vars(checkpoint.recipe)}
        here = {"prior": prior, **vars(recipe)}
        differences = [
            f"{name} is {there[name]}, not {here[name]}" for name in here if there[name] != here[name]
        ]
        if differences:
            raise ValueError(
                f"{self.path} holds another run ({'; '.join(differences)}); "
                "repeat its settings to resume it, or choose another folder"
            )
        for name, digest in _origins(prior, recipe).items():
            if checkpoint.origins.get(name, digest) != digest:
                raise ValueError(
                    f"{self.path} holds another run: its {name} are not those that this command now gives, "
                    "so a file or the prior's code has changed. Choose another folder"
                )
        if checkpoint.step and not checkpoint.optimizer:
            raise ValueError(f"{self.record} has no optimiser state to resume from")
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.record)
        self._write_log(checkpoint)

    def publish(self, checkpoint: Checkpoint) -> None:
        """Write the log, its figure and, once the run is over, the model without its optimiser."""
        from posterior_icl.transformer.figures import plot_learning_curve  # seaborn is slow to import

        if checkpoint.step == checkpoint.recipe.steps:
            replace(checkpoint, optimizer={}, log=checkpoint.last_report()).save(self.path / MODEL_FILE)
        if checkpoint.log:
            plot_learning_curve(self._write_log(checkpoint), self.path / "learning_curve")

    def _write_log(self, checkpoint: Checkpoint) -> pd.DataFrame:
        log = pd.DataFrame(checkpoint.log)
        with atomic_path(self.path / "log.csv") as temporary:
            log.to_csv(temporary, index=False)
        return log


def _origins(prior: Prior, recipe: Recipe) -> dict[str, str]:
    """Return the `origins` of a checkpoint, as today's code and files give them."""
    origins = {"prompts": prompts_digest(prior, recipe)}
    if recipe.start_from is not None:
        with contextlib.suppress(FileNotFoundError):  # a run that has begun no longer needs that file
            weights = Checkpoint.load(recipe.start_from).weights
            origins["first weights"] = content_digest(weights[name].numpy() for name in sorted(weights))
    return origins
