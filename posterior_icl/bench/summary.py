"""From per-prompt scores to the rows of risks.csv."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .cases import Case
from .scoring import ORACLE, ORACLE_MU, Scores
from .shards import Cell

_ROUNDING = 1e-24  # a ratio of risks past which the smaller is rounding error


@dataclass(frozen=True)
class Sample:
    """The scores of one test distribution at one n, in independent weighted strata."""

    case: Case
    n: int
    strata: Sequence[tuple[float, Scores]]

    @property
    def predictors(self) -> list[str]:
        return list(self.strata[0][1])

    def mean(self, predictor: str, score: str, less_oracle: float = 0.0) -> tuple[float, float]:
        """The mean of a score, less a multiple of the oracle's, and its standard error."""
        mean = variance = 0.0
        for weight, scores in self.strata:
            values = scores[predictor][score] - (less_oracle and less_oracle * scores[ORACLE][score])
            mean += weight * values.mean()
            variance += weight**2 * values.var(ddof=1) / len(values)
        return mean, math.sqrt(variance)


def samples_of(results: Mapping[Cell, Scores]) -> list[Sample]:
    return [Sample(cell.case, cell.n, [(1.0, scores)]) for cell, scores in results.items()]


def pooled_samples(whole: Case, results: Mapping[Cell, Scores]) -> list[Sample]:
    """The mixture from the prompts of its components, at each n where all of them were scored.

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


def risk_table(samples: Iterable[Sample]) -> pd.DataFrame:
    table = pd.DataFrame([_risk_row(it, name) for it in samples for name in it.predictors])
    for optional in (
        ["log_loss", "excess_log_loss", "excess_log_loss_se"],
        ["conditional_risk", "conditional_risk_se"],
    ):
        if table[optional[0]].isna().all():
            table = table.drop(columns=optional)
    quantile = stdtrit(table["tasks"] - 1, 0.975)
    for name, error in (("risk", "se"), ("bayes_ratio", "bayes_ratio_se"), ("distance", "distance_se")):
        table[f"{name}_low"], table[f"{name}_high"] = (
            table[name] + it * table[error] for it in (-quantile, quantile)
        )
    return table


def _risk_row(sample: Sample, predictor: str) -> dict[str, object]:
    risk, se = sample.mean(predictor, "error")
    oracle_risk, _ = sample.mean(ORACLE, "error")
    if oracle_risk > _ROUNDING * risk:
        ratio = risk / oracle_risk
        ratio_se = sample.mean(predictor, "error", less_oracle=ratio)[1] / oracle_risk  # the delta method
    else:  # the oracle has identified every task of a finite pool
        ratio, ratio_se = (math.inf, math.nan) if risk else (1.0, 0.0)
    distance, distance_se = sample.mean(predictor, "distance")
    conditional_risk, conditional_risk_se = sample.mean(predictor, "expected_error")
    excess_log_loss, excess_log_loss_se = sample.mean(predictor, "log_loss", less_oracle=1)
    return {
        "predictor": predictor,
        "beta": sample.case.beta,
        "shift": sample.case.shift,
        "n": sample.n,
        "risk": risk,
        "se": se,
        "bayes_ratio": ratio,
        "bayes_ratio_se": ratio_se,
        "distance": distance,
        "distance_se": distance_se,
        "conditional_risk": conditional_risk,
        "conditional_risk_se": conditional_risk_se,
        "log_loss": sample.mean(predictor, "log_loss")[0],
        "excess_log_loss": excess_log_loss,
        "excess_log_loss_se": excess_log_loss_se,
        "tasks": sum(len(scores[predictor]) for _, scores in sample.strata),
        "test": sample.case.name,
    }


def prompt_table(results: Mapping[Cell, Scores]) -> pd.DataFrame:
    """One row for each predictor and prompt. Equal `test`, `n` and `prompt` mean the same prompt."""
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
