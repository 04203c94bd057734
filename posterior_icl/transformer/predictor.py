"""A trained network as a predictor."""

from __future__ import annotations

import copy
import os
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from posterior_icl.batching import slices
from posterior_icl.priors import Prior
from posterior_icl.prompts import read_prompts
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.networks import Network
from posterior_icl.transformer.processes import available_device

# Tokens times width in one pass: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_VALUES, _GPU_VALUES = 2**18, 2**23
_QUERIES_A_SEQUENCE = 1024


class TransformerPredictor:
    """`(x [B, n, d], y [B, n], x_query [B, q, d]) -> [B, q]`, clipped to the prior's bound on |g|.

    Attributes:
        prior: what it was trained on.
        lengths: the shortest and the longest n that it was trained on.
    """

    def __init__(
        self, network: Network, prior: Prior, lengths: tuple[int, int], device: str | torch.device = "cpu"
    ) -> None:
        self.prior, self.lengths = prior, lengths
        self.device = available_device(device)
        self.network = copy.deepcopy(network).to(self.device).requires_grad_(False)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, device: str | torch.device = "cpu"
    ) -> TransformerPredictor:
        return cls(checkpoint.network(), checkpoint.prior, checkpoint.recipe.lengths, device)

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        prompts = read_prompts(x, y, x_query, self.prior.dim)
        self.prior.check_inputs("x", prompts.x)
        self.prior.check_inputs("x_query", prompts.x_query)
        n, (shortest, longest) = prompts.y.shape[1], self.lengths
        if not shortest <= n <= longest:
            message = f"this transformer was trained on n from {shortest} to {longest}, not on n = {n}"
            warnings.warn(message, stacklevel=2)
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            predictions = self._predict(prompts.x, prompts.y, prompts.x_query)
        if not np.isfinite(predictions).all():
            raise ValueError(f"the transformer overflowed; |y| reaches {np.abs(prompts.y).max(initial=0):g}")
        return prompts.restore(predictions.clip(-self.prior.bound, self.prior.bound))

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        network = copy.deepcopy(self.network).double() if _rounds_float32(self.device) else self.network
        parameter, architecture, n = next(network.parameters()), network.architecture, y.shape[1]
        tokens = (_CPU_VALUES if self.device.type == "cpu" else _GPU_VALUES) // architecture.width

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=parameter.dtype, device=self.device)

        predictions = np.empty(x_query.shape[:2])
        most_queries = _QUERIES_A_SEQUENCE if architecture.many_queries else 1
        for columns in slices(x_query.shape[1], most_queries):
            for rows in slices(len(x), tokens // (n + columns.stop - columns.start)):
                points = np.concatenate([x[rows], x_query[rows, columns]], axis=1)
                predictions[rows, columns] = network(tensor(points), tensor(y[rows]))[:, n:].cpu().numpy()
        return predictions


def _rounds_float32(device: torch.device) -> bool:
    """Whether the caller has let float32 products use TF32 or bfloat16. float64 ignores that flag."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")


def load_transformer(
    path: str | os.PathLike[str], device: str | torch.device = "cpu"
) -> TransformerPredictor:
    """The predictor in a checkpoint file, or in the folder of a finished run."""
    checkpoint = Checkpoint.load(path)
    if checkpoint.step < checkpoint.recipe.steps:
        message = f"{path} is an unfinished run, at step {checkpoint.step} of {checkpoint.recipe.steps}"
        warnings.warn(message, stacklevel=2)
    return TransformerPredictor.from_checkpoint(checkpoint, device)
