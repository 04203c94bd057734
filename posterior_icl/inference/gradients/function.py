"""Calling and differentiating a user's torch function, whatever mode the caller has put torch in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_DTYPES = torch.float64, torch.float32  # in the order in which they are tried


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """Set aside the caller's inference mode and autocast on this thread, and record no gradients."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


class TensorFunction:
    """A function from tensors z [M, latents] and x [P, dim] to f [M, P], with the tensors that suit it.

    A function that closes over weights takes only their `dtype` and `device`. Those are found by trying it.
    """

    def __init__(self, function: Callable[[Any, Any], Any], z: np.ndarray, x: np.ndarray) -> None:
        self._function = function
        self._holds_inference_tensors = False
        errors = []
        for self.device in _devices():
            for self.dtype in _DTYPES:
                try:
                    self.on_arrays(z, x)
                    return
                except Exception as error:
                    errors.append(error)
        # A complaint about float64 would hide what else is wrong.
        cause = errors[1] if "double" in str(errors[0]).lower() else errors[0]
        cause.add_note(
            "with tensors=True, the function must take and return tensors of float64 or of float32; convert "
            "any weights with `.to(z)`"
        )
        raise cause

    def on_arrays(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the values for copies of NumPy arrays. They may share memory with the function's tensor."""
        with own_modes(self.device):
            tensors = (torch.as_tensor(it.copy(), dtype=self.dtype, device=self.device) for it in (z, x))
            values = self._function(*tensors)
        if not isinstance(values, Tensor):
            raise ValueError(f"function(z, x) must be a tensor, not {type(values).__name__}")
        if values.dtype == torch.bfloat16:  # which NumPy lacks
            values = values.float()
        return values.detach().cpu().numpy()

    def __call__(self, z: Tensor, x: Tensor) -> Tensor:
        """Return the values [M, P] in float64. The function gets copies of `z` and `x`, which it may edit."""
        values = self._function(z.to(self.dtype, copy=True), x.to(self.dtype, copy=True))
        return (values if values.ndim == 2 else values.reshape(len(z), len(x))).double()

    def gradient(self, z: Tensor, x: Tensor, slopes_at: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the gradient [M, latents] of a sum over the points, whose terms have `slopes_at` f [M, P].

        It is zero if the function records no gradient. The result may share memory between its entries.
        """
        leaf = z.detach().requires_grad_()
        with torch.enable_grad(), _ClonedInference() if self._holds_inference_tensors else nullcontext():
            values = self(leaf, x)
        if not values.requires_grad:
            return torch.zeros_like(z)
        return torch.autograd.grad(values, leaf, slopes_at(values.detach()), materialize_grads=True)[0]

    def check_gradient(self, z: Tensor, x: Tensor) -> None:
        """Prepare for `gradient`, or raise a ValueError if torch cannot differentiate the function."""
        for needs_clones in (self._holds_inference_tensors, True):
            self._holds_inference_tensors = needs_clones
            try:
                self.gradient(z, x, torch.ones_like)
                return
            except RuntimeError as error:
                cause = error
        raise ValueError(
            f"torch cannot differentiate the prior's function: {cause}. If it is meant to have no gradient, "
            "begin it with `z = z.detach()`"
        ) from cause

    def check_device(self, z: Tensor, x: Tensor) -> None:
        """Raise a ValueError unless the function runs on the device of `z` and `x`."""
        try:
            self(z, x)
        except (RuntimeError, TypeError) as error:
            raise ValueError(
                f"the prior's function runs on {self.device}, but fails on the oracle's device {z.device}: "
                f'{error}. Move its weights there with `.to(z)`, or give the oracle device="{self.device}"'
            ) from error


def _devices() -> Iterator[torch.device]:
    """Yield the devices to try. Asking for an accelerator starts its driver, so the CPU goes first."""
    yield torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        yield accelerator


class _ClonedInference(TorchFunctionMode):
    """Clones the tensors that were made in inference mode, which autograd refuses to save."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*_cloned(args), **{name: _cloned(it) for name, it in (kwargs or {}).items()})


def _cloned(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_cloned, value))
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value
