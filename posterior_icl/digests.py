"""Digests, which tell whether saved work came from today's data and code."""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from .version import __version__

_DIGITS = 16


def digest(description: Any) -> str:
    """Return eight hexadecimal digits that identify a JSON value."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:8]


def content_digest(parts: Iterable[np.ndarray | bytes | str]) -> str:
    """Return a digest of every bit of some arrays, bytes and strings."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(part.encode() if isinstance(part, str) else part)
    return state.hexdigest()[:_DIGITS]


@cache
def source_digest(subpackage: str = "") -> str:
    """Return a digest of the source files of this package, or of one of its folders."""
    files = sorted((Path(__file__).parent / subpackage).rglob("[!.]*.py"))
    return content_digest([__version__, *(file.read_bytes() for file in files)])


def code_digest(function: Any) -> str:
    """Return a digest of a user's function, class or object: its code, and all that the code names.

    That is functions, classes, numbers, arrays and the fields of frozen dataclasses. Comments and the rest
    of its file do not count. It cannot see into files or into the state of other objects, so an equal
    digest is evidence to use beside the code's values, and not in their place.
    """
    return content_digest(_ingredients(function, set()))


def _ingredients(value: Any, seen: set[Any]) -> Iterator[np.ndarray | bytes | str]:
    if isinstance(value, str | bytes | int | float | complex | np.number | None):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value
    elif isinstance(value, CodeType):
        yield value.co_code
        yield from _ingredients((value.co_names, value.co_consts), seen)
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value, partial):
        yield from _ingredients((value.func, value.args, *value.keywords.items()), seen)
    elif isinstance(value, MethodType):
        yield from _ingredients(value.__func__, seen)
    elif isinstance(value, FunctionType) and value not in seen:
        seen.add(value)
        yield from _ingredients((value.__code__, value.__defaults__, *_named_values(value)), seen)
    elif isinstance(value, property | cached_property | staticmethod | classmethod):
        yield from _ingredients(
            tuple(getattr(value, name, None) for name in ("fget", "func", "__func__")), seen
        )
    elif isinstance(value, type):
        if value not in seen and _is_users(value):
            seen.add(value)
            members = (it for name, it in vars(value).items() if callable(it) or not name.startswith("__"))
            yield from _ingredients((*members, *value.__bases__), seen)
    elif _is_users(type(value)):
        is_frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
        settings = (getattr(value, field.name) for field in dataclasses.fields(value)) if is_frozen else ()
        yield from _ingredients((type(value), *settings), seen)


def _is_users(kind: type) -> bool:
    """Tell whether a class is the user's own, or extends one of this package's.

    A library's other classes are left out, since their attributes may change as it runs.
    """
    if kind.__module__.partition(".")[0] in {__package__, *sys.stdlib_module_names} - {"__main__"}:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return "site-packages" not in file or any(
        base.__module__.startswith(__package__) for base in kind.__mro__
    )


def _named_values(function: FunctionType) -> Iterator[Any]:
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that was never assigned
            yield cell.cell_contents
    # A library's globals include caches, which change as it runs.
    if "site-packages" not in function.__code__.co_filename:
        yield from (function.__globals__.get(name) for name in _names(function.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
