"""From per-prompt scores to the rows of risks.csv."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ..risks import mean_and_error
from .intervals import (
    INFINITE,
    TAIL_ALLOWANCE,
    UNKNOWN,
    ZERO,
    Estimate,
    distance_estimate,
    ratio_estimate,
    risk_estimates,
)
from .oracle_check import OracleCheck, checks_of, is_determined, is_distrusted
from .samples import Sample, is_unconverged
from .scoring import ORACLE, ORACLES, Scores
from .shards import Cell
from .unconverged import count_unconverged, unconverged_note, widened

_COPY_DISTANCE = 1e-7  # times the oracle's risk; a predictor this close on every prompt is the oracle
_CONDITIONAL = ["conditional_risk", "conditional_risk_se", "conditional_risk_low", "conditional_risk_high"]
_DENSITY = ["log_loss", "excess_log_loss", "excess_log_loss_se"]
_DETERMINED = "the examples determined g on every prompt, so the Bayes risk is 0: read risk, not bayes_ratio"


def risk_table(
    samples: Sequence[Sample], from_prior: Iterable[Sample], remarks: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Return the rows of risks.csv.

    The oracle is checked on the samples `from_prior`. `remarks` go into the notes of the predictors that they
    name.
    """
    remarks = remarks or {}
    table = pd.DataFrame(
        _risk_row(sample, name, check, remarks.get(name))
        for sample, check in zip(samples, checks_of(samples, from_prior), strict=True)
        for name in sample.predictors
    )
    if table["log_loss"].isna().all():
        table = table.drop(columns=_DENSITY)
    if table["conditional_risk"].isna().all() and not is_distrusted(table).any():
        table = table.drop(columns=_CONDITIONAL)
    return table


def troubled_rows(risks: pd.DataFrame) -> pd.DataFrame:
    """Return the oracles' rows whose notes a reader must not miss."""
    is_troubled = is_distrusted(risks) | (risks["unconverged"] > 0)
    return risks[is_troubled & risks["predictor"].isin(ORACLES)]


def _risk_row(sample: Sample, predictor: str, check: OracleCheck, remark: str | None) -> dict[str, object]:
    estimates = _estimates(sample, predictor)
    oracle_scores = sample.values(ORACLE, "error"), sample.values(ORACLE, "claimed_error")
    if has_no_bayes_risk := is_determined(sample.case.prior, *oracle_scores):
        estimates = _without_bayes_risk(estimates)
    excess_log_loss = _excess_log_loss(sample, predictor)
    if check.is_adverse:  # all else is measured from the oracle, and would be read as a distance from Bayes
        estimates = dict.fromkeys(estimates, UNKNOWN) | {"risk": estimates["risk"]}
        excess_log_loss = math.nan, math.nan
    row: dict[str, object] = {
        "predictor": predictor,
        "beta": sample.case.beta,
        "shift": sample.case.shift,
        "n": sample.n,
    }
    for name, estimate in estimates.items():
        row[name] = estimate.value
        row["se" if name == "risk" else f"{name}_se"] = estimate.se
    log_loss = sample.mean(predictor, "log_loss")[0]
    row |= zip(_DENSITY, (log_loss, *excess_log_loss), strict=True)
    row["tasks"] = sum(len(scores[predictor]) for _, scores in sample.strata)
    row["test"] = sample.case.name
    for name, estimate in estimates.items():
        row[f"{name}_low"] = estimate.low
        row[f"{name}_high"] = estimate.high
    notes = [_check_note(check, sample.n), unconverged_note(sample, predictor), remark]
    notes += [_DETERMINED] if has_no_bayes_risk else []
    row["note"] = "; ".join(filter(None, [*notes, _open_note(estimates), _density_note(log_loss)]))
    row["oracle_check"] = check.verdict
    row["unconverged"] = count_unconverged(sample, predictor)
    return row


def _estimates(sample: Sample, predictor: str) -> dict[str, Estimate]:
    errors = sample.values(predictor, "error")
    distances = sample.values(predictor, "distance")
    oracle_risk = sample.mean(ORACLE, "error")[0]
    # What separates a copy from the oracle is rounding, whose tail says nothing.
    is_copy = all(np.abs(values).max() <= _COPY_DISTANCE * oracle_risk for _, values in distances)
    allowance = 0 if is_copy else TAIL_ALLOWANCE
    risk, conditional_risk = risk_estimates(errors, sample.values(predictor, "expected_error"))
    estimates = {
        "risk": risk,
        "bayes_ratio": ratio_estimate(errors, sample.values(ORACLE, "error"), allowance),
        "distance": distance_estimate(distances, oracle_risk, allowance),
        "conditional_risk": conditional_risk,
    }
    return widened(sample, predictor, estimates, is_copy)


def _without_bayes_risk(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    """Return the estimates beside a Bayes risk that is known to be 0, and so has no tail to allow for."""
    if estimates["risk"].value:
        return estimates | {"bayes_ratio": INFINITE}
    return {name: ZERO if estimate.value == 0 else estimate for name, estimate in estimates.items()}


def _excess_log_loss(sample: Sample, predictor: str) -> tuple[float, float]:
    pairs = zip(sample.values(predictor, "log_loss"), sample.strata, strict=True)
    excess = []
    for (weight, own), (_, scores) in pairs:
        gaps = own - scores[ORACLE]["log_loss"]
        is_kept = ~is_unconverged(scores[ORACLE])
        excess.append((weight, gaps[is_kept] if is_kept.sum() > 1 else gaps))
    return mean_and_error(excess)


def _check_note(check: OracleCheck, n: int) -> str:
    if not check.is_adverse:
        return ""
    return (
        f"no comparison with Bayes at n = {n}, where the oracle's check is {check.verdict!r} "
        f"({check.reason}); run posterior-icl audit"
    )


def _open_note(estimates: Mapping[str, Estimate]) -> str:
    names = [name for name, estimate in estimates.items() if estimate.low < estimate.high == math.inf]
    return f"open interval for {', '.join(names)}: too few prompts to bound the tail" if names else ""


def _density_note(log_loss: float) -> str:
    if log_loss != math.inf:
        return ""
    return (
        "infinite log loss: a response has density 0, as it does outside the borders of bounded bars, or a "
        "label was given a probability of 0 or less"
    )


def prompt_table(results: Mapping[Cell, Scores]) -> pd.DataFrame:
    """Return one row for each predictor and prompt. Equal `test`, `n` and `prompt` mean the same prompt."""
    blocks = [
        pd.DataFrame(
            {
                "predictor": predictor,
                "beta": cell.case.beta,
                "shift": cell.case.shift,
                "n": cell.n,
                "prompt": np.arange(cell.tasks),
                "error": values["error"],
                "distance": values["distance"],
                "test": cell.case.name,
                "converged": ~(is_unconverged(values) | is_unconverged(scores[ORACLE])),
            }
        )
        for cell, scores in results.items()
        for predictor, values in scores.items()
    ]
    return pd.concat(blocks, ignore_index=True)
