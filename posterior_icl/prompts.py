"""Reading prompts from whatever container the caller holds them in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from .threads import extremes

_ROUNDING = 1e-6  # a unit vector rounded to float32 is still in the ball


@dataclass(frozen=True)
class Prompts:
    """Finite, contiguous float64 arrays with a batch axis. They may share memory with the caller's."""

    x: np.ndarray  # [B, n, d]
    y: np.ndarray  # [B, n]
    x_query: np.ndarray  # [B, q, d]
    batched: bool
    tensor: Any  # one of the caller's tensors, or None

    def responses(self, y_query: np.ndarray) -> np.ndarray:
        """Return [B, q], from one value for each query in the caller's layout."""
        shape = self.x_query.shape[0 if self.batched else 1 : 2]
        if y_query.shape not in (shape, (*shape, 1)):
            raise ValueError(f"expected y_query {list(shape)}, one for each query; got {list(y_query.shape)}")
        return y_query.reshape(self.x_query.shape[:2])

    def restore(self, result: np.ndarray) -> Any:
        """Return a result with a leading batch axis, in the caller's container and on their device."""
        return like(self.tensor, result if self.batched else result[0])


def like(tensor: Any, result: np.ndarray) -> Any:
    """Return `result` on the device of `tensor`, in its precision but no less than float32."""
    if not is_torch_array(tensor):
        return result
    import torch

    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return torch.as_tensor(result, dtype=dtype, device=tensor.device)


def as_numpy(values: Any) -> np.ndarray:
    """Return a NumPy array, also from a tensor on any device, with gradients or in half precision."""
    if is_torch_array(values):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    return values if np.ma.isMA(values) else np.asarray(values)


def as_finite(name: str, values: Any) -> np.ndarray:
    """Return a float64 array of real, finite numbers."""
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else as_numpy(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from error
    if not all(map(math.isfinite, extremes(array))):
        position = first_position(~np.isfinite(array))
        raise ValueError(f"{name}{list(position)} is {array[position]}; every value must be finite")
    # numba compiles once more for read-only arrays. torch refuses a negative stride, which NumPy keeps in
    # a contiguous array if the axis has length one.
    return array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy()


def first_position(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(int(index) for index in np.unravel_index(mask.argmax(), mask.shape))


def is_in_cube(x: np.ndarray) -> bool:
    """Tell whether no coordinate lies outside [0, 1] by more than rounding."""
    least, greatest = extremes(x)
    return not (least < -_ROUNDING or greatest > 1 + _ROUNDING)


def _check_cube(name: str, x: np.ndarray) -> None:
    if not is_in_cube(x):
        position = first_position((x < -_ROUNDING) | (x > 1 + _ROUNDING))
        raise ValueError(f"{name}{list(position)} is {x[position]:g}, outside the domain [0, 1]")


def _check_ball(name: str, x: np.ndarray) -> None:
    norms = np.sqrt(np.einsum("...i,...i->...", x, x))
    if (norms > 1 + _ROUNDING).any():
        position = first_position(norms > 1 + _ROUNDING)
        raise ValueError(
            f"{name}{list(position)} has norm {norms[position]:g}, outside the domain: "
            "the unit ball, with norms in [0, 1]"
        )


_DOMAIN_CHECKS = {"cube": _check_cube, "ball": _check_ball}


def check_domains(name: str, x: np.ndarray, domains: Iterable[str]) -> None:
    """Raise a ValueError if any of the points [..., d] lies outside one of these named domains."""
    for domain in domains:
        _DOMAIN_CHECKS[domain](name, x)


def read_prompts(x: Any, y: Any, x_query: Any, dim: int) -> Prompts:
    """Accept one prompt or a batch, with or without the trailing axes of length one."""
    tensor = next((values for values in (x_query, x, y) if is_torch_array(values)), None)
    if dim > 1:
        x, x_query = _match_columns(x, x_query, dim)
    x = as_finite("x", x)
    y = as_finite("y", y)
    x_query = as_finite("x_query", x_query)
    shapes = f"x {list(x.shape)}, y {list(y.shape)} and x_query {list(x_query.shape)}"
    # When d = 1, x of shape [n, 1] is one prompt's column, not n prompts with one example each.
    batched = x.ndim == 3 or (x.ndim == 2 and dim == 1 and x.shape[1] != 1)
    if not batched:
        x = x[None]
        y = y[None]
        x_query = x_query[None]
    elif x.ndim == 3 and x_query.shape == (len(x), 1) and len(x) > 1:
        raise ValueError(
            f"with {shapes}, the queries may be one for each prompt or a set for all; give x_query [B, q, 1]"
        )
    elif x_query.ndim == 1 or (x.ndim == 3 and x_query.shape[1:] == (dim,)):
        x_query = np.repeat(x_query[None], len(x), axis=0)
    x = _with_coordinates(x, dim)
    x_query = _with_coordinates(x_query, dim)
    if y.ndim == 3 and y.shape[2] == 1:
        y = y[..., 0]
    points_fit = all(points.ndim == 3 and points.shape[2] == dim for points in (x, x_query))
    if not points_fit or y.shape != x.shape[:2] or len(x_query) != len(x):
        raise ValueError(
            f"expected x [B, n, {dim}], y [B, n] and x_query [B, q, {dim}], "
            f"or the same without B for one prompt; got {shapes}"
        )
    return Prompts(x, y, x_query, batched, tensor)


def _with_coordinates(points: np.ndarray, dim: int) -> np.ndarray:
    if points.ndim == 2 and (dim == 1 or points.shape[1] == 0):
        return points.reshape(*points.shape, dim)
    return points


def _match_columns(x: Any, x_query: Any, dim: int) -> tuple[Any, Any]:
    """Put the columns of every DataFrame, alone or in a list of prompts, in the order of the first."""
    order: list[Any] = []

    def matched(name: str, points: Any) -> Any:
        if isinstance(points, list | tuple) and points and hasattr(points[0], "columns"):
            return [matched(name, frame) for frame in points]
        columns = list(getattr(points, "columns", ()))
        if len(columns) != dim:
            return points
        if not order:
            order.extend(columns)
        if columns == order:
            return points
        if set(columns) == set(order) and len(set(order)) == dim:
            return points[order]
        if list(range(dim)) in (columns, order):  # a frame without names goes by position
            return points
        raise ValueError(f"{name} has the columns {columns}, where the examples have {order}")

    return matched("x", x), matched("x_query", x_query)
