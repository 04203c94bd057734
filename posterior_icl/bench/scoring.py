"""Scoring predictors on prompts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..oracle import PosteriorMean
from ..priors import Tasks
from ..prompts import as_numpy

Predictor = Callable[[Any, Any, Any], Any]

ORACLE, ORACLE_MU, TRANSFORMER = "oracle", "oracle-mu", "transformer"
ORACLES = ORACLE, ORACLE_MU

# One record a prompt: mean squared differences from g (error) and from g_π (distance); both again for
# the predictor clipped to [-R, R], which is the one that Proposition 1 speaks of; the error's expectation
# given the prompt; and minus the mean log predictive density. The last two may be NaN.
_FIELDS = "error", "distance", "clipped_error", "clipped_distance", "expected_error", "log_loss"
SCORE = np.dtype([(name, float) for name in _FIELDS])
Scores = dict[str, np.ndarray]


@dataclass(frozen=True)
class Reference:
    """What predictions [B, q] are held against."""

    truth: np.ndarray
    oracle_mean: np.ndarray
    mc_error: np.ndarray
    bound: float

    def score(self, prediction: np.ndarray) -> np.ndarray:
        scores, mc_variance = np.full(len(prediction), np.nan, SCORE), np.mean(self.mc_error**2, axis=1)
        for prefix, values in (("", prediction), ("clipped_", prediction.clip(-self.bound, self.bound))):
            scores[prefix + "error"] = np.mean((values - self.truth) ** 2, axis=1)
            gap = np.mean((values - self.oracle_mean) ** 2, axis=1)
            # The oracle's Monte Carlo error inflates every gap but that of an exact copy.
            scores[prefix + "distance"] = np.where(gap > 0, gap - mc_variance, 0)
        return scores


def score_tasks(tasks: Tasks, predictors: Mapping[str, Predictor], bound: float, density: bool) -> Scores:
    """Every predictor's SCORE on each prompt. `predictors` includes the oracle."""
    oracle, prompts = predictors[ORACLE], (tasks.x, tasks.y, tasks.x_query)
    oracles = {
        id(it): it for name, it in predictors.items() if name in ORACLES and isinstance(it, PosteriorMean)
    }
    posteriors = {identity: it.posterior(*prompts) for identity, it in oracles.items()}
    answers = {identity: it.mean for identity, it in posteriors.items()}
    for name, predictor in predictors.items():
        if id(predictor) not in answers:
            answers[id(predictor)] = ask(name, predictor, *prompts)
    mc_error = posteriors[id(oracle)].mc_error if id(oracle) in posteriors else 0 * tasks.truth
    reference = Reference(tasks.truth, answers[id(oracle)], mc_error, bound)
    informed, by_identity = posteriors.get(id(predictors.get(ORACLE_MU))), dict[int, np.ndarray]()
    for name, predictor in predictors.items():
        if id(predictor) not in by_identity:
            scores = by_identity[id(predictor)] = reference.score(answers[id(predictor)])
            if informed:
                gaps = answers[id(predictor)] - informed.mean
                scores["expected_error"] = np.mean(gaps**2 + informed.std**2, axis=1)
            if density and hasattr(predictor, "log_density"):
                scores["log_loss"] = -ask(name, predictor.log_density, *prompts, tasks.y_query).mean(axis=1)
    return {name: by_identity[id(predictor)] for name, predictor in predictors.items()}


def ask(name: str, function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """The answer of a predictor, which works on copies that it may edit."""
    try:
        answer = function(*(each.copy() for each in arrays))
    except Exception as error:
        error.add_note(f"while scoring predictor {name!r}")
        raise
    return checked_answer(name, answer, arrays[2].shape[:2])


def checked_answer(name: str, answer: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Finite float64 [B, q], or an error that names the predictor."""
    try:
        prediction = np.ma.filled(np.ma.asarray(as_numpy(answer)).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"predictor {name!r} did not return an array of real numbers: {error}") from error
    if prediction.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"predictor {name!r} returned shape {prediction.shape}; expected {shape}, "
            f"one value for each of {shape[0]} prompts and {shape[1]} queries"
        )
    prediction = prediction.reshape(shape)
    unusable = np.argwhere(~(np.abs(prediction) < 1e50))  # squares of squares must stay finite
    if len(unusable):
        prompt, query = unusable[0]
        raise ValueError(
            f"predictor {name!r} returned {prediction[prompt, query]} for prompt {prompt}, query {query}"
        )
    return prediction
