"""The fixed prompts on which a run's progress is measured."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from posterior_icl.priors import Prior

Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_QUERIES = 32


class Validation:
    """Prompts at the shortest, a middle and the longest n, the same for every run on one prior."""

    def __init__(
        self, prior: Prior, lengths: tuple[int, int], prompts: int, oracle: Predictor | None
    ) -> None:
        middle = round(math.sqrt(lengths[0] * lengths[1]))
        self._tasks = {
            n: prior.sample(prompts, n=n, queries=_QUERIES, seed=(0, n), stream="validation")
            for n in sorted({*lengths, middle})
        }
        self._posterior_means = {
            n: oracle(tasks.x, tasks.y, tasks.x_query) for n, tasks in self._tasks.items() if oracle
        }

    def score(self, predictor: Predictor) -> list[dict[str, float]]:
        """One row for each n.

        Under the prior, the risk above the Bayes risk equals the mean squared distance from the
        posterior mean. That is far less noisy than a difference of two risks, and never negative.
        """
        rows = []
        for n, tasks in self._tasks.items():
            predictions = predictor(tasks.x, tasks.y, tasks.x_query)
            row = {"n": n, **_mean_square("risk", predictions - tasks.truth)}
            if n in self._posterior_means:
                row |= _mean_square("bayes_risk", self._posterior_means[n] - tasks.truth)
                row |= _mean_square("excess_risk", predictions - self._posterior_means[n])
            rows.append(row)
        return rows


def _mean_square(name: str, errors: np.ndarray) -> dict[str, float]:
    """With a standard error over prompts, since the queries of one prompt are not independent."""
    by_prompt = np.square(errors).mean(axis=1)
    return {name: float(by_prompt.mean()), f"{name}_se": float(by_prompt.std(ddof=1) / len(by_prompt) ** 0.5)}
