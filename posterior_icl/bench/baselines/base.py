"""What turns an estimator of clean, centred prompts into a predictor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...batching import slices
from ...prompts import read_prompts
from ...threads import map_threads

_BATCH_FLOATS = 2**19
_FEWEST_EXAMPLES = 4  # below this nothing can be cross-validated, so the mean is the answer


@dataclass(frozen=True)
class Baseline(ABC):
    """A predictor for inputs of dimension `dim`."""

    dim: int = 1

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        prompts = read_prompts(x, y, x_query, self.dim)
        (count, n), queries = prompts.y.shape, prompts.x_query.shape[1]
        mean = prompts.y.sum(axis=1, keepdims=True) / max(n, 1)
        prediction = np.zeros((count, queries))

        def fill(rows: slice) -> None:
            prediction[rows] = self._predict(
                prompts.x[rows], prompts.y[rows] - mean[rows], prompts.x_query[rows]
            )

        if n >= _FEWEST_EXAMPLES and prediction.size:
            map_threads(fill, slices(count, _BATCH_FLOATS // self._floats_per_prompt(n, queries)))
        return prompts.restore(prediction + mean)

    @abstractmethod
    def _floats_per_prompt(self, n: int, queries: int) -> int:
        """The size of the largest work array, which decides how many prompts go in a batch."""

    @abstractmethod
    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """[B, n, d], centred [B, n] and [B, q, d] to [B, q]."""
