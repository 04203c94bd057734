"""From per-prompt scores to the rows of risks.csv."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..risks import Strata, mean_and_error
from .cases import Case
from .intervals import (
    TAIL_ALLOWANCE,
    Estimate,
    distance_estimate,
    ratio_estimate,
    risk_estimates,
)
from .scoring import ORACLE, ORACLE_MU, Scores
from .shards import Cell

_COPY_DISTANCE = 1e-7  # times the oracle's risk; a predictor this close on every prompt is the oracle
_CONDITIONAL = ["conditional_risk", "conditional_risk_se", "conditional_risk_low", "conditional_risk_high"]
_DENSITY = ["log_loss", "excess_log_loss", "excess_log_loss_se"]


@dataclass(frozen=True)
class Sample:
    """A sample holds the scores of one test distribution at one n, in independent weighted strata."""

    case: Case
    n: int
    strata: Sequence[tuple[float, Scores]]

    @property
    def predictors(self) -> list[str]:
        return list(self.strata[0][1])

    def values(self, predictor: str, score: str) -> Strata:
        return [(weight, scores[predictor][score]) for weight, scores in self.strata]

    def mean(self, predictor: str, score: str) -> tuple[float, float]:
        """Return the mean of a score and its standard error."""
        return mean_and_error(self.values(predictor, score))


def samples_of(results: Mapping[Cell, Scores]) -> list[Sample]:
    return [Sample(cell.case, cell.n, [(1.0, scores)]) for cell, scores in results.items()]


def pooled_samples(whole: Case, results: Mapping[Cell, Scores]) -> list[Sample]:
    """Score the mixture from the prompts of its components, at each n where all of them were scored.

    This costs no new prompts, and has less variance than drawing the component at random.
    """
    by_prior = {(cell.case.prior, cell.n): scores for cell, scores in results.items()}
    parts = [pair for pair in zip(whole.prior.weights, whole.prior.components, strict=True) if pair[0]]
    samples = []
    for n in sorted({cell.n for cell in results}):
        if all((component, n) in by_prior for _, component in parts):
            strata = [(weight, by_prior[component, n]) for weight, component in parts]
            # Under π itself, the oracle that knows the test distribution is g_π.
            strata = [(weight, scores | {ORACLE_MU: scores[ORACLE]}) for weight, scores in strata]
            samples.append(Sample(whole, n, strata))
    return samples


def risk_table(samples: Iterable[Sample], remarks: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return the rows of risks.csv. `remarks` go into the notes of the predictors that they name."""
    remarks = remarks or {}
    rows = [_risk_row(sample, name, remarks.get(name)) for sample in samples for name in sample.predictors]
    table = pd.DataFrame(rows)
    for optional in (_DENSITY, _CONDITIONAL):
        if table[optional[0]].isna().all():
            table = table.drop(columns=optional)
    return table


def _risk_row(sample: Sample, predictor: str, remark: str | None) -> dict[str, object]:
    estimates = _estimates(sample, predictor)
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
    row |= zip(_DENSITY, (log_loss, *_excess_log_loss(sample, predictor)), strict=True)
    row["tasks"] = sum(len(scores[predictor]) for _, scores in sample.strata)
    row["test"] = sample.case.name
    for name, estimate in estimates.items():
        row[f"{name}_low"] = estimate.low
        row[f"{name}_high"] = estimate.high
    row["note"] = "; ".join(filter(None, [remark, _open_note(estimates), _density_note(log_loss)]))
    return row


def _estimates(sample: Sample, predictor: str) -> dict[str, Estimate]:
    errors = sample.values(predictor, "error")
    distances = sample.values(predictor, "distance")
    oracle_risk = sample.mean(ORACLE, "error")[0]
    # What separates a copy from the oracle is rounding, whose tail says nothing.
    is_copy = all(np.abs(values).max() <= _COPY_DISTANCE * oracle_risk for _, values in distances)
    allowance = 0 if is_copy else TAIL_ALLOWANCE
    risk, conditional_risk = risk_estimates(errors, sample.values(predictor, "expected_error"))
    return {
        "risk": risk,
        "bayes_ratio": ratio_estimate(errors, sample.values(ORACLE, "error"), allowance),
        "distance": distance_estimate(distances, oracle_risk, allowance),
        "conditional_risk": conditional_risk,
    }


def _excess_log_loss(sample: Sample, predictor: str) -> tuple[float, float]:
    excess = [
        (weight, scores[predictor]["log_loss"] - scores[ORACLE]["log_loss"])
        for weight, scores in sample.strata
    ]
    return mean_and_error(excess)


def _open_note(estimates: Mapping[str, Estimate]) -> str:
    names = [name for name, estimate in estimates.items() if estimate.high == math.inf]
    return f"open interval for {', '.join(names)}: too few prompts to bound the tail" if names else ""


def _density_note(log_loss: float) -> str:
    if log_loss != math.inf:
        return ""
    return "infinite log loss: a response has density 0, as it does outside the borders of bounded bars"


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
            }
        )
        for cell, scores in results.items()
        for predictor, values in scores.items()
    ]
    return pd.concat(blocks, ignore_index=True)
