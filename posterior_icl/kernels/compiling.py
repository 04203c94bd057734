"""How the numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

# No fastmath: it would remove the handling of NaN and infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    """A compiled function that Python calls, cached on disk wherever that is possible."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the home folder is writable
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A piece of a kernel. It may not allocate, and so pays for no reference counting."""
    return numba.njit(**_INLINED)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """numba's `intrinsic`, untyped because callers leave out its first argument."""
    return numba.extending.intrinsic(function)
