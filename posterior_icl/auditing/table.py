"""From the measures of each prompt to the audit's bounds and its verdict."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ..bench.attempts import named_prompts
from ..bench.betting import p_value
from ..bench.intervals import UNKNOWN, ZERO, Estimate, mean_estimate
from ..bench.oracle_check import MOST_UNCONVERGED, excess_gains, is_determined, is_far_below
from ..bench.shards import Cell
from ..bench.verdicts import FAIL, INCONCLUSIVE, PASS
from ..bench.work import Arrays
from ..likelihoods import NoNoise
from ..priors import Prior
from ..risks import mean_and_error
from .chains import family_of
from .ranks import BINS, KINDS, coverage, ranks_p_value

FALSE_ALARM = 1e-3  # at most, for each prompt length

_FEWEST_TASKS = 20  # with fewer, even a gross fault can pass
_WIDE_GAP = 0.25  # as a share of the risk: between bounds so far apart, a pass leaves much open
_DRIFT_SLACK = 0.01  # room for rounding, in a chain that hardly moves
_FINDINGS = {
    "p_variance": "the oracle's errors exceed its posterior variance",
    "p_ranks": "the ranks of the truth among the oracle's draws are not uniform",
    "p_chain": "the chains drift from the truth, so the responses do not follow the likelihood's log_prob",
}
_LEVEL = FALSE_ALARM / len(_FINDINGS)  # of each test


def audit_table(results: Mapping[Cell, Arrays], tolerance: float) -> pd.DataFrame:
    """Return the rows of audit.csv."""
    return pd.DataFrame(_row(cell, measures, tolerance) for cell, measures in results.items())


def rank_table(results: Mapping[Cell, Arrays]) -> pd.DataFrame:
    """Return the rows of ranks.csv: the share of each kind of rank in each bin, and its standard error."""
    rows = []
    for cell, measures in results.items():
        histograms = _ranked(measures)
        if len(histograms) < 2:
            continue
        for kind, index in np.ndindex(len(KINDS), BINS):
            share, se = mean_and_error([(1.0, histograms[:, kind, index])])
            rows.append((cell.n, KINDS[kind], index / BINS, (index + 1) / BINS, share, se))
    return pd.DataFrame(rows, columns=["n", "kind", "rank_from", "rank_to", "share", "se"])


def _row(cell: Cell, measures: Arrays, tolerance: float) -> dict[str, object]:
    obstacle = _obstacle_to_chains(cell.case.prior, measures)
    p_values = _p_values(measures, tolerance, has_chains=not obstacle)
    findings = [_FINDINGS[name] for name, p in p_values.items() if p < _LEVEL]
    doubts = _doubts(measures)
    has_bounds = not obstacle and p_values["p_chain"] >= _LEVEL
    risk = _estimate(measures["error"])
    lower, upper, gap = _bounds(measures) if has_bounds else (UNKNOWN, risk, UNKNOWN)
    variance = _estimate(measures["claimed_error"][measures["converged"]])
    histograms = _ranked(measures)
    remarks = [obstacle or _chainless_note(cell.case.prior), *_gaps_in_the_tests(measures, has_bounds)]
    if is_determined(cell.case.prior, [(1.0, measures["error"])], [(1.0, measures["claimed_error"])]):
        lower = upper = gap = risk = ZERO
        remarks[0] = "the examples determined g on every prompt, so the Bayes risk is 0"
    if gap.value > _WIDE_GAP * max(upper.value, variance.value) and not (findings or doubts):
        remarks.append("the bounds are far apart: slow chains need more steps, or the oracle is not the best")
    if upper.high == math.inf:
        remarks.append("open interval for upper: too few prompts to bound the tail")
    return {
        "n": cell.n,
        "lower": lower.value,
        "lower_se": lower.se,
        "upper": upper.value,
        "upper_se": upper.se,
        "verdict": FAIL if findings else INCONCLUSIVE if doubts else PASS,
        "lower_low": lower.low,
        "upper_high": upper.high,
        "gap": gap.value,
        "gap_se": gap.se,
        "risk": risk.value,
        "risk_se": risk.se,
        "variance": variance.value,
        "variance_se": variance.se,
        "coverage": coverage(histograms[:, 0]) if len(histograms) else math.nan,
        **p_values,
        "tasks": cell.tasks,
        "unconverged": int((~measures["converged"]).sum()),
        "note": "; ".join(filter(None, [*(findings or doubts), *remarks])),
    }


def _bounds(measures: Arrays) -> tuple[Estimate, Estimate, Estimate]:
    """Return the lower bound, the upper bound, and the gap between them on the same prompts."""
    lower = _estimate(measures["lower"])
    upper = _estimate(measures["upper"])
    # Where the bounds meet, noise can put them out of order. Lowering a lower bound keeps it one.
    lower = replace(lower, value=min(lower.value, upper.value), low=min(lower.low, upper.value))
    return lower, upper, _estimate(measures["upper"] - measures["lower"])


def _estimate(values: np.ndarray) -> Estimate:
    return mean_estimate([(1.0, values)]) if len(values) > 1 else UNKNOWN


def _ranked(measures: Arrays) -> np.ndarray:
    return measures["histograms"][~np.isnan(measures["histograms"][:, 0, 0])]


def _p_values(measures: Arrays, tolerance: float, has_chains: bool) -> dict[str, float]:
    """Return the p-value of each test, or NaN for one that cannot be made."""
    converged = measures["converged"]
    claimed = measures["claimed_error"][converged]
    errors = ("error", "upper") if has_chains else ("error",)
    histograms = _ranked(measures)
    drifts = [(sign * measures["drift"] - _DRIFT_SLACK) / (1 + _DRIFT_SLACK) for sign in (-1, 1)]
    return {
        "p_variance": p_value([excess_gains(measures[name][converged], claimed) for name in errors]),
        "p_ranks": ranks_p_value(histograms, tolerance) if len(histograms) else math.nan,
        "p_chain": p_value(drifts) if has_chains else math.nan,
    }


def _doubts(measures: Arrays) -> list[str]:
    """Return the reasons not to pass an oracle that no test has failed."""
    converged = measures["converged"]
    if (~converged).mean() > MOST_UNCONVERGED:
        return ["too many prompts are unconverged"]
    if converged.sum() < _FEWEST_TASKS:
        return [f"a verdict needs at least {_FEWEST_TASKS} tasks"]
    errors, claimed = ([(1.0, measures[name][converged])] for name in ("error", "claimed_error"))
    if is_far_below(errors, claimed):
        return ["the oracle's risk is far below its variance, which is wrong or comes from very rare tasks"]
    return []


def _without_chain(prior: Prior) -> list[str]:
    pairs = zip(prior.components, prior.weights, strict=True)
    return [_name(component) for component, weight in pairs if weight and not family_of(component)]


def _name(component: Prior) -> str:
    return type(component).__name__ + (" with noise=0" if isinstance(component.likelihood, NoNoise) else "")


def _obstacle_to_chains(prior: Prior, measures: Arrays) -> str:
    """Say why there is no lower bound; return an empty string if there can be one."""
    if len(_without_chain(prior)) == np.count_nonzero(prior.weights):
        cause = f"{', '.join(dict.fromkeys(_without_chain(prior)))} has no Markov chain"
    elif np.isnan(measures["lower"]).any():
        cause = "the tasks are not drawn as the Markov chain of their class assumes"
    else:
        return ""
    return f"no lower bound, since {cause}: the calibration tests stand alone"


def _chainless_note(prior: Prior) -> str:
    names = ", ".join(dict.fromkeys(_without_chain(prior)))
    return names and f"{names} has no Markov chain, so its tasks add nothing to the lower bound"


def _gaps_in_the_tests(measures: Arrays, has_bounds: bool) -> list[str]:
    converged = measures["converged"]
    notes = []
    if not converged.all():
        part = np.mean(~converged * measures["upper" if has_bounds else "error"])
        notes.append(
            f"no converged answer to {named_prompts(np.flatnonzero(~converged))}: the tests leave that out, "
            f"and the bounds still hold, with {part:.3g} of the upper one from there"
        )
    is_unranked = converged & np.isnan(measures["histograms"][:, 0, 0])
    if is_unranked.any():
        where = named_prompts(np.flatnonzero(is_unranked)) if len(_ranked(measures)) else "any prompt"
        notes.append(f"no ranks for {where}, since the solver gave no draws")
    return notes
