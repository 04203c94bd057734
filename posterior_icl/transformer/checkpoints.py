"""Checkpoints: tensors in a safetensors file, with everything else as JSON in its header."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from posterior_icl.files import atomic_path
from posterior_icl.priors import Prior, from_description
from posterior_icl.transformer.networks import Network, build_network
from posterior_icl.transformer.recipe import Recipe

FORMAT = "posterior-icl transformer"
FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is a run after `step` steps. Without `optimizer` it can predict but not resume.

    `origins` has digests of what the prior and the recipe name but do not pin down: the "prompts" that a
    user's code draws, and the "first weights" of `start_from`. Not every file records them.
    """

    prior: Prior
    recipe: Recipe
    step: int
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    log: list[dict[str, float]] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)

    def network(self) -> Network:
        return build_network(self.recipe.architecture, self.prior.dim, self.weights)

    def last_report(self) -> list[dict[str, float]]:
        """Return the rows of the log that describe these weights, one for each validated n."""
        return [row for row in self.log if row["step"] == self.step]

    def save(self, path: Path) -> None:
        tensors = {
            f"{section}/{name}": tensor
            for section in ("weights", "optimizer")
            for name, tensor in getattr(self, section).items()
        }
        header = {
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "prior": json.dumps(self.prior.describe()),
            "prior_probes": json.dumps(self.prior.probes()),
            "origins": json.dumps(self.origins),
            "recipe": json.dumps(self.recipe.describe()),
            "step": str(self.step),
            "log": json.dumps(self.log),
        }
        with atomic_path(path) as temporary:
            # Not `save_file`, whose files only their owner can read.
            temporary.write_bytes(safetensors.torch.save(tensors, header))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Checkpoint:
        """Read and check a checkpoint, or the model in a run's folder. Nothing in it is ever executed."""
        if Path(path).is_dir():
            path = Path(path, MODEL_FILE)
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no checkpoint at {path}")
        try:
            return cls._read(path)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{path} is not a usable posterior-icl checkpoint: {error}") from error

    @classmethod
    def _read(cls, path: str | os.PathLike[str]) -> Checkpoint:
        sections: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}}
        with safetensors.safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            _check_format(header)
            for key in file.keys():  # noqa: SIM118 (not a dictionary)
                section, _, name = key.partition("/")
                # A copy, since the tensor is mapped from a file that training goes on to replace.
                tensor = sections[section][name] = file.get_tensor(key).clone()
                if tensor.dtype != torch.float32 or not tensor.isfinite().all():
                    raise ValueError(f"{key} does not hold finite float32 numbers")
        checkpoint = cls(
            prior=from_description(json.loads(header["prior"]), json.loads(header.get("prior_probes", "[]"))),
            recipe=Recipe.from_description(json.loads(header["recipe"])),
            step=int(header["step"]),
            log=json.loads(header["log"]),
            origins=json.loads(header.get("origins", "{}")),
            **sections,
        )
        checkpoint.network()  # fails unless the tensors fit the architecture
        return checkpoint


def _check_format(header: dict[str, str]) -> None:
    if header.get("format") != FORMAT:
        raise ValueError("another program wrote it")
    if header["format_version"] != str(FORMAT_VERSION):
        raise ValueError(
            f"it has format version {header['format_version']}, "
            f"and this release reads version {FORMAT_VERSION}"
        )
