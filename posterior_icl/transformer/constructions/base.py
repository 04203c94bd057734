"""What makes a constructed network a predictor."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from posterior_icl.batching import slices
from posterior_icl.errors import LimitError
from posterior_icl.priors import Prior
from posterior_icl.prompts import read_prompts

MAX_WEIGHTS = 2**27  # in one matrix: a gibibyte
_VALUES_A_PASS = 2**22


class Construction(nn.Module):
    """A construction is a float64 module and a predictor. `layers` maps tokens to tokens."""

    layers: nn.Sequential
    queries_a_sequence = 1
    widest: int  # the most numbers that any layer holds for a token

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.prior = prior

    def answer(self, points: Tensor, y: Tensor) -> Tensor:
        """Map `points` [B, n + q, d], with the queries last, and `y` [B, n] to predictions [B, q]."""
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, x: Any, y: Any, x_query: Any) -> Any:
        """Predict the regression function of each prompt at its queries.

        Args:
            x: The inputs of the examples, [B, n, d], for B prompts of n examples in d dimensions.
            y: Their responses, [B, n].
            x_query: The q points of each prompt at which to predict, [B, q, d].

        Returns:
            The predictions, [B, q].
        """
        prompts = read_prompts(x, y, x_query, self.prior.dim)
        like = next(self.parameters())
        self.prior.check_inputs("x", prompts.x)
        self.prior.check_inputs("x_query", prompts.x_query)
        predictions = np.empty(prompts.x_query.shape[:2])
        for columns in slices(prompts.x_query.shape[1], self.queries_a_sequence):
            tokens = prompts.y.shape[1] + columns.stop - columns.start
            check_size(tokens, tokens)
            for rows in slices(len(predictions), _VALUES_A_PASS // (tokens * max(tokens, self.widest))):
                points = np.concatenate([prompts.x[rows], prompts.x_query[rows, columns]], axis=1)
                answer = self.answer(like.new_tensor(points), like.new_tensor(prompts.y[rows]))
                predictions[rows, columns] = answer.cpu().numpy()
        return prompts.restore(predictions)


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_WEIGHTS:
        raise LimitError(
            f"this needs a {rows:,} × {columns:,} matrix, and the limit is {MAX_WEIGHTS:,} entries"
        )
