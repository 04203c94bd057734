"""The excess risk against T, the number of pretraining prompts: Proposition 3, watched."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from posterior_icl.files import atomic_path
from posterior_icl.priors import Prior
from posterior_icl.transformer.folder import CHECKPOINT_FILE, TrainingFolder
from posterior_icl.transformer.processes import available_device, join_processes
from posterior_icl.transformer.recipe import Recipe
from posterior_icl.transformer.training import train

_STEM = "risk_against_prompts"


def risk_against_prompts(
    prior: Prior,
    out: str | os.PathLike[str],
    recipe: Recipe,
    prompts: Iterable[int],
    *,
    device: str | torch.device = "cpu",
    **options: Any,
) -> pd.DataFrame:
    """Train on fixed sets of prompts of several sizes, then tabulate and plot the final validation risks.

    Args:
        prior: The distribution of the training tasks.
        out: The folder for the table, the figure and one run for each size. A later call with more sizes
            adds them to the same figure.
        recipe: The network and how to train it. Its `prompts` is replaced by each size in turn.
        prompts: The sizes T of the training sets.
        device: Where to train, such as "cpu" or "cuda".
        **options: Further keywords for `train`.

    Returns:
        A table with a row for each size and validated n. It has `prompts`, and the columns of log.csv.

    Example:
        >>> from posterior_icl import Linear
        >>> from posterior_icl.transformer import Architecture, Recipe, risk_against_prompts
        >>> recipe = Recipe(Architecture(layers=1), lengths=(8, 8), steps=2)  # far too short to learn
        >>> table = risk_against_prompts(Linear(dim=2), "runs/sizes", recipe, [16, 32], progress=False)
        >>> table[["prompts", "n"]]
           prompts  n
        0       16  8
        1       32  8
    """
    from posterior_icl.transformer.figures import plot_pretraining_curve  # seaborn is slow to import

    out = Path(out)
    recipes = [replace(recipe, prompts=count) for count in prompts]
    with join_processes(available_device(device)) as processes:
        if processes.is_leader:
            _finished_runs(prior, out, recipe)  # refuses another study's folder before any training
        for each in recipes:
            train(prior, out / f"prompts-{each.prompts}", each, device=device, **options)
        table = processes.from_leader(_finished_runs(prior, out, recipe) if processes.is_leader else None)
        if processes.is_leader and len(table):
            with atomic_path(out / f"{_STEM}.csv") as temporary:
                table.to_csv(temporary, index=False)
            plot_pretraining_curve(table, out / _STEM)
    return table


def _finished_runs(prior: Prior, out: Path, recipe: Recipe) -> pd.DataFrame:
    rows = []
    for entry in out.glob("[!.]*"):
        size = entry.name.removeprefix("prompts-")
        if entry.stem == _STEM:
            continue
        if size == entry.name or not size.isdecimal():
            raise ValueError(f"{out} holds {entry.name}, which is not from this study; choose another folder")
        if (entry / CHECKPOINT_FILE).exists():
            checkpoint = TrainingFolder(entry).read(prior, replace(recipe, prompts=int(size)))
            if checkpoint.step == recipe.steps:
                rows += [{"prompts": int(size), **row} for row in checkpoint.last_report()]
    return pd.DataFrame(sorted(rows, key=lambda row: (row["prompts"], row["n"])))
