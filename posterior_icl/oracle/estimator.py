"""scikit-learn's conventions for a regressor, without the second that importing scikit-learn takes.

It is imported only where it has work to do: for a DataFrame's names, a score, or faulty input.
"""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
from array_api_compat import is_torch_array

from ..errors import PoorFitWarning
from ..likelihoods import read_responses
from ..priors import Prior
from ..prompts import Prompts, as_finite, as_numpy
from .metadata_routing import RoutesMetadata
from .poor_fit import poor_fit_message
from .prior_settings import settings_of, with_settings

_OF_THE_PRIOR = "prior__"


class OnePromptRegressor(RoutesMetadata, ABC):
    """`fit` keeps one prompt, and `predict` answers queries on it."""

    prior: Prior

    @abstractmethod
    def posterior(self, x: Any, y: Any, x_query: Any) -> Any: ...

    @abstractmethod
    def _read(self, x: Any, y: Any, x_query: Any) -> Prompts: ...

    def fit(self, X: Any, y: Any) -> Self:
        """Keep one prompt, with inputs `X` [n, d] and responses `y` [n], and return the regressor.

        It solves the prompt once, and gives a `PoorFitWarning` if the prior cannot explain it.
        """
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        with self._explaining_faults(X, y):
            prompts = self._read(X, y, np.empty((0, self.prior.dim)))
        if prompts.batched:
            raise ValueError(
                f"fit takes one prompt, X [n, {self.prior.dim}] and y [n]; call the oracle for a batch"
            )
        message = poor_fit_message(self.prior, prompts.x[0], prompts.y[0], self.posterior)
        self.X_ = prompts.x[0].copy()
        self.y_ = prompts.y[0].copy()
        self.n_features_in_ = self.prior.dim
        self._columns = list(getattr(X, "columns", ()))
        self._check_feature_names(X, reset=True)
        if message:
            warnings.warn(message, PoorFitWarning, stacklevel=2)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the posterior mean [q] at `X` [q, d] and, with `return_std`, its standard deviation too."""
        if not hasattr(self, "X_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("call fit(X, y) before predict")
        self._check_columns(X)
        with self._explaining_faults(X):
            posterior = self.posterior(self.X_, self.y_, X)
        return (posterior.mean, posterior.std) if return_std else posterior.mean

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on `X` [q, d] and `y` [q], with any `sample_weight` [q], as for any regressor."""
        from sklearn.metrics import r2_score

        predictions = as_numpy(self.predict(X))
        y = as_finite("y", y)
        # Labels of ±1 are read as `fit` reads them. Values of g itself need not be possible responses.
        with suppress(ValueError):
            y = read_responses([each.likelihood for each in self.prior.components], "y", y)
        return float(r2_score(y, predictions, sample_weight=sample_weight))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments and, if `deep`, the prior's too, as in `prior__noise`."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        settings = settings_of(self.prior) if deep else {}
        return params | {_OF_THE_PRIOR + name: value for name, value in settings.items()}

    def set_params(self, **params: Any) -> Self:
        """Change some of the `params` that `get_params` names, and return the regressor.

        A setting such as `prior__noise` goes to a copy of the prior. If any is refused, nothing changes.
        """
        own = {name: value for name, value in params.items() if not name.startswith(_OF_THE_PRIOR)}
        if unknown := own.keys() - self.get_params(deep=False).keys():
            raise ValueError(f"{type(self).__name__} has no parameter {', '.join(sorted(unknown))}")
        if changes := {name.removeprefix(_OF_THE_PRIOR): params[name] for name in params if name not in own}:
            own["prior"] = with_settings(own.get("prior", self.prior), changes)
        vars(self).update(own)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def _check_columns(self, X: Any) -> None:
        """Refuse other columns than those of `fit`, also where their names are not strings."""
        columns = list(getattr(X, "columns", ()))
        if not (columns and self._columns) or columns == self._columns:
            self._check_feature_names(X, reset=False)
            return
        message = f"X has the columns {columns}, but fit was given {self._columns}"
        try:
            self._check_feature_names(X, reset=False)
        except ValueError as error:
            message += f". {error}"
        raise ValueError(message)

    def _check_feature_names(self, X: Any, reset: bool) -> None:
        """Have scikit-learn set `feature_names_in_`, or hold X to it. Only strings count as names."""
        has_names = {type(name) for name in getattr(X, "columns", ())} == {str}
        if has_names or hasattr(self, "feature_names_in_"):
            from sklearn.utils.validation import validate_data

            validate_data(self, X if has_names else [], reset=reset, skip_check_array=True, ensure_2d=False)

    @contextmanager
    def _explaining_faults(self, X: Any, y: Any = None) -> Iterator[None]:
        """Add to a ValueError what scikit-learn finds wrong with the data, in words that its users know."""
        try:
            yield
        except ValueError as error:
            from sklearn.utils import check_array

            if is_torch_array(X) or is_torch_array(y):  # scikit-learn would object to a gradient or a device
                raise
            dim = self.prior.dim
            try:
                shape = check_array(X, ensure_2d=dim > 1, ensure_min_samples=0, input_name="X").shape
                if y is not None:
                    check_array(y, ensure_2d=False, ensure_min_samples=0, input_name="y")
            except (TypeError, ValueError) as theirs:
                raise type(theirs)(f"{error}. {theirs}") from None
            if len(shape) == 2 and shape[1] != dim:
                raise ValueError(
                    f"X has {shape[1]} features, but {type(self).__name__} is expecting {dim} features as "
                    "input, which is the dim of its prior"
                ) from error
            raise
