"""A prior's settings as parameters that a search can read, and change in a copy of the prior."""

import dataclasses
from collections import defaultdict
from typing import Any

import numpy as np

from ..hyperpriors import Hyperprior
from ..priors import Mixture


def settings_of(prior: Any) -> dict[str, Any]:
    """Return the arguments that would build the prior again.

    A mixture also has each setting on which all the components that have it agree.
    """
    if type(prior) is not Mixture:
        return {name: _as_given(prior, name) for name in _fields(prior)}
    values = defaultdict(list)
    for component in prior.components:
        for name, value in settings_of(component).items():
            values[name].append(value)
    shared = {name: each[0] for name, each in values.items() if _are_equal(each)}
    return shared | {"components": prior.components, "weights": prior.weights}


def with_settings(prior: Any, changes: dict[str, Any]) -> Any:
    """Return a copy of the prior with these changes, which a mixture passes to each component that fits."""
    if type(prior) is not Mixture:
        _check_names(prior, changes, _fields(prior))
        return dataclasses.replace(prior, **changes)
    mixture = Mixture(changes.get("components", prior.components), changes.get("weights", prior.weights))
    names = [name for component in mixture.components for name in _fields(component)]
    _check_names(prior, changes, ["components", "weights", *names])
    components = []
    for component in mixture.components:
        own = {name: changes[name] for name in _fields(component) if name in changes}
        components.append(with_settings(component, own) if own else component)
    return Mixture(components, mixture.weights)


def _fields(prior: Any) -> list[str]:
    fields = dataclasses.fields(prior) if dataclasses.is_dataclass(prior) else ()
    return [field.name for field in fields if field.init and not field.name.startswith("_")]


def _as_given(prior: Any, name: str) -> Any:
    """Return a setting as a user would write it, without what the prior has derived from it."""
    if name == "likelihood" and getattr(prior, "has_noise", False):
        return None
    value = getattr(prior, name)
    return value.distribution if isinstance(value, Hyperprior) else value


def _are_equal(values: list[Any]) -> bool:
    return all(value is values[0] or np.array_equal(value, values[0]) for value in values)


def _check_names(prior: Any, changes: dict[str, Any], names: list[str]) -> None:
    if unknown := changes.keys() - names:
        raise ValueError(
            f"{type(prior).__name__} has no setting {', '.join(sorted(unknown))}; "
            f"it has {', '.join(dict.fromkeys(names)) or 'none that can be changed'}"
        )
