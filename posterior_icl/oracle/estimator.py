"""scikit-learn's conventions for a regressor, without the second that importing scikit-learn takes."""

import inspect
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from ..priors import Prior
from ..prompts import Prompts


class OnePromptRegressor(ABC):
    """`fit` keeps one prompt, and `predict` answers queries on it."""

    prior: Prior

    @abstractmethod
    def posterior(self, x: Any, y: Any, x_query: Any) -> Any: ...

    @abstractmethod
    def _read(self, x: Any, y: Any, x_query: Any) -> Prompts: ...

    def fit(self, X: Any, y: Any) -> Self:
        """Keep one prompt, with inputs `X` [n, d] and responses `y` [n], and return the regressor."""
        prompts = self._read(X, y, np.empty((0, self.prior.dim)) if np.ndim(X) < 3 else X)
        if prompts.batched:
            raise ValueError(
                f"fit takes one prompt, X [n, {self.prior.dim}] and y [n]; call the oracle for a batch"
            )
        self.X_ = prompts.x[0].copy()
        self.y_ = prompts.y[0].copy()
        self.n_features_in_ = self.prior.dim
        self._columns = list(getattr(X, "columns", ()))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the posterior mean [q] at `X` [q, d] and, with `return_std`, its standard deviation too."""
        if not hasattr(self, "X_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("call fit(X, y) before predict")
        columns = list(getattr(X, "columns", ()))
        if columns and self._columns and columns != self._columns:
            raise ValueError(f"X has the columns {columns}, but fit was given {self._columns}")
        posterior = self.posterior(self.X_, self.y_, X)
        return (posterior.mean, posterior.std) if return_std else posterior.mean

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on `X` [q, d] and `y` [q], with any `sample_weight` [q], as for any regressor."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. None of them is an estimator, so `deep` changes nothing."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, and return the regressor."""
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no parameter {', '.join(sorted(unknown))}")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())
