"""One run of `bench`, from its settings to its files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..digests import digest
from .adaptation import adaptation_table
from .bound import bound_table
from .cases import Case, cases_of
from .dispatch import run_cells
from .folder import ResultFolder
from .lineup import Lineup
from .model_checks import check_models, rounding_remarks
from .oracle_check import is_distrusted
from .plan import Settings, plan_cases, plan_cells, plan_notes
from .rates import rate_table
from .samples import pooled_samples, samples_from_prior, samples_of
from .scoring import ORACLE, TRANSFORMER, Scores
from .shards import Cell
from .summary import prompt_table, risk_table
from .work import Work, provenance, user_code


@dataclass(frozen=True)
class Results:
    folder: Path
    cases: list[Case]
    lineup: Lineup
    risks: pd.DataFrame
    rates: pd.DataFrame
    bound: pd.DataFrame
    adaptation: pd.DataFrame
    notes: list[str]


def run(
    settings: Settings,
    out: Path | None = None,
    progress: bool = False,
    scheduler: str | None = None,
    present: Callable[[Results], None] | None = None,
) -> Results:
    """Score the lineup and write the tables, reusing the shards in `out` that are still right.

    By default the folder is under ./results, with a name that follows from the settings. `present` gets
    the results while the folder is still locked, so that it can add figures.
    """
    cases = plan_cases(settings)
    lineup = Lineup(settings, cases)
    cells = [cell for case in cases for cell in plan_cells(settings, case, partial(lineup.check, case))]
    identity = _identity(settings, cells)
    if out is not None:
        ResultFolder(out, identity).check()  # before minutes are spent on training
    check_models(lineup.own, cells)
    notes = plan_notes(settings, cells)
    if settings.transformer:
        notes += lineup.add_transformer(cells, progress)
    identity["transformer_weights"] = lineup.transformer_fingerprint()
    folder = ResultFolder(out or Path("results", digest(identity)), identity, notes)
    code = user_code([settings.prior, *(case.prior for case in cases)])
    work = Work(lineup.answer, lineup.finish, provenance(code))

    with folder.claim():
        tables = _tables(lineup, cases, run_cells(cells, work, progress, folder, scheduler))
        if earlier := folder.publish(tables):
            notes = [*notes, f"The folder held other results, which are now in {earlier}"]
        shown = {name: tables[name] for name in ("risks", "rates", "bound", "adaptation")}
        results = Results(folder.path, cases, lineup, notes=notes, **shown)
        if present:
            present(results)
    return results


def _tables(lineup: Lineup, cases: list[Case], scores: dict[Cell, Scores]) -> dict[str, pd.DataFrame]:
    prior = lineup.settings.prior
    (whole,) = cases_of(prior, None)
    samples = samples_of(scores)
    if all(case.name != whole.name for case in cases):
        samples += pooled_samples(whole, scores)
    risks = risk_table(samples, samples_from_prior(prior, scores), rounding_remarks(lineup.own, list(scores)))
    distrusted = set(risks.loc[is_distrusted(risks), "n"])
    trusted = [sample for sample in samples if sample.n not in distrusted]
    adaptation = adaptation_table(trusted, {ORACLE, TRANSFORMER, *lineup.own})
    return {
        "risks": lineup.with_extrapolation(risks),
        "rates": rate_table(risks, cases),
        "bound": bound_table(trusted, prior),
        "adaptation": lineup.with_extrapolation(adaptation),
        "errors": prompt_table(scores),
    }


def _identity(settings: Settings, cells: list[Cell]) -> dict[str, Any]:
    """Return the settings that make two commands the same run."""
    prompts: dict[str, dict[str, list[int]]] = {}
    for cell in cells:
        grid = prompts.setdefault(cell.case.name, {"n": [], "tasks": [], "queries": []})
        for key, values in grid.items():
            values.append(getattr(cell, key))
    flags = ("seed", "tolerance", "device", "transformer", "extrapolate", "density")
    return {
        "prior": settings.prior.describe(),
        "tests": {cell.case.name: cell.case.prior.describe() for cell in cells},
        "prompts": prompts,
        **{flag: getattr(settings, flag) for flag in flags},
        "predictors": list(settings.predictors),
    }
