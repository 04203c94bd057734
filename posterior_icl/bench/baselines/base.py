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
    """A baseline is a classical estimator that is fitted to each prompt alone, and knows no prior.

    This base class checks the prompts, centres their responses and splits them into batches. With under four
    examples, it predicts their mean. A subclass supplies `_predict` and `_floats_per_prompt`.

    Args:
        dim: The dimension d of the inputs.

    Example:
        >>> from posterior_icl.bench.baselines import Baseline
        >>> class Mean(Baseline):
        ...     def _floats_per_prompt(self, n, queries):
        ...         return queries
        ...     def _predict(self, x, y, x_query):
        ...         return 0 * x_query[..., 0]  # y is centred, and its mean is added back
        >>> Mean()(x=[0.1, 0.3, 0.6, 0.9], y=[1, 2, 3, 4], x_query=[0.5])
        array([2.5])
    """

    dim: int = 1

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Fit the estimator to each prompt, and predict at its queries.

        Args:
            x: The inputs of the examples, [B, n, d], for B prompts of n examples in d dimensions.
            y: Their responses, [B, n].
            x_query: The q points of each prompt at which to predict, [B, q, d].

        Returns:
            The predictions, [B, q].
        """
        prompts = read_prompts(x, y, x_query, self.dim)
        count, n = prompts.y.shape
        queries = prompts.x_query.shape[1]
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
        """Return the size of the largest work array, which decides how many prompts go in a batch."""

    @abstractmethod
    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """Map [B, n, d], centred [B, n] and [B, q, d] to [B, q]."""
