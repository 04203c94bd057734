"""Running a linear transformer on real prompts of any length, a part at a time."""

from __future__ import annotations

import copy

import numpy as np
import torch
from torch import Tensor

from posterior_icl.batching import slices
from posterior_icl.transformer.linear.examples import (
    condensed_examples,
    is_worth_condensing,
    node_count,
    plain_examples,
)
from posterior_icl.transformer.linear.network import LinearTransformer

# The values in one array: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_VALUES = 2**20
_GPU_VALUES = 2**26


def linear_predictions(
    network: LinearTransformer, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> np.ndarray:
    """Return the predictions [B, q]. They are computed in float64, since condensed weights cancel."""
    network = copy.deepcopy(network).double()
    device = network.start.device
    budget = _CPU_VALUES if device.type == "cpu" else _GPU_VALUES
    frequencies = network.architecture.frequencies
    keys = len(network.start)
    count, n, dim = x.shape
    condenses = is_worth_condensing(n, dim, frequencies)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=device)

    predictions = np.empty(x_query.shape[:2])
    values_each = max(node_count(dim, frequencies), n // 4) if condenses else (n + 1) * keys
    for rows in slices(count, budget // values_each):
        prompts = tensor(x[rows]), tensor(y[rows])
        examples = (
            condensed_examples(*prompts, frequencies, budget) if condenses else plain_examples(*prompts)
        )
        coefficients = network.fit(examples).coefficients
        for columns in slices(x_query.shape[1], budget // (keys * len(coefficients))):
            answers = network.predict(coefficients, tensor(x_query[rows, columns]))
            predictions[rows, columns] = answers.cpu().numpy()
    return predictions
