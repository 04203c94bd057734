"""Refusing a subclass that draws other tasks than the method that it inherits was written for."""

import inspect
from functools import cached_property
from typing import Any

# Redefining one of these cannot change the distribution of y given x.
_HARMLESS = {
    "bound",
    "check_inputs",
    "check_length",
    "checked_settings",
    "describe",
    "draw_inputs",
    "function_size",
}


def check_inherited(prior: Any, method: str, only: tuple[str, ...] = ()) -> None:
    """Raise a ValueError if the prior redefines behaviour of the class from which it inherits `method`.

    With `only`, no other names count.
    """
    classes = type(prior).__mro__
    owner = next(each for each in classes if method in vars(each))
    names = {name for each in classes[: classes.index(owner)] for name in vars(each)}
    changed = {name for name in names if _is_behaviour(owner, name)}
    if "likelihood" in names and not isinstance(type(prior).likelihood, str | None):  # not a field's default
        changed.add("likelihood")
    redefined = sorted(name for name in changed if not only or name in only)
    if redefined:
        raise ValueError(
            f"{type(prior).__name__} redefines {', '.join(redefined)} but inherits {method} from "
            f"{owner.__name__}, which may then answer for other tasks. Define {method} in "
            f"{type(prior).__name__}; it may call super() if that is still right"
        )


def _is_behaviour(owner: type, name: str) -> bool:
    if name in _HARMLESS or name.startswith("__") or name in getattr(owner, "__dataclass_fields__", ()):
        return False
    inherited = inspect.getattr_static(owner, name, None)
    return inspect.isroutine(inherited) or isinstance(inherited, property | cached_property)
