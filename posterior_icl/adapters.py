"""Wrappers that turn models with other calling conventions into predictors.

A predictor is a callable `(x [B, n, d], y [B, n], x_query [B, q, d]) -> [B, q]`. It gets B prompts, each
with n examples in d dimensions, and predicts the regression function at the q queries of each.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .batching import slices
from .checks import whole
from .prompts import Prompts, as_finite, as_numpy, read_prompts

__all__ = ["PFN", "CausalModel", "Regressor", "TorchModel"]

_QUERIES_A_SEQUENCE = 1024


def as_predictor(name: str, model: Any) -> Callable[[Any, Any, Any], Any]:
    """Wrap a torch module or a scikit-learn regressor, and return any other callable as it is."""
    if not callable(model) and hasattr(model, "fit") and hasattr(model, "predict"):
        return Regressor(model)
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            f"predictors must be callables (x, y, x_query) or scikit-learn regressors; {name!r} is {model!r}"
        )
    return TorchModel(model) if _is_module(model) else model


def is_stochastic(model: Any) -> bool:
    """Tell whether a predictor, or the model inside its adapter, says that it is random on purpose."""
    inner = model.model if isinstance(model, TorchModel) else None
    return any(getattr(each, "stochastic", False) is True for each in (model, inner))


@dataclass(eq=False)
class TorchModel:
    """This predictor calls a model on tensors, in batches, in evaluation mode and without gradients.

    `evaluate` wraps a torch module in one by itself. Use it to change the settings, or for a plain function.

    Args:
        model: A module or function from x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q].
        tokens: The most examples and queries that the model gets at once, over all the prompts of a batch.
        device: Where to put its inputs. By default that is where its parameters are.
        dtype: The type of its inputs. By default it is that of its parameters.
        tensors: Whether it takes torch tensors. If not, it gets NumPy arrays.
        stochastic: Whether it may give two answers to one prompt, which `evaluate` otherwise refuses.

    Example:
        >>> from posterior_icl.adapters import TorchModel
        >>> def average(x, y, x_query):
        ...     return y.mean(dim=1, keepdim=True).expand(x_query.shape[:2])
        >>> TorchModel(average)(x=[[[0.1], [0.9]]], y=[[1.0, 3.0]], x_query=[[[0.5]]])
        array([[2.]])
    """

    model: Any
    _: KW_ONLY
    tokens: int = 2**14
    device: Any = None
    dtype: Any = None
    tensors: bool = True
    stochastic: bool = False

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Map x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q]."""
        prompts = _read(x, y, x_query)
        return prompts.restore(self._run(self._predict, prompts.x, prompts.y, prompts.x_query))

    def precision(self) -> Any:
        """Return the `finfo`, from torch or NumPy, of the type that the model's inputs are rounded to."""
        if not self.tensors:
            return np.finfo(self.dtype or float)
        import torch

        return torch.finfo(self._placement()["dtype"])

    def _predict(self, x: Any, y: Any, x_query: Any) -> Any:
        return self.model(x, y, x_query)

    def _run(
        self, forward: Callable[..., Any], x: np.ndarray, y: np.ndarray, *at_queries: np.ndarray
    ) -> np.ndarray:
        result = np.empty(at_queries[0].shape[:2])
        tokens = whole("tokens", self.tokens, 1)
        with self._running() as convert:
            for columns in slices(at_queries[0].shape[1], _QUERIES_A_SEQUENCE):
                for rows in slices(len(x), tokens // (y.shape[1] + columns.stop - columns.start)):
                    batch = x[rows], y[rows], *(each[rows, columns] for each in at_queries)
                    result[rows, columns] = self._shaped(
                        forward(*map(convert, batch)), result[rows, columns].shape
                    )
        return result

    def _shaped(self, output: Any, shape: tuple[int, ...]) -> np.ndarray:
        output = as_numpy(output)
        if output.shape not in (shape, (*shape, 1)):
            raise ValueError(
                f"the model returned shape {list(output.shape)}, and {type(self).__name__} expected "
                f"{list(shape)}; posterior_icl.adapters has TorchModel, CausalModel and PFN"
            )
        return output.reshape(shape)

    def _placement(self) -> dict[str, Any]:
        import torch

        modules = self.model.modules() if _is_module(self.model) else ()
        held = (it for each in modules for it in (*each.parameters(False), *each.buffers(False)))
        like = next((it for it in held if it.is_floating_point()), torch.empty(0))
        return {
            "device": like.device if self.device is None else self.device,
            "dtype": self.dtype or like.dtype,
        }

    @contextmanager
    def _running(self) -> Iterator[Callable[[np.ndarray], Any]]:
        """Yield the conversion of an array, and leave every module in the mode that it was in."""
        if not self.tensors:
            yield lambda array: np.array(array, dtype=self.dtype)
            return
        import torch

        modules = {each: each.training for each in self.model.modules()} if _is_module(self.model) else {}
        placement = self._placement()
        try:
            if modules:
                self.model.eval()
            with torch.no_grad():
                yield lambda array: torch.tensor(array, **placement)
        finally:
            for module, training in modules.items():
                module.training = training


class CausalModel(TorchModel):
    """This predictor calls a causal model, which reads a prompt as one sequence of pairs (x, y).

    That is the convention of Garg et al. (arXiv:2208.01066). Each query ends a sequence of its own.

    Args:
        model: A module or function from xs [B, T, d] and ys [B, T] to predictions [B, T], whose column i
            sees x_i and the pairs before it. If it has an argument `inds`, it is asked for the last column
            alone.
        tokens, device, dtype, tensors, stochastic: These are as in `TorchModel`.

    Example:
        >>> import torch
        >>> from posterior_icl.adapters import CausalModel
        >>> def previous_response(xs, ys):
        ...     return torch.nn.functional.pad(ys[:, :-1], (1, 0))
        >>> CausalModel(previous_response)(x=[[[0.1], [0.9]]], y=[[1.0, 3.0]], x_query=[[[0.5]]])
        array([[3.]])
    """

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Map x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q]."""
        prompts = _read(x, y, x_query)
        count, n = prompts.y.shape
        queries = prompts.x_query.shape[1]
        result = np.empty(count * queries)
        with self._running() as convert:
            for part in slices(len(result), whole("tokens", self.tokens, 1) // (n + 1)):
                rows, columns = np.divmod(np.arange(part.start, part.stop), queries)
                xs = np.concatenate([prompts.x[rows], prompts.x_query[rows, columns, None]], axis=1)
                ys = np.pad(prompts.y[rows], ((0, 0), (0, 1)))
                result[part] = self._columns(convert(xs), convert(ys), [n])[:, 0]
        return prompts.restore(result.reshape(count, queries))

    def columns(self, xs: np.ndarray, ys: np.ndarray, positions: list[int]) -> np.ndarray:
        """Run the model on whole sequences.

        Args:
            xs: The inputs, [B, T, d].
            ys: The responses, [B, T].
            positions: The columns to keep, each from 0 to T - 1.

        Returns:
            The predictions, [B, len(positions)].
        """
        result = np.empty((len(ys), len(positions)))
        with self._running() as convert:
            for rows in slices(len(ys), self.tokens // ys.shape[1]):
                result[rows] = self._columns(convert(xs[rows]), convert(ys[rows]), positions)
        return result

    def _columns(self, xs: Any, ys: Any, positions: list[int]) -> np.ndarray:
        count, length = ys.shape
        if "inds" not in signature_of(self.model).parameters:
            return self._shaped(self.model(xs, ys), (count, length))[:, positions]
        output = as_numpy(self.model(xs, ys, inds=list(positions)))
        if output.shape[:2] == (count, length):  # it takes `inds` and ignores them
            return self._shaped(output, (count, length))[:, positions]
        return self._shaped(output, (count, len(positions)))


@dataclass(eq=False)
class PFN(TorchModel):
    """This predictor is the mean of a prior-fitted network, which predicts a histogram of each response.

    Args:
        model: A module from x, y and x_query to logits over the bars of the histogram, as in `pfns`.
        criterion: The `BarDistribution` that describes the bars. By default it is `model.criterion`.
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
        return self._through_bars(lambda bars, logits: bars.mean(logits), x, y, x_query)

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

        prompts = _read(x, y, x_query)
        responses = prompts.responses(as_finite("y_query", y_query))
        return prompts.restore(self._run(forward, prompts.x, prompts.y, prompts.x_query, responses))


def _bar_log_density(bars: Any, logits: Any, responses: Any) -> Any:
    # By name, since TabPFN and the releases of `pfns` each have their own copy of the class.
    has_tails = any("FullSupport" in kind.__name__ for kind in type(bars).__mro__)
    if has_tails or not hasattr(bars, "borders"):
        return -bars(logits, responses)
    inside = responses.clamp(bars.borders[0], bars.borders[-1])
    return (-bars(logits, inside)).masked_fill(inside != responses, -np.inf)


@dataclass(eq=False)
class Regressor:
    """This predictor fits a fresh clone of a regressor to each prompt.

    `evaluate` wraps a regressor in one by itself.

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
        from sklearn.base import clone

        prompts = _read(x, y, x_query)
        result = np.empty(prompts.x_query.shape[:2])
        for row, queries in enumerate(prompts.x_query if result.size else ()):
            fitted = clone(self.estimator, safe=False)
            fitted.fit(prompts.x[row].copy(), prompts.y[row].copy())
            result[row] = as_numpy(fitted.predict(queries.copy())).reshape(len(queries))
        return prompts.restore(result)


def _is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def signature_of(model: Any) -> inspect.Signature:
    """Return the signature of a function or of a module's `forward`, looking through plain decorators."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    function = model.forward if _is_module(model) else model
    try:
        own = inspect.signature(function, follow_wrapped=False)
        passes_all_on = any(each.kind is each.VAR_POSITIONAL for each in own.parameters.values())
        return inspect.signature(function) if passes_all_on else own
    except (TypeError, ValueError):  # compiled code, which may take anything
        return inspect.signature(lambda *arguments: None)


def _read(x: Any, y: Any, x_query: Any) -> Prompts:
    # With no prior to say what d is, only a y of x's own shape shows that its last axis was left out.
    return read_prompts(x, y, x_query, 1 if np.shape(x) == np.shape(y) else np.shape(x)[-1])
