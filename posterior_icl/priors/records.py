"""Priors read back from a file. A file holds no code, and reading one never imports any."""

import math
from typing import Any

import numpy as np

from ..hyperpriors import Hyperprior, named_distribution
from ..labels import NAMED_LIKELIHOODS
from ..likelihoods import Likelihood
from .barron import Barron
from .base import Prior
from .decision_tree import DecisionTree
from .description import DEFINITION
from .features import FeaturePrior
from .gaussian_process import GaussianProcess
from .inputs import NAMED_INPUTS, Recorded
from .latent import LatentPrior
from .linear import Linear, SparseLinear
from .mixture import Mixture
from .multi_index import MultiIndex
from .relu_network import ReluNetwork
from .task_pool import TaskPool
from .wavelet import Besov

_BUILT_IN: dict[str, Any] = {
    each.__name__: each
    for each in (
        Barron,
        Besov,
        DecisionTree,
        FeaturePrior,
        GaussianProcess,
        LatentPrior,
        Linear,
        MultiIndex,
        ReluNetwork,
        SparseLinear,
        TaskPool,
    )
}


class _RecordedLikelihood(Recorded, Likelihood):
    sample = log_prob = mean = Recorded.__call__  # type: ignore[assignment]


class _RecordedHyperprior(Recorded, Hyperprior):
    """Stands for a distribution that is not one of SciPy's own."""


class RecordedPrior(Prior):
    """Stands for a prior of a user's own class. It can be compared, but it cannot draw."""

    def __init__(self, description: dict[str, Any], probes: dict[str, Any]) -> None:
        self._description = description
        self._facts = description[DEFINITION]
        self._definition = Recorded(self._facts["tasks"], probes.get(DEFINITION))
        self.dim = description["dim"]
        self.inputs = Recorded(self._facts["inputs"], probes.get("inputs"))
        self.domain = self._facts["domain"]  # type: ignore[misc]

    @property
    def bound(self) -> float:
        return math.inf if self._facts["bound"] is None else self._facts["bound"]

    @property
    def code_settings(self) -> tuple[str, ...]:
        return (DEFINITION,)

    @property
    def definition(self) -> Recorded:
        return self._definition

    def describe(self) -> dict[str, Any]:
        return self._description

    def draw(self, keys: np.ndarray) -> Any:
        return self._definition()

    def solver(self, tolerance: float) -> Any:
        return self._definition()

    def __repr__(self) -> str:
        shown = {name: it for name, it in self._description.items() if name not in ("family", DEFINITION)}
        return f"{self._description['family']}({', '.join(f'{name}={it!r}' for name, it in shown.items())})"


def from_description(description: dict[str, Any], probes: list[dict[str, Any]] | None = None) -> Prior:
    """Return the prior that `Prior.describe` and, optionally, `Prior.probes` wrote down.

    A user's code or pool comes back as a record, which can be compared but not called.
    """
    own_probes = probes[0] if probes else {}
    if DEFINITION in description:
        return RecordedPrior(description, own_probes)
    fields = dict(description)
    family = fields.pop("family", None)
    if family == "Mixture":
        pairs = zip(fields["components"], probes or [{}] * len(fields["components"]), strict=True)
        return Mixture([from_description(each, [own]) for each, own in pairs], fields["weights"])
    if family not in _BUILT_IN:
        raise ValueError(f"unknown family of priors {family!r}")
    for name in ("inputs", "function", "features", "likelihood", "tasks", "mean", "cov"):
        if isinstance(fields.get(name), str) and fields[name] not in NAMED_INPUTS | NAMED_LIKELIHOODS:
            kind = _RecordedLikelihood if name == "likelihood" else Recorded
            fields[name] = kind(fields[name], own_probes.get(name))
    for name in fields.keys() & {"noise", "scale", "lengthscale", "period"}:
        fields[name] = _setting(fields[name])
    return _BUILT_IN[family](**fields)


def _setting(value: Any) -> Any:
    """Return a number, the distribution that some text stands for, or a list of those."""
    if isinstance(value, list):
        return list(map(_setting, value))
    return (named_distribution(value) or _RecordedHyperprior(value)) if isinstance(value, str) else value
