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
from posterior_icl.prompts import is_in_cube, read_prompts
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.linear.network import LinearTransformer
from posterior_icl.transformer.linear.prediction import linear_predictions
from posterior_icl.transformer.networks import Network
from posterior_icl.transformer.processes import available_device

# Tokens times width in one pass: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_VALUES = 2**18
_GPU_VALUES = 2**23
_QUERIES_A_SEQUENCE = 1024


class TransformerPredictor:
    """This predictor is a trained transformer, with its answers clipped to the prior's bound on |g|.

    `train`, `load_transformer` and `transformer_for` each return one.

    Args:
        network: The torch module, which is copied.
        prior: The prior that it was trained on.
        lengths: The fewest and the most examples n that it was trained on. Any other n gives a warning.
        device: Where it runs, such as "cpu" or "cuda".

    Example:
        >>> from posterior_icl import Besov, Mixture
        >>> from posterior_icl.transformer import transformer_for
        >>> model = transformer_for(Mixture([Besov(2), Besov(4)]))
        >>> tasks = model.prior.sample(3, n=32, queries=5)
        >>> model(tasks.x, tasks.y, tasks.x_query).shape
        (3, 5)
    """

    def __init__(
        self, network: Network, prior: Prior, lengths: tuple[int, int], device: str | torch.device = "cpu"
    ) -> None:
        self.prior = prior
        self.lengths = lengths
        self.device = available_device(device)
        self.network = copy.deepcopy(network).to(self.device).requires_grad_(False)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, device: str | torch.device = "cpu"
    ) -> TransformerPredictor:
        """Build the predictor that a `checkpoint` holds, on a `device`."""
        return cls(checkpoint.network(), checkpoint.prior, checkpoint.recipe.lengths, device)

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Predict the regression function of each prompt at its queries.

        Args:
            x: The inputs of the examples, [B, n, d], for B prompts of n examples in d dimensions.
            y: Their responses, [B, n].
            x_query: The q points of each prompt at which to predict, [B, q, d].

        Returns:
            The predictions, [B, q].
        """
        prompts = read_prompts(x, y, x_query, self.prior.dim)
        self.prior.check_inputs("x", prompts.x)
        self.prior.check_inputs("x_query", prompts.x_query)
        n = prompts.y.shape[1]
        shortest, longest = self.lengths
        if not shortest <= n <= longest:
            message = f"this transformer was trained on n from {shortest} to {longest}, not on n = {n}"
            warnings.warn(message, stacklevel=2)
        if isinstance(self.network, LinearTransformer) and not (
            is_in_cube(prompts.x) and is_in_cube(prompts.x_query)
        ):
            warnings.warn("this transformer was trained on the unit cube, and x leaves it", stacklevel=2)
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            predictions = self._predict(prompts.x, prompts.y, prompts.x_query)
        if not np.isfinite(predictions).all():
            raise ValueError(f"the transformer overflowed; |y| reaches {np.abs(prompts.y).max(initial=0):g}")
        return prompts.restore(predictions.clip(-self.prior.bound, self.prior.bound))

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        if isinstance(self.network, LinearTransformer):
            return linear_predictions(self.network, x, y, x_query)
        network = copy.deepcopy(self.network).double() if _rounds_float32(self.device) else self.network
        parameter = next(network.parameters())
        architecture = network.architecture
        n = y.shape[1]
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
    """Tell whether the caller lets float32 products use TF32 or bfloat16. float64 ignores that flag."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")


def load_transformer(
    path: str | os.PathLike[str], device: str | torch.device = "cpu"
) -> TransformerPredictor:
    """Load a transformer that `train` saved. Nothing in the file is executed.

    Args:
        path: The folder of a finished run, or a checkpoint file. That of an unfinished run gives a warning.
        device: Where the model is to run, such as "cpu" or "cuda".

    Returns:
        The model, as a predictor.

    Example:
        >>> from posterior_icl import Linear
        >>> from posterior_icl.transformer import Architecture, Recipe, load_transformer, train
        >>> recipe = Recipe(Architecture(layers=1), lengths=(8, 8), steps=2)  # far too short to learn
        >>> _ = train(Linear(dim=2), "runs/saved", recipe, progress=False)
        >>> load_transformer("runs/saved").prior == Linear(dim=2)
        True
    """
    checkpoint = Checkpoint.load(path)
    if checkpoint.step < checkpoint.recipe.steps:
        message = f"{path} is an unfinished run, at step {checkpoint.step} of {checkpoint.recipe.steps}"
        warnings.warn(message, stacklevel=2)
    return TransformerPredictor.from_checkpoint(checkpoint, device)
