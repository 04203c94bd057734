"""Drawing prompts in shards and scoring predictors on them."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from ..oracle import PosteriorMean
from ..priors import Tasks
from .cases import Case

Predictor = Callable[[Any, Any, Any], Any]

ORACLE, ORACLE_MU, TRANSFORMER = "oracle", "oracle-mu", "transformer"
ORACLES = ORACLE, ORACLE_MU

# One record a prompt: mean squared differences from g (error) and from g_π (distance), and both
# again for the predictor clipped to [-R, R], which is the one that Proposition 1 speaks of.
SCORE = np.dtype([(name, float) for name in ("error", "distance", "clipped_error", "clipped_distance")])
Scores = dict[str, np.ndarray]

_SHARD_PROMPTS = 256
_SHARD_FLOATS = 2**21
_LIMITS = {"n": (0, 2**22), "tasks": (2, 10**7), "queries": (1, 2**16), "seed": (0, 2**63 - 1)}


@dataclass(frozen=True)
class Cell:
    """`tasks` prompts of length `n` from one test distribution."""

    case: Case
    n: int
    tasks: int
    queries: int
    seed: int

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise ValueError(f"{name} must be an integer from {low} to {high:,}, got {value!r}")

    def shards(self) -> Iterator["Shard"]:
        floats = (self.n + self.queries) * self.case.prior.dim
        size = min(_SHARD_PROMPTS, max(1, _SHARD_FLOATS // floats))
        for position, start in enumerate(range(0, self.tasks, size)):
            yield Shard(self, position, min(size, self.tasks - start))


@dataclass(frozen=True)
class Shard:
    """The unit of work: a bounded run of a cell's prompts, which depends on no other."""

    cell: Cell
    position: int
    count: int

    def sample(self) -> Tasks:
        cell = self.cell
        # Keyed by the distribution itself, so that adding or reordering tests changes no number.
        stream = int(digest(cell.case.prior.describe()), 16)
        seed = (cell.seed, stream, cell.n, self.position)
        return cell.case.prior.sample(self.count, cell.n, cell.queries, seed)

    def score(self, predictors: Mapping[str, Predictor], bound: float) -> Scores:
        """Every predictor's SCORE on each prompt. `predictors` includes the oracle."""
        tasks = self.sample()
        oracle = predictors[ORACLE]
        reference, mc_variance = _ask_oracle(oracle, tasks)
        scores = {}
        for name, predictor in predictors.items():
            prediction = reference if predictor is oracle else _ask(name, predictor, tasks)
            scores[name] = np.empty(self.count, SCORE)
            for prefix, values in (("", prediction), ("clipped_", prediction.clip(-bound, bound))):
                scores[name][prefix + "error"] = np.mean((values - tasks.truth) ** 2, axis=1)
                gap = np.mean((values - reference) ** 2, axis=1)
                # The oracle's Monte Carlo error inflates every gap but that of an exact copy.
                scores[name][prefix + "distance"] = np.where(gap > 0, gap - mc_variance, 0)
        return scores


def digest(description: Any) -> str:
    """Eight hexadecimal digits that identify a JSON value."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:8]


def _ask_oracle(oracle: Predictor, tasks: Tasks) -> tuple[np.ndarray, np.ndarray | float]:
    if not isinstance(oracle, PosteriorMean):
        return _ask(ORACLE, oracle, tasks), 0.0
    posterior = oracle.posterior(tasks.x, tasks.y, tasks.x_query)
    return posterior.mean, np.mean(posterior.mc_error**2, axis=1)


def _ask(name: str, predictor: Predictor, tasks: Tasks) -> np.ndarray:
    """A predictor's answer as finite float64 [B, q]. It works on copies, which it may edit."""
    try:
        answer = predictor(tasks.x.copy(), tasks.y.copy(), tasks.x_query.copy())
        if is_torch_array(answer):
            answer = answer.detach().cpu().tolist()
        prediction = np.ma.filled(np.ma.asarray(answer).astype(float, casting="same_kind"), np.nan)
    except Exception as error:
        error.add_note(f"while scoring predictor {name!r}")
        raise
    shape = tasks.truth.shape
    if prediction.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"predictor {name!r} returned shape {prediction.shape}; expected {shape}, "
            "one value for each prompt and query"
        )
    prediction = prediction.reshape(shape)
    unusable = np.argwhere(~(np.abs(prediction) < 1e50))  # squares of squares must stay finite
    if len(unusable):
        prompt, query = unusable[0]
        raise ValueError(
            f"predictor {name!r} returned {prediction[prompt, query]} for prompt {prompt}, query {query}"
        )
    return prediction
