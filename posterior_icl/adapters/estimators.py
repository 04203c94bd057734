"""The adapters of estimators with `fit` and `predict`, as in scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..labels import Logistic
from ..prompts import as_numpy
from .reading import read_any_prompts


def estimator_adapter(name: str, estimator: Any) -> "Regressor":
    """Return the adapter that suits an estimator of this name."""
    if hasattr(estimator, "predict_proba"):
        return Classifier(estimator)
    if getattr(_tags(estimator), "estimator_type", None) == "classifier":
        raise TypeError(
            f"the classifier {name!r} has no predict_proba, and its labels are not predictions of E[y | x]; "
            "wrap it in sklearn.calibration.CalibratedClassifierCV"
        )
    return Regressor(estimator)


@dataclass(eq=False)
class Regressor:
    """This predictor fits a fresh clone of a regressor to each prompt.

    `evaluate` wraps a regressor in one by itself. A Poisson regressor cannot be fitted without a count above
    0, so it then predicts 1 / (n + 1): the posterior mean of a rate that has a standard exponential prior.

    Args:
        estimator: An object with `fit(X [n, d], y [n])` and `predict(X_query [q, d])`, as in scikit-learn
            and TabPFN.

    Example:
        >>> from sklearn.linear_model import LinearRegression
        >>> from posterior_icl.adapters import Regressor
        >>> Regressor(LinearRegression())(x=[[[0.0], [1.0]]], y=[[1.0, 3.0]], x_query=[[[0.25]]])
        array([[1.5]])
    """

    estimator: Any
    stochastic = True  # as an unseeded forest is; nothing in how it is called can be at fault

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Map x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q]."""
        prompts = read_any_prompts(x, y, x_query)
        responses = self._responses(prompts.y)
        result = np.empty(prompts.x_query.shape[:2])
        for row, queries in enumerate(prompts.x_query if result.size else ()):
            result[row] = self._predict(prompts.x[row].copy(), responses[row].copy(), queries.copy())
        return prompts.restore(result)

    def _responses(self, y: np.ndarray) -> np.ndarray:
        return y

    def _fitted(self, x: np.ndarray, y: np.ndarray) -> Any:
        from sklearn.base import clone

        fitted = clone(self.estimator, safe=False)
        fitted.fit(x, y)
        return fitted

    def _predict(self, x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray | float:
        if not y.any() and _is_for_counts(self.estimator):
            return 1 / (len(y) + 1)
        return as_numpy(self._fitted(x, y).predict(queries)).reshape(len(queries))


class Classifier(Regressor):
    """This predictor fits a fresh clone of a classifier to each prompt, and gives its probability of label 1.

    `evaluate` wraps a classifier in one by itself. Most cannot be fitted to a prompt that lacks a class, so
    it then predicts (ones + 1) / (n + 2), by Laplace's rule of succession.

    Args:
        estimator: An object with `fit(X [n, d], y [n])` and `predict_proba(X_query [q, d])`, as in
            scikit-learn and TabPFN. It gets labels of 0 and 1.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> from posterior_icl.adapters import Classifier
        >>> Classifier(LogisticRegression())(x=[-1.0, 1.0], y=[0, 1], x_query=[0.0, 2.0]).round(2)
        array([0.5 , 0.79])
    """

    def _responses(self, y: np.ndarray) -> np.ndarray:
        return Logistic().responses("y", y).astype(int)

    def _predict(self, x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray | float:
        if y.all() or not y.any():
            return (y.sum() + 1) / (len(y) + 2)
        fitted = self._fitted(x, y)
        column = list(getattr(fitted, "classes_", (0, 1))).index(1)
        return as_numpy(fitted.predict_proba(queries))[:, column]


def _tags(estimator: Any) -> Any:
    return estimator.__sklearn_tags__() if hasattr(estimator, "__sklearn_tags__") else None


def _is_for_counts(estimator: Any) -> bool:
    """Tell whether a regressor, or one inside a pipeline or a search, has a Poisson loss."""
    settings = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    return any(
        it == "poisson" if isinstance(it, str) else type(it).__name__ == "PoissonRegressor"
        for it in (estimator, *settings)
    )
