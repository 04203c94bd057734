"""The fixed prompts on which a run's progress is measured."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from posterior_icl.errors import LimitError
from posterior_icl.oracle import PosteriorMean
from posterior_icl.priors import Prior
from posterior_icl.risks import mean_squares, oracle_distances, reported_mean, squared_errors

Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_QUERIES = 32
_MOST_EXAMPLES = 2**21  # at one n; the errors on long prompts vary little, so few are needed
_FEWEST_PROMPTS = 16


class Validation:
    """Every run on a prior is validated on the same prompts, at the shortest, a middle and the longest n."""

    def __init__(
        self, prior: Prior, lengths: tuple[int, int], prompts: int, oracle: PosteriorMean | None
    ) -> None:
        middle = round(math.sqrt(lengths[0] * lengths[1]))
        self._tasks = {
            n: prior.sample(
                min(prompts, max(_MOST_EXAMPLES // n, _FEWEST_PROMPTS)), n, _QUERIES, (0, n), "validation"
            )
            for n in sorted({*lengths, middle})
            if n == lengths[0] or _admits(prior, oracle, n)
        }
        self._posteriors = {
            n: oracle.posterior(tasks.x, tasks.y, tasks.x_query) for n, tasks in self._tasks.items() if oracle
        }

    def score(self, predictor: Predictor) -> list[dict[str, float]]:
        """Return one row for each n. Its `excess_risk` is what `evaluate` calls `distance`."""
        rows = []
        for n, tasks in self._tasks.items():
            predictions = predictor(tasks.x, tasks.y, tasks.x_query)
            row = {"n": n, **_columns("risk", squared_errors(predictions, tasks.truth))}
            if n in self._posteriors:
                posterior = self._posteriors[n]
                distances = oracle_distances(predictions, posterior.mean, mean_squares(posterior.mc_error))
                row |= _columns("bayes_risk", squared_errors(posterior.mean, tasks.truth))
                row |= _columns("excess_risk", distances)
            rows.append(row)
        return rows


def _admits(prior: Prior, oracle: PosteriorMean | None, n: int) -> bool:
    """Tell whether real prompts this long are within the limits. Pooled training can go past them."""
    try:
        prior.sample(0, n)
        if oracle:
            oracle.check(n)
    except LimitError:
        return False
    return True


def _columns(name: str, by_prompt: np.ndarray) -> dict[str, float]:
    mean, se = reported_mean([(1.0, by_prompt)])
    return {name: mean, f"{name}_se": se}
