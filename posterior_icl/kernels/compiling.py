"""How the numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending
from llvmlite import binding as llvm

from ..digests import digest, source_digest

# No fastmath: it would remove the handling of NaN and infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}


def _build_tag() -> str:
    """Identify everything that a kernel's machine code depends on."""
    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    settings = [getattr(numba.config, name) for name in ("CPU_NAME", "CPU_FEATURES", "BOUNDSCHECK")]
    return digest([source_digest("kernels"), host, settings])


_BUILD_TAG = _build_tag()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, cached on disk wherever that is possible."""
    # numba names its cache files after the function. It notices an edit only in the function's own file,
    # not in those that it inlines, and two machines that write one index at once can swap their entries.
    function.__qualname__ += f"_{_BUILD_TAG}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the home folder is writable
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel. It may not allocate, and so pays for no reference counting."""
    return numba.njit(**_INLINED)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Apply numba's `intrinsic`, untyped because callers leave out its first argument."""
    return numba.extending.intrinsic(function)
