"""The folder of one training run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock
import pandas as pd

from posterior_icl.files import atomic_path
from posterior_icl.priors import Prior
from posterior_icl.transformer.checkpoints import MODEL_FILE, Checkpoint
from posterior_icl.transformer.networks import initial_weights
from posterior_icl.transformer.recipe import Recipe

CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class RunFolder:
    """The checkpoint is the record of a run. Every other file is rewritten from it."""

    path: Path

    @contextlib.contextmanager
    def claim(self, prior: Prior, recipe: Recipe) -> Iterator[Checkpoint]:
        """Lock the folder and yield where this run stands, unless the folder holds anything else."""
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
            except filelock.Timeout:
                raise ValueError(f"another process is training in {self.path}") from None
            resuming = (self.path / CHECKPOINT_FILE).exists()
            yield self.read(prior, recipe) if resuming else self._begin(prior, recipe)

    def _begin(self, prior: Prior, recipe: Recipe) -> Checkpoint:
        others = sorted(entry.name for entry in self.path.iterdir() if not entry.name.startswith("."))
        if others:
            raise ValueError(f"{self.path} holds {others[0]} and no run to resume; choose another folder")
        if recipe.start_from is None:
            return Checkpoint(prior, recipe, 0, initial_weights(recipe.architecture, prior.dim, recipe.seed))
        earlier = Checkpoint.load(recipe.start_from)
        if (earlier.recipe.architecture, earlier.prior.dim) != (recipe.architecture, prior.dim):
            raise ValueError(
                f"{recipe.start_from} holds {earlier.recipe.architecture} for dim={earlier.prior.dim}, "
                f"and this run needs {recipe.architecture} for dim={prior.dim}"
            )
        return Checkpoint(prior, recipe, 0, earlier.weights)

    def read(self, prior: Prior, recipe: Recipe) -> Checkpoint:
        """The folder's checkpoint, provided that it belongs to this prior and recipe."""
        checkpoint = Checkpoint.load(self.path / CHECKPOINT_FILE)
        there, here = {"prior": checkpoint.prior, **vars(checkpoint.recipe)}, {"prior": prior, **vars(recipe)}
        differences = [
            f"{name} is {there[name]}, not {here[name]}" for name in here if there[name] != here[name]
        ]
        if differences:
            raise ValueError(
                f"{self.path} holds another run ({'; '.join(differences)}); "
                "repeat its settings to resume it, or choose another folder"
            )
        if checkpoint.step and not checkpoint.optimizer:
            raise ValueError(f"{self.path / CHECKPOINT_FILE} has no optimiser state to resume from")
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.path / CHECKPOINT_FILE)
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
