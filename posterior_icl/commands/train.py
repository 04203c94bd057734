"""`posterior-icl train`."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posterior_icl.commands.options import Command, prior_options

if TYPE_CHECKING:
    from posterior_icl.priors import Prior
    from posterior_icl.transformer import Recipe

_PAPER_LENGTHS = (30, 30)
_GPU_WORKERS = 4


@click.command(cls=Command)
@prior_options
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The run's folder."
)
@click.option(
    "--recipe",
    type=click.Choice(["small", "long", "long-2d", "long-shipped", "besov", "single-index", "paper"]),
    help="The defaults of the flags from here to --seed. small and long take minutes on a laptop, for n up "
    "to 128 and 65,536.  [default: small; long for --architecture linear]",
)
@click.option(
    "--architecture",
    "kind",
    type=click.Choice(["encoder", "gpt2", "definitions", "linear"]),
    help="Many queries a sequence, the paper's Section 5, its Definitions 1 to 4, or linear attention.",
)
@click.option("--layers", type=int, help="Transformer blocks.")
@click.option("--heads", type=int, help="Attention heads.")
@click.option("--width", type=int, help="Model dimension; for linear, the keys along each axis.")
@click.option("--hidden", type=int, help="Feed-forward width.")
@click.option("--activation", type=click.Choice(["relu", "gelu", "silu"]), help="In the feed-forward layers.")
@click.option("--frequencies", type=int, help="Sines and cosines of x that the network reads.")
@click.option("--lengths", type=int, nargs=2, metavar="LOW HIGH", help="Shortest and longest prompt.")
@click.option("--queries", type=int, help="Queries of each prompt.")
@click.option(
    "--targets",
    type=click.Choice(["truth", "noisy", "oracle"]),
    help="Fit g(x), a response with noise, or the posterior mean.",
)
@click.option("--steps", type=int, help="Optimiser steps.")
@click.option("--batch", type=int, help="Prompts a step, over all processes.")
@click.option(
    "--prompts",
    type=int,
    multiple=True,
    metavar="T...",
    help="Train on T fixed prompts with one noisy query each, as in equation (1). Several values plot the "
    "excess risk against T.  [default: fresh prompts]",
)
@click.option("--optimizer", type=click.Choice(["muon", "adamw"]), help="Muon with AdamW, or AdamW alone.")
@click.option("--learning-rate", type=float, help="At its peak.")
@click.option("--weight-decay", type=float, help="Decoupled, as in AdamW.")
@click.option("--schedule", type=click.Choice(["linear", "cosine"]), help="How the learning rate falls.")
@click.option("--warmup", type=float, help="Share of the steps in which the learning rate rises.")
@click.option("--dimension-curriculum", type=float, help="First share of the steps, in which d grows.")
@click.option("--smoothness-curriculum", type=float, help="Next share, in which rougher components join.")
@click.option("--seed", type=int, help="Of the initial weights and the prompts.")
@click.option("--start-from", metavar="PATH", help="Begin with the weights of this checkpoint or run.")
@click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N.")
@click.option("--compile/--no-compile", default=None, help="Use torch.compile.  [default: on a GPU]")
@click.option("--workers", type=int, help=f"Processes that draw prompts.  [default: {_GPU_WORKERS} on a GPU]")
@click.option(
    "--oracle/--no-oracle",
    default=True,
    show_default=True,
    help="Log the Bayes risk, and the excess risk above it.",
)
@click.option("--validation-prompts", default=256, show_default=True, help="At each validated n.")
@click.option(
    "--report-every", type=int, help="Steps between checkpoints.  [default: a twentieth of the run]"
)
@click.option("--until", type=int, metavar="STEP", help="Pause after this step.")
@click.option("--progress/--no-progress", default=True, show_default=True, help="Show a progress bar.")
def train(prior: Prior, preset: str | None, out: Path, prompts: tuple[int, ...], **flags: Any) -> None:
    """Train a transformer on a prior, or resume the run in --out."""
    import pandas as pd

    from posterior_icl import transformer

    given = {name: value for name, value in flags.items() if value is not None}
    if preset == "paper":
        given.setdefault("lengths", _PAPER_LENGTHS)
    base = transformer.RECIPES[given.pop("recipe", _default_recipe(given.get("kind"), prior.dim))]
    recipe = _take_recipe(base.with_fixed_prompts(prompts[0]) if prompts else base, given)
    if given["device"].startswith("cuda"):
        given = {"compile": True, "workers": _GPU_WORKERS, **given}
    if len(prompts) > 1:
        table = transformer.risk_against_prompts(prior, out, recipe, prompts, **given)
    else:
        transformer.train(prior, out, recipe, **given)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, the one process that has the results
        if len(prompts) <= 1:
            table = pd.read_csv(out / "log.csv").query("step == step.max()")
        click.echo(table.to_string(index=False, float_format="{:.3g}".format))
        click.echo(f"Results are in {out}")


def _default_recipe(kind: str | None, dim: int) -> str:
    if kind != "linear":
        return "small"
    return "long" if dim == 1 else "long-2d"


def _take_recipe(base: Recipe, given: dict[str, Any]) -> Recipe:
    """Apply the flags that belong to a recipe, and remove them from `given`."""

    def take(settings: Any) -> dict[str, Any]:
        return {field.name: given.pop(field.name) for field in fields(settings) if field.name in given}

    shape = take(base.architecture)
    changes = take(base)
    if shape.get("kind") in ("gpt2", "definitions"):
        shape = {"frequencies": 0, **shape}
        changes = {"queries": 1, "fill": False, **changes}
    return replace(base, architecture=replace(base.architecture, **shape), **changes)
