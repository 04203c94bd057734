"""`posterior-icl audit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import Command, oracle_options, prior_options

if TYPE_CHECKING:
    from ..priors import Prior

_SHOWN = ["n", "lower", "lower_se", "upper", "upper_se", "variance", "coverage", "verdict"]


@click.command(cls=Command)
@prior_options
@click.option(
    "--n",
    type=click.IntRange(min=0),
    multiple=True,
    metavar="N...",
    help="Prompt lengths.  [default: 8 32; 30 with --preset]",
)
@click.option("--tasks", type=click.IntRange(min=2), default=200, show_default=True, help="At each n.")
@click.option("--queries", type=click.IntRange(min=1), default=16, show_default=True, help="Of each prompt.")
@click.option("--steps", type=click.IntRange(min=1), default=1000, show_default=True, help="Of each chain.")
@oracle_options
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Output folder; the same command resumes in it.  [default: results/audit-<hash of the settings>]",
)
def audit(
    prior: Prior,
    preset: str | None,
    n: tuple[int, ...],
    scheduler: str | None,
    out: Path | None,
    **flags: Any,
) -> None:
    """Test whether the oracle is right for a prior, and bound the Bayes risk.

    The exit status is 1 if a verdict is "fail".
    """
    from ..auditing.figure import draw_audit
    from ..auditing.runner import Audit
    from ..bench.folder import ResultFolder
    from ..bench.verdicts import FAIL
    from ..digests import digest

    job = Audit(prior, n or ((30,) if preset else (8, 32)), **flags)
    folder = ResultFolder(out or Path("results", f"audit-{digest(job.settings)}"), job.settings)
    with folder.claim():
        tables = job.tables(progress=True, folder=folder, scheduler=scheduler)
        table = tables["audit"]
        earlier = folder.publish(tables)
        click.echo(table[_SHOWN].to_string(index=False, na_rep="none", float_format="{:.3g}".format))
        for row in table[table["note"] != ""].itertuples():
            click.echo(f"n = {row.n}: {row.note}")
        draw_audit(table, tables["ranks"], folder.path / "audit")
    if earlier:
        click.echo(f"The folder held other results, which are now in {earlier}")
    click.echo(f"The tables and the figure are in {folder.path}")
    if failed := table.loc[table["verdict"] == FAIL, "n"].tolist():
        raise click.ClickException(f"the oracle fails its audit at n = {', '.join(map(str, failed))}")
