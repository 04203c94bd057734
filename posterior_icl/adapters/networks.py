"""The adapters of networks that take tensors or arrays."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..batching import slices
from ..checks import whole
from ..prompts import as_numpy
from .reading import read_any_prompts

_QUERIES_A_SEQUENCE = 1024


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
        prompts = read_any_prompts(x, y, x_query)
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

        modules = self.model.modules() if is_module(self.model) else ()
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

        modules = {each: each.training for each in self.model.modules()} if is_module(self.model) else {}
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
        prompts = read_any_prompts(x, y, x_query)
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


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def signature_of(model: Any) -> inspect.Signature:
    """Return the signature of a function or of a module's `forward`, looking through plain decorators."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    function = model.forward if is_module(model) else model
    try:
        own = inspect.signature(function, follow_wrapped=False)
        passes_all_on = any(each.kind is each.VAR_POSITIONAL for each in own.parameters.values())
        return inspect.signature(function) if passes_all_on else own
    except (TypeError, ValueError):  # compiled code, which may take anything
        return inspect.signature(lambda *arguments: None)
