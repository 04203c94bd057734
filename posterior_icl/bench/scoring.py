"""Scoring predictors on prompts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..adapters import PFN
from ..oracle import PosteriorMean
from ..priors import Prior, Tasks, same_distribution
from ..prompts import as_numpy, first_position
from ..risks import mean_squares, oracle_distances, squared_errors
from .attempts import Attempt, attempt, log_densities, optional_attempt, oracle_label_log_probs
from .baselines import Baseline
from .responses import Responses, label_log_probs

Predictor = Callable[[Any, Any, Any], Any]

ORACLE = "oracle"
ORACLE_MU = "oracle-mu"
TRANSFORMER = "transformer"
ORACLES = ORACLE, ORACLE_MU

# One record a prompt: mean squared differences from g (error) and from g_π (distance); both again for
# the predictor clipped to [-R, R], which is the one that Proposition 1 speaks of; the error's expectation
# given the prompt; and minus the mean log predictive density. The last two may be NaN.
_FIELDS = "error", "distance", "clipped_error", "clipped_distance", "expected_error", "log_loss"
# Two more are NaN except for an oracle: the error that it expects of itself where it met its tolerance, and
# where it did not, the error of its last try or else of predicting 0.
_ORACLE_FIELDS = "claimed_error", "fallback_error"
SCORE = np.dtype([(name, float) for name in _FIELDS + _ORACLE_FIELDS])
Scores = dict[str, np.ndarray]


@dataclass(frozen=True)
class Reference:
    """A reference is what the oracles know of some prompts, which is the costly part of a score."""

    oracle_mean: np.ndarray  # [B, q]
    mc_variance: np.ndarray  # [B]
    informed_mean: np.ndarray  # [B, q], under the test distribution; NaN if that posterior is not known
    informed_variance: np.ndarray  # [B]
    response_kind: np.ndarray  # [B], all the same one of `Responses`

    @classmethod
    def of(
        cls, oracle: Attempt | np.ndarray, informed: Attempt | None, truth: np.ndarray, responses: Responses
    ) -> "Reference":
        """Build one from the oracle's answers, and from those under the test distribution."""
        if isinstance(oracle, Attempt):
            moments = oracle.mean, mean_squares(oracle.mc_error)
        else:
            moments = oracle, np.zeros(len(oracle))
        kinds = np.full(len(truth), responses)
        if informed is None:
            return cls(*moments, np.full_like(truth, np.nan), np.full(len(truth), np.nan), kinds)
        # Where that posterior is unconverged, the error itself stands for its expectation, without bias.
        mean = np.where(informed.converged[:, None], informed.mean, truth)
        return cls(*moments, mean, np.where(informed.converged, mean_squares(informed.std), 0), kinds)

    def score(self, answer: Attempt | np.ndarray, truth: np.ndarray, bound: float) -> np.ndarray:
        prediction = answer.mean if isinstance(answer, Attempt) else answer
        scores = np.full(len(prediction), np.nan, SCORE)
        for prefix, values in (("", prediction), ("clipped_", prediction.clip(-bound, bound))):
            scores[prefix + "error"] = squared_errors(values, truth)
            scores[prefix + "distance"] = oracle_distances(values, self.oracle_mean, self.mc_variance)
        scores["expected_error"] = squared_errors(prediction, self.informed_mean) + self.informed_variance
        if isinstance(answer, Attempt):
            scores["claimed_error"] = answer.claimed_error
            fallback = mean_squares(np.nan_to_num(prediction) - truth)
            scores["fallback_error"] = np.where(answer.converged, np.nan, fallback)
        return scores


def informed_oracle(oracle: PosteriorMean, test: Prior) -> PosteriorMean:
    """Return the posterior mean under the test distribution, with the accuracy and device of `oracle`."""
    if same_distribution(test, oracle.prior):
        return oracle
    # With the oracle's seed, their Monte Carlo errors would partly cancel in the distance.
    seed = (*oracle.seed, 1) if isinstance(oracle.seed, tuple) else oracle.seed + 1
    return PosteriorMean(
        test, tolerance=oracle.tolerance, backend=oracle.backend, device=oracle.device, seed=seed
    )


def affordable_informed_oracle(oracle: Predictor, test: Prior) -> PosteriorMean | None:
    """Return `informed_oracle`, unless a family that the prior lacks could make it far the slower one."""
    if not isinstance(oracle, PosteriorMean) or oracle.method != "auto":
        return None
    if not set(map(type, test.components)) <= set(map(type, oracle.prior.components)):
        return None
    return informed_oracle(oracle, test)


def score_tasks(
    tasks: Tasks,
    predictors: Mapping[str, Predictor],
    bound: float,
    density: bool,
    informed: PosteriorMean | None = None,
) -> tuple[Scores, Reference]:
    """Return every predictor's SCORE on each prompt, and the reference that further ones can be held to.

    `predictors` includes the oracle. `informed` is the posterior under the test distribution.
    """
    oracle = predictors[ORACLE]
    answers = {id(oracle): _answer(ORACLE, oracle, tasks)}
    for name, predictor in predictors.items():
        if predictor is informed and predictor is not oracle:
            answers[id(informed)] = _answer(name, predictor, tasks)
    known = answers.get(id(informed))
    under_test = known if isinstance(known, Attempt) else optional_attempt(informed, tasks)
    responses = Responses.of(oracle.prior) if isinstance(oracle, PosteriorMean) else Responses.CONTINUOUS
    reference = Reference.of(answers[id(oracle)], under_test, tasks.truth, responses)
    return score_against(reference, tasks, predictors, bound, density, answers), reference


def score_against(
    reference: Reference,
    tasks: Tasks,
    predictors: Mapping[str, Predictor],
    bound: float,
    density: bool,
    answers: Mapping[int, Attempt | np.ndarray] | None = None,
) -> Scores:
    """Return every predictor's SCORE. `answers` holds those already known, by the predictor's `id`."""
    responses = Responses(reference.response_kind[0])
    by_identity: dict[int, np.ndarray] = {}
    for name, predictor in predictors.items():
        if id(predictor) in by_identity:
            continue
        known = (answers or {}).get(id(predictor))
        answer = _answer(name, predictor, tasks) if known is None else known
        if responses is Responses.BINARY and isinstance(predictor, Baseline):
            answer = _as_probabilities(answer, tasks.y.shape[1])
        log_probs = _log_probs(name, predictor, answer, tasks, responses, density)
        log_loss = np.nan if log_probs is None else -log_probs.mean(axis=1)
        if log_probs is not None and isinstance(answer, Attempt):
            answer = replace(answer, converged=~np.isnan(log_loss))
        by_identity[id(predictor)] = scores = reference.score(answer, tasks.truth, bound)
        scores["log_loss"] = log_loss
    return {name: by_identity[id(predictor)] for name, predictor in predictors.items()}


def _as_probabilities(prediction: Any, n: int) -> np.ndarray:
    """Keep a least-squares fit to `n` labels from being surer than Laplace's rule of succession can be."""
    return prediction.clip(1 / (n + 2), 1 - 1 / (n + 2))


def _log_probs(
    name: str, predictor: Any, answer: Attempt | np.ndarray, tasks: Tasks, responses: Responses, density: bool
) -> np.ndarray | None:
    """Return a predictor's log probability or density [B, q] of the responses, or None if it has none."""
    if isinstance(answer, Attempt):
        is_alike = Responses.of(predictor.prior) is responses
        with naming(name):
            if responses is Responses.BINARY and is_alike:
                return oracle_label_log_probs(predictor, tasks, answer)
            if responses is Responses.BINARY:
                return np.where(
                    answer.converged[:, None], label_log_probs(answer.mean, tasks.y_query), np.nan
                )
            has_density = density and is_alike and responses is not Responses.NOISELESS
            return log_densities(predictor, tasks, answer.converged) if has_density else None
    # The bars of a PFN give a density, which cannot be held against probabilities.
    is_comparable = responses is Responses.CONTINUOUS or not isinstance(predictor, PFN)
    if (
        density
        and hasattr(predictor, "log_density")
        and is_comparable
        and responses is not Responses.NOISELESS
    ):
        arrays = tasks.x, tasks.y, tasks.x_query, tasks.y_query
        return ask(name, predictor.log_density, *arrays, is_log_density=True)
    return label_log_probs(answer, tasks.y_query) if responses is Responses.BINARY else None


def _answer(name: str, predictor: Predictor, tasks: Tasks) -> Attempt | np.ndarray:
    if not isinstance(predictor, PosteriorMean):
        return ask(name, predictor, tasks.x, tasks.y, tasks.x_query)
    with naming(name):
        return attempt(predictor, tasks)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Add the predictor's name to any error in the block."""
    try:
        yield
    except Exception as error:
        error.add_note(f"while scoring predictor {name!r}")
        raise


def ask(
    name: str, function: Callable[..., Any], *arrays: np.ndarray, is_log_density: bool = False
) -> np.ndarray:
    """Return the answer of a predictor, which works on copies that it may edit."""
    with naming(name):
        answer = function(*(each.copy() for each in arrays))
    return checked_answer(name, answer, arrays[2].shape[:2], is_log_density)


def checked_answer(
    name: str, answer: Any, shape: tuple[int, ...], is_log_density: bool = False
) -> np.ndarray:
    """Return finite float64 [B, q], or raise an error that names the predictor. A log density may be -inf."""
    try:
        given = np.ma.asarray(as_numpy(answer))
        if given.dtype == bool:
            raise TypeError("it holds booleans, which look like a mask or labels and not predictions of y")
        prediction = np.ma.filled(given.astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"predictor {name!r} did not return an array of real numbers: {error}") from error
    if prediction.shape not in (shape, (*shape, 1)):
        hint = "; it looks transposed" if prediction.shape[:2] == shape[::-1] else ""
        raise ValueError(
            f"predictor {name!r} returned shape {prediction.shape}; expected {shape}, "
            f"one value for each of {shape[0]} prompts and {shape[1]} queries{hint}"
        )
    # In C order, so that sums round alike whatever layout the answer came in.
    prediction = np.ascontiguousarray(prediction.reshape(shape))
    usable = np.abs(prediction) < 1e50  # squares of squares must stay finite
    if is_log_density:
        usable |= prediction == -np.inf
    if not usable.all():
        prompt, query = first_position(~usable)
        raise ValueError(
            f"predictor {name!r} returned {prediction[prompt, query]} for prompt {prompt}, query {query}"
        )
    return prediction
