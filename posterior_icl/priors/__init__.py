"""Distributions over regression tasks."""

from typing import Any

from .base import Prior, Tasks
from .besov import Besov, MultiIndex, WaveletPrior
from .functions import Functions
from .inputs import RecordedInputs
from .mixture import Mixture

__all__ = [
    "Besov",
    "Functions",
    "Mixture",
    "MultiIndex",
    "Prior",
    "Tasks",
    "WaveletPrior",
    "from_description",
]


def from_description(description: dict[str, Any]) -> Prior:
    """The prior that `Prior.describe` wrote down. Custom `inputs` come back as their fingerprint alone."""
    fields = dict(description)
    family = fields.pop("family", None)
    if family == "Mixture":
        return Mixture([from_description(each) for each in fields["components"]], fields["weights"])
    if family not in ("Besov", "MultiIndex"):
        raise ValueError(f"unknown family of priors {family!r}")
    if fields.get("inputs") is not None:
        fields["inputs"] = RecordedInputs(fields["inputs"])
    return (Besov if family == "Besov" else MultiIndex)(**fields)
