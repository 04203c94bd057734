"""Writing a prior down as plain values, and telling whether two priors are the same."""

import dataclasses
import math
from functools import cached_property
from typing import Any

import numpy as np

from ..hyperpriors import Hyperprior
from .inputs import Recorded, fingerprint, probe_generator

PROBE_DRAWS = 2**14
DEFINITION = "definition"  # the entry that stands for the code of a user's own class
# Marks a field that descriptions leave out at its default, so that having it changes no seed's prompts.
OPTIONAL = {"is_optional": True}

_FINGERPRINT_TASKS = 64


class Described:
    """The part of `Prior` that identifies it. A description seeds the prompts, and files store it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `dataclass` leaves these alone once they are in the class itself, whatever its `eq` says.
        for name in ("__eq__", "__hash__"):
            if name not in vars(cls):
                setattr(cls, name, getattr(Described, name))

    def describe(self: Any) -> dict[str, Any]:
        """Return the settings as JSON values, with a short fingerprint for a user's code or arrays."""
        settings = {name: _plain(value) for name, value in self._settings().items() if name != "family"}
        settings["inputs"] = self.inputs if isinstance(self.inputs, str | None) else self.inputs_fingerprint
        if DEFINITION in self.code_settings:
            settings["dim"] = int(self.dim)
            settings[DEFINITION] = {
                "tasks": fingerprint(self._probed_tasks(_FINGERPRINT_TASKS)),
                "inputs": self.inputs_fingerprint,
                "domain": self.domain,
                "bound": float(self.bound) if self.bound < math.inf else None,
            }
        return {"family": type(self).__name__, **settings}

    def _settings(self: Any) -> dict[str, Any]:
        if dataclasses.is_dataclass(self):
            return {
                it.name: getattr(self, it.name) for it in dataclasses.fields(self) if _is_described(self, it)
            }
        return {name: it for name, it in self._uncached().items() if not name.startswith("_")}

    def _uncached(self) -> dict[str, Any]:
        """Return the instance's attributes, without the values of its cached properties."""
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

    @property
    def array_settings(self) -> tuple[str, ...]:
        """The names of the settings that hold an array of numbers, which a description only fingerprints."""
        return tuple(name for name, value in self._settings().items() if _is_numeric_array(value))

    @property
    def code_settings(self: Any) -> tuple[str, ...]:
        """The names of the attributes that hold a user's code, which a description cannot pin down."""
        names = () if isinstance(self.inputs, str | None) else ("inputs",)
        is_built_in = type(self).__module__.startswith(__package__)
        return names if is_built_in else (*names, DEFINITION)

    @property
    def definition(self) -> Any:
        """What holds the code of a user's own class: the prior itself."""
        return self

    def probe(self, name: str) -> str | None:
        """Return a digest of what the code in one of the `code_settings` gives today on fixed draws.

        A change to a thousandth of the tasks or of the domain escapes it with a chance of 1e-7. The short
        fingerprint in the description sees far less, but it seeds the prompts and so has to stay.
        """
        setting = getattr(self, name)
        return setting.probe if isinstance(setting, Recorded) else fingerprint(self.probed_values(name))

    def probed_values(self: Any, name: str) -> np.ndarray:
        """Return the numbers that `probe` digests."""
        if name == DEFINITION:
            return self._probed_tasks(PROBE_DRAWS)
        return self.draw_inputs(probe_generator(), PROBE_DRAWS)

    def _probed_tasks(self: Any, count: int) -> np.ndarray:
        tasks = self.sample(count, 1, 1, 0, "probes")
        return np.hstack([tasks.x[:, 0], tasks.y, tasks.truth])

    def probes(self: Any) -> list[dict[str, str | None]]:
        """Return, for each component, the `probe` of each of its `code_settings`."""
        return [{name: each.probe(name) for name in each.code_settings} for each in self.components]

    def agrees_with(self, other: "Described", name: str) -> bool:
        """Tell whether the code in one setting of two components gives the same values."""
        if getattr(self, name) is getattr(other, name):
            return True
        probes = self.probe(name), other.probe(name)
        return None in probes or probes[0] == probes[1]

    def __eq__(self: Any, other: Any) -> bool:
        if self is other:
            return True
        if not isinstance(other, Described) or self.describe() != other.describe():
            return False
        pairs = zip(self.components, other.components, strict=True)  # type: ignore[attr-defined]
        return all(mine.agrees_with(theirs, name) for mine, theirs in pairs for name in mine.code_settings)

    def __hash__(self: Any) -> int:
        return hash(self.dim)  # a prior read from a file has another class, and a description is slow


def _is_described(prior: Any, field: dataclasses.Field[Any]) -> bool:
    is_unused = field.metadata == OPTIONAL and getattr(prior, field.name) is field.default
    return field.compare and not is_unused


def _plain(value: Any) -> Any:
    """Return a JSON value. Anything larger is only named here, and is pinned down by the tasks it gives."""
    if isinstance(value, Recorded):
        return value.fingerprint
    if isinstance(value, Hyperprior):
        return value.name or fingerprint(value.log_values)
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, tuple | list) and all(isinstance(each, int | float | Hyperprior) for each in value):
        return [_plain(each) for each in value]
    if _is_numeric_array(value):
        return fingerprint(value)
    return name_of(value)


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def name_of(value: Any) -> str:
    """Return the name of a function, or that of an object's class with the settings of a dataclass."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        settings = (
            f"{it.name}={_plain(getattr(value, it.name))}" for it in dataclasses.fields(value) if it.repr
        )
        return f"{type(value).__name__}({', '.join(settings)})"
    return getattr(value, "__name__", type(value).__name__)


def same_distribution(first: Any, second: Any) -> bool:
    """Compare two priors like `==`, but blind to the order of components and to mixtures of just one."""
    return _shares(first) == _shares(second)


def _shares(prior: Any) -> dict[Described, float]:
    shares: dict[Described, float] = {}
    for component, weight in zip(prior.components, prior.weights, strict=True):
        shares[component] = shares.get(component, 0) + weight
    return {component: round(share, 12) for component, share in shares.items() if share}
