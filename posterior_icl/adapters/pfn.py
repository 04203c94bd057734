"""The adapter of prior-fitted networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..prompts import as_finite
from .networks import TorchModel
from .reading import read_any_prompts


@dataclass(eq=False)
class PFN(TorchModel):
    """This predictor is the mean of a prior-fitted network, which predicts a histogram of each response.

    Args:
        model: A module from x, y and x_query to logits over the bars of the histogram, as in `pfns`.
        criterion: The `BarDistribution` that describes the bars. By default it is `model.criterion`. For
            binary labels it may be torch's `BCEWithLogitsLoss`, or its `CrossEntropyLoss` over two classes.
        batch_first: Whether the model takes [B, T, ...] and not [T, B, ...]. By default it is
            `model.batch_first`. A model without that attribute is sequence-first, as in the early releases
            of `pfns`.
        tokens, device, dtype, tensors, stochastic: These are as in `TorchModel`.

    Example:
        >>> import torch
        >>> from pfns.model.bar_distribution import BarDistribution
        >>> from posterior_icl.adapters import PFN
        >>> def uniform(x, y, x_query):
        ...     return torch.zeros(*x_query.shape[:2], 2)
        >>> model = PFN(uniform, BarDistribution(torch.tensor([0.0, 2.0, 4.0])), batch_first=True)
        >>> model(x=[[[0.1], [0.9]]], y=[[1.0, 3.0]], x_query=[[[0.5]]])
        array([[2.]])
    """

    criterion: Any = None
    batch_first: bool | None = None

    def __post_init__(self) -> None:
        if self.criterion is None and not hasattr(self.model, "criterion"):
            raise ValueError("the model has no criterion; pass its BarDistribution as PFN(model, criterion)")

    def _through_bars(self, read: Callable[..., Any], *tensors: Any) -> Any:
        """Return `read(criterion, logits, *further tensors)`, for x, y and x_query and any further ones."""
        batch_first = (
            getattr(self.model, "batch_first", False) if self.batch_first is None else self.batch_first
        )
        axes = (0, 0) if batch_first else (0, 1)
        x, y, x_query, *rest = (each.transpose(*axes).contiguous() for each in tensors)
        criterion = self.model.criterion if self.criterion is None else self.criterion
        return read(criterion, self.model(x, y, x_query), *rest).transpose(*axes)

    def _predict(self, x: Any, y: Any, x_query: Any) -> Any:
        return self._through_bars(_mean, x, y, x_query)

    def log_density(self, x: Any, y: Any, x_query: Any, y_query: Any) -> Any:
        """Compute the log of the network's predictive density at new responses.

        Args:
            x: The inputs of the examples, [B, n, d].
            y: Their responses, [B, n].
            x_query: The queries, [B, q, d].
            y_query: The response at each query, [B, q].

        Returns:
            An array [B, q], which is -inf for a response outside bounded bars.
        """

        def forward(*tensors: Any) -> Any:
            return self._through_bars(_bar_log_density, *tensors)

        prompts = read_any_prompts(x, y, x_query)
        responses = prompts.responses(as_finite("y_query", y_query))
        return prompts.restore(self._run(forward, prompts.x, prompts.y, prompts.x_query, responses))


def _mean(criterion: Any, logits: Any) -> Any:
    import torch

    if isinstance(criterion, torch.nn.BCEWithLogitsLoss):
        return logits[..., 0].double().sigmoid()
    if isinstance(criterion, torch.nn.CrossEntropyLoss):  # any further classes are known not to occur
        return logits[..., :2].double().softmax(-1)[..., 1]
    return criterion.mean(logits)


def _bar_log_density(bars: Any, logits: Any, responses: Any) -> Any:
    # By name, since TabPFN and the releases of `pfns` each have their own copy of the class.
    has_tails = any("FullSupport" in kind.__name__ for kind in type(bars).__mro__)
    if has_tails or not hasattr(bars, "borders"):
        return -bars(logits, responses)
    inside = responses.clamp(bars.borders[0], bars.borders[-1])
    return (-bars(logits, inside)).masked_fill(inside != responses, -np.inf)
