"""Distributions over regression tasks."""

from typing import Any

from .barron import Barron
from .base import Prior, Tasks, same_distribution
from .besov import Besov, MultiIndex, WaveletPrior
from .functions import Functions
from .inputs import RecordedInputs
from .mixture import Mixture

__all__ = [
    "Barron",
    "Besov",
    "Functions",
    "Mixture",
    "MultiIndex",
    "Prior",
    "Tasks",
    "WaveletPrior",
    "from_description",
    "same_distribution",
]


def from_description(description: dict[str, Any]) -> Prior:
    """The prior that `Prior.describe` wrote down. Custom `inputs` come back as their fingerprint alone."""
    fields = dict(description)
    family = fields.pop("family", None)
    if family == "Mixture":
        return Mixture([from_description(each) for each in fields["components"]], fields["weights"])
    families: dict[str, Any] = {each.__name__: each for each in (Barron, Besov, MultiIndex)}
    if family not in families:
        raise ValueError(f"unknown family of priors {family!r}")
    if fields.get("inputs") is not None:
        fields["inputs"] = RecordedInputs(fields["inputs"])
    return families[family](**fields)
