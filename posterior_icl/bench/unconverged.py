"""What the prompts on which an oracle missed its tolerance could change in a row of risks.csv.

The right answer to such a prompt is unknown. At best it has no error. At worst, we allow it the larger of the
error of the oracle's last try (or of predicting 0, if it made none) and the largest error on any prompt.
"""

import math
from dataclasses import replace

import numpy as np

from .attempts import named_prompts
from .intervals import Estimate
from .samples import Sample, is_unconverged
from .scoring import ORACLE


def widened(
    sample: Sample, predictor: str, estimates: dict[str, Estimate], is_oracle: bool
) -> dict[str, Estimate]:
    """Return a predictor's estimates, with intervals that reach from the best case to the worst."""
    if not count_unconverged(sample, predictor):
        return estimates
    _, fall, rise = _risk_range(sample, predictor)
    changed = {name: _moved(estimates[name], fall, rise) for name in ("risk", "conditional_risk")}
    if not is_oracle:
        changed["bayes_ratio"] = widened_ratio(sample, predictor, ORACLE, estimates["bayes_ratio"])
        changed["distance"] = _moved(estimates["distance"], *_distance_range(sample, predictor))
    return estimates | changed


def widened_ratio(sample: Sample, predictor: str, reference: str, ratio: Estimate) -> Estimate:
    """Return the `ratio` of the predictor's risk to a `reference`'s, from the best case to the worst."""
    risk, fall, rise = _risk_range(sample, predictor)
    other_risk, other_fall, other_rise = _risk_range(sample, reference)
    low = ratio.low * _share(risk - fall, risk) * _share(other_risk, other_risk + other_rise)
    shrinkage = _share(risk, risk + rise) * _share(other_risk - other_fall, other_risk)
    return replace(ratio, low=low, high=ratio.high / shrinkage if shrinkage else math.inf)


def count_unconverged(sample: Sample, predictor: str) -> int:
    """Count the prompts on which the predictor, or the oracle that it is held to, missed its tolerance."""
    return sum(int(flags.sum()) for _, flags in sample.unconverged(predictor, ORACLE))


def unconverged_note(sample: Sample, predictor: str) -> str:
    """Name the prompts that matter to this predictor's row, and say what they could change."""
    notes = []
    for name in [ORACLE] if _is_the_oracle(sample, predictor) else [ORACLE, predictor]:
        labels = [f" of {source}" for source in sample.sources] or [""]
        pairs = zip(labels, sample.unconverged(name), strict=True)
        prompts = [f"{row}{label}" for label, (_, flags) in pairs for row in np.flatnonzero(flags)]
        if prompts:
            risk, fall, rise = _risk_range(sample, name)
            bounds = f"which could put its risk of {risk:.3g} at {risk - fall:.3g} to {risk + rise:.3g}"
            effect = "so its risk is unknown" if math.isnan(risk) else f"{bounds}; the intervals include that"
            where = f"{named_prompts(prompts)} ({sample.case.name}, n = {sample.n})"
            notes.append(f"{name} missed its tolerance on {where}, {effect}")
    return "; ".join(notes)


def _is_the_oracle(sample: Sample, predictor: str) -> bool:
    """Tell whether this predictor has the oracle's very scores, as `oracle-mu` has under the prior."""
    return all(scores[predictor].tobytes() == scores[ORACLE].tobytes() for _, scores in sample.strata)


def _worst_errors(sample: Sample, predictor: str) -> list[np.ndarray]:
    worst = []
    for _, scores in sample.strata:
        own = scores[predictor]
        largest = np.fmax(own["fallback_error"], np.fmax.reduce(own["error"]))
        worst.append(np.where(is_unconverged(own), largest, own["error"]))
    return worst


def _risk_range(sample: Sample, predictor: str) -> tuple[float, float, float]:
    """Return the risk, and how far it could fall and rise."""
    moves = _range(sample, predictor, "error", _worst_errors(sample, predictor), predictor)
    return sample.mean(predictor, "error")[0], *moves


def _distance_range(sample: Sample, predictor: str) -> tuple[float, float]:
    pairs = zip(_worst_errors(sample, predictor), _worst_errors(sample, ORACLE), strict=True)
    furthest = [(np.sqrt(own) + np.sqrt(oracle)) ** 2 for own, oracle in pairs]  # the triangle inequality
    return _range(sample, predictor, "distance", furthest, predictor, ORACLE)


def _range(
    sample: Sample, predictor: str, score: str, ceilings: list[np.ndarray], *in_doubt: str
) -> tuple[float, float]:
    """Return how far a mean falls if the unconverged prompts score 0, and rises if they hit the ceilings."""
    fall = rise = 0.0
    strata = zip(sample.values(predictor, score), sample.unconverged(*in_doubt), ceilings, strict=True)
    for (weight, values), (_, flags), ceiling in strata:
        fall += weight * float(np.mean(flags * values.clip(min=0)))
        rise += weight * float(np.mean(flags * (ceiling - values).clip(min=0)))
    return fall, rise


def _moved(estimate: Estimate, fall: float, rise: float) -> Estimate:
    return replace(estimate, low=max(estimate.low - fall, 0.0), high=estimate.high + rise)


def _share(part: float, whole: float) -> float:
    return max(part / whole, 0.0) if whole else 1.0
