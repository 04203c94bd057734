"""`posterior-icl bench`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import Command, imported, imported_prior, oracle_options, prior_options

if TYPE_CHECKING:
    from ..bench.runner import Results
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
@click.option(
    "--test", "tests", multiple=True, metavar="MODULE:NAME...", help="Also test under these priors."
)
@oracle_options
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="MODEL...",
    help="Your predictors as package.module:name, or a checkpoint to score as the transformer.",
)
@click.option("--density", is_flag=True, help="Also score the predictive densities of those that have one.")
@click.option(
    "--transformer/--no-transformer",
    default=None,
    help="Score a transformer, which is trained first if none is shipped or cached.  "
    "[default: unless you bring a predictor]",
)
@click.option(
    "--extrapolate", is_flag=True, help="Score a softmax transformer beyond its training lengths too."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Output folder; the same command resumes in it.  [default: results/<hash of the settings>]",
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with status 1 unless every rate of the oracles and the transformer passes.",
)
def bench(
    prior: Prior,
    preset: str | None,
    models: tuple[str, ...],
    tests: tuple[str, ...],
    scheduler: str | None,
    out: Path | None,
    check: bool,
    **flags: Any,
) -> None:
    """Measure risks and rates against the Bayes-optimal predictor."""
    flags["model"], flags["predictors"] = _sort_models(models)
    flags["tests"] = {name: imported_prior(it) for name, it in _by_short_name(tests).items()}
    if flags["transformer"] is None:
        flags["transformer"] = bool(flags["model"] or flags["extrapolate"] or not flags["predictors"])
    if not flags["transformer"] and (flags["model"] or flags["extrapolate"]):
        raise click.UsageError("a checkpoint in --model and --extrapolate cannot go with --no-transformer")
    if preset:
        flags |= {name: flags[name] or default for name, default in _PAPER.items()}
        if any(component.index_dim > 1 for component in prior.components) or tests:
            raise click.UsageError("the figures of --preset paper need --index-dim 1, and no --test")

    from ..bench.plan import Settings
    from ..bench.rates import unproven_rates
    from ..bench.report import report
    from ..bench.runner import run

    def present(results: Results) -> None:
        click.echo(report(results))

        from ..bench.figures import draw_adaptation, draw_curves, draw_paper_figures

        draw_curves(results.risks, results.rates, results.folder)
        draw_adaptation(results.adaptation, results.folder)
        if preset:
            draw_paper_figures(results, flags["lengths"][0])

    results = run(Settings(prior, **flags), out, progress=True, scheduler=scheduler, present=present)
    if check and (problems := unproven_rates(results.rates)):
        raise click.ClickException("\n  ".join(["not every rate passes:", *problems]))


def _sort_models(models: tuple[str, ...]) -> tuple[Path | None, dict[str, Any]]:
    """Return the checkpoint, if there is one, and the predictors by name."""
    paths = [Path(each) for each in models if ":" not in each or Path(each).exists()]
    if missing := [each for each in paths if not each.exists()]:
        raise click.UsageError(
            f"{missing[0]} does not exist; --model takes a checkpoint or package.module:name"
        )
    if len(paths) > 1:
        raise click.UsageError("--model takes one checkpoint; name further models as package.module:name")
    references = _by_short_name(each for each in models if Path(each) not in paths)
    return next(iter(paths), None), {name: _imported_model(name, it) for name, it in references.items()}


def _by_short_name(given: Iterable[str]) -> dict[str, str]:
    """Key references of the form package.module:name by their last names, where those differ."""
    references = list(dict.fromkeys(given))
    names = [each.partition(":")[2] for each in references]
    return dict(zip(names if len(set(names)) == len(names) else references, references, strict=True))


def _imported_model(name: str, reference: str) -> Any:
    from ..adapters import as_predictor

    model = imported(reference)
    try:
        return as_predictor(name, model)
    except TypeError as error:
        raise ValueError(f"{reference} is not a model: {error}") from error
