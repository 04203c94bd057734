"""`posterior-icl bench`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import Command, prior_options

if TYPE_CHECKING:
    from ..priors import Prior

# Section 5 of the paper, with as many tasks as two cores score in ten minutes.
_PAPER: dict[str, Any] = {"lengths": (30,), "shifts": ((0.0, 1.0),), "tasks": 1500}


@click.command(cls=Command)
@prior_options
@click.option(
    "--beta", "betas", type=float, multiple=True, metavar="B...", help="Also test at these smoothnesses."
)
@click.option(
    "--shift",
    "shifts",
    type=(float, float),
    multiple=True,
    metavar="LOW HIGH",
    help="Also test with the coarse coefficients on this range. May be repeated.",
)
@click.option(
    "--n",
    "lengths",
    type=click.IntRange(min=0),
    multiple=True,
    metavar="N...",
    help="Prompt lengths.  [default: powers of 2 from 8 to as far as each rate needs]",
)
@click.option("--tasks", type=click.IntRange(min=2), help="Prompts at each n.  [default: by setting and n]")
@click.option(
    "--queries", type=click.IntRange(min=1), help="Queries a prompt.  [default: 64; 256 past n=128]"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "--tolerance",
    default=0.1,
    show_default=True,
    help="The oracles' Monte Carlo error over the posterior s.d.",
)
@click.option("--device", default="cpu", show_default=True, help="For the oracles and the transformer.")
@click.option(
    "--transformer/--no-transformer",
    default=True,
    help="Score a transformer, which is trained first if none is shipped or cached.  [default: yes]",
)
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    help="Score this checkpoint as the transformer.",
)
@click.option("--extrapolate", is_flag=True, help="Score the transformer beyond its training lengths too.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Output folder; the same command resumes in it.  [default: results/<hash of the settings>]",
)
@click.option("--check", is_flag=True, help="Exit with status 1 unless every rate of both oracles passes.")
def bench(prior: Prior, preset: str | None, out: Path | None, check: bool, **flags: Any) -> None:
    """Measure risks and rates against the Bayes-optimal predictor."""
    if not flags["transformer"] and (flags["model"] or flags["extrapolate"]):
        raise click.UsageError("--model and --extrapolate cannot go with --no-transformer")
    if preset:
        flags |= {name: flags[name] or default for name, default in _PAPER.items()}
        if any(component.index_dim > 1 for component in prior.components):
            raise click.UsageError("the figures of --preset paper need --index-dim 1")

    from ..bench.plan import Settings
    from ..bench.rates import unproven_oracle_rates
    from ..bench.report import report
    from ..bench.runner import run

    results = run(Settings(prior, **flags), out, progress=True)
    click.echo(report(results))

    from ..bench.figures import draw_curves, draw_paper_figures

    if preset:
        draw_paper_figures(results, flags["lengths"][0])
    draw_curves(results.risks, results.rates, results.folder)
    if check and (problems := unproven_oracle_rates(results.rates)):
        raise click.ClickException("\n  ".join(["not every oracle rate passes:", *problems]))
