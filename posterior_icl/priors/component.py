"""What every single prior, as opposed to a mixture, provides."""

from abc import abstractmethod
from dataclasses import fields
from typing import Any

import numpy as np

from .base import Prior
from .inputs import fingerprint


class Component(Prior):
    """Subclasses are frozen dataclasses, whose fields are their settings."""

    noise: float

    def __post_init__(self) -> None:
        vars(self).update(self._checked_settings())
        vars(self)["_fingerprint"] = fingerprint(self.inputs, self.domain)

    @abstractmethod
    def _checked_settings(self) -> dict[str, Any]:
        """Fields in their plain types; or an error that names the faulty one."""

    @abstractmethod
    def depth_for(self, n: int, share: float) -> int:
        """Where to cut drawn functions, to leave out this share of the posterior variance at length n."""

    @abstractmethod
    def size(self, depth: int) -> int:
        """The numbers that hold one drawn function."""

    @abstractmethod
    def draw(self, keys: np.ndarray, depth: int) -> Any:
        """One function a key: a sequence that maps points [M, P, d] to values [M, P]."""

    @property
    def components(self) -> tuple[Any, ...]:
        return (self,)

    @property
    def weights(self) -> tuple[float, ...]:
        return (1.0,)

    def describe(self) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        settings = {name: list(it) if isinstance(it, tuple) else it for name, it in settings.items()}
        return {"family": type(self).__name__, **settings, "inputs": vars(self)["_fingerprint"]}
