"""Wrappers that turn models with other calling conventions into predictors.

A predictor is a callable `(x [B, n, d], y [B, n], x_query [B, q, d]) -> [B, q]`. It gets B prompts, each
with n examples in d dimensions, and predicts the regression function at the q queries of each.
"""

from collections.abc import Callable
from typing import Any

from .estimators import Classifier, Regressor, estimator_adapter
from .networks import CausalModel, TorchModel, is_module
from .networks import signature_of as signature_of
from .pfn import PFN

__all__ = ["PFN", "CausalModel", "Classifier", "Regressor", "TorchModel"]


def as_predictor(name: str, model: Any) -> Callable[[Any, Any, Any], Any]:
    """Wrap a torch module or a scikit-learn estimator, and return any other callable as it is."""
    if not callable(model) and hasattr(model, "fit") and hasattr(model, "predict"):
        return estimator_adapter(name, model)
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            f"predictors must be callables (x, y, x_query) or scikit-learn estimators; {name!r} is {model!r}"
        )
    return TorchModel(model) if is_module(model) else model


def is_stochastic(model: Any) -> bool:
    """Tell whether a predictor, or the model inside its adapter, says that it is random on purpose."""
    inner = model.model if isinstance(model, TorchModel) else None
    return any(getattr(each, "stochastic", False) is True for each in (model, inner))
