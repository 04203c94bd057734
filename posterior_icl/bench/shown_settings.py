"""The settings of priors as a reader should see them, with names in place of fingerprints."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..likelihoods import Likelihood
from ..priors import Prior
from ..priors.description import DEFINITION, name_of


class ShownSettings:
    """Gives a user's function, input distribution or pool one name throughout some components.

    The name is that of the function or of the SciPy distribution. If it has none, it is the user's name
    for the test distribution, or else "custom". A number tells apart different things of one name.
    """

    def __init__(self, components: Iterable[Any], named: Iterable[tuple[str, Prior]]) -> None:
        hints = {id(each): str(name) for name, test in named if name for each in test.components}
        self._named: dict[str, dict[str, Any]] = defaultdict(dict)  # by setting and name, a component
        self._settings: dict[int, dict[str, Any]] = {}
        for component in components:
            hint = hints.get(id(component), "custom")
            names = {key: self._name(component, key, hint) for key in _opaque_settings(component)}
            self._settings[id(component)] = component.describe() | names
            self._settings[id(component)].pop(DEFINITION, None)  # the name of the class stands for it

    def of(self, component: Prior) -> dict[str, Any]:
        return self._settings[id(component)]

    def _name(self, component: Any, key: str, hint: str) -> str:
        known = self._named[key]
        for name, other in known.items():
            if _is_same(component, other, key):
                return name
        name = stem = _own_name(getattr(component, key)) or hint
        for number in range(2, len(known) + 2):
            if name in known:
                name = f"{stem} #{number}"
        known[name] = component
        return name


def _opaque_settings(component: Any) -> tuple[str, ...]:
    return tuple(name for name in (*component.code_settings, *component.array_settings) if name != DEFINITION)


def _is_same(first: Any, second: Any, key: str) -> bool:
    if getattr(first, key) is getattr(second, key):
        return True
    if first.describe()[key] != second.describe()[key]:
        return False
    return key not in first.code_settings or first.agrees_with(second, key)


def _own_name(value: Any) -> str:
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # a frozen distribution of SciPy's
        arguments = [*map(str, value.args), *(f"{key}={it}" for key, it in value.kwds.items())]
        return f"{value.dist.name}({', '.join(arguments)})"
    if isinstance(value, Likelihood):
        return name_of(value)
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else ""
