"""Mixtures of priors: equations (9) and (11) of Ma, Wang and Samworth (arXiv:2510.23254)."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..prompts import as_finite
from .base import Prior


class Mixture(Prior):
    """A prior that picks a component for each task, and then draws the task from it.

    Args:
        components: Priors of any families. They may differ in everything but `dim` and the distribution
            of x. Nested mixtures are flattened.
        weights: The probability of each, up to a factor. They are equal by default.

    Example:
        >>> from posterior_icl import Besov, Mixture
        >>> Mixture([Besov(2), Besov(4)], weights=[3, 1]).weights
        (0.75, 0.25)
    """

    def __init__(self, components: Iterable[Prior], weights: Any = None) -> None:
        priors = [components] if isinstance(components, Prior) else list(components)
        if not priors or not all(isinstance(prior, Prior) for prior in priors):
            raise ValueError(f"a Mixture needs a list of one or more priors, not {priors!r}")
        shares = np.ones(len(priors)) if weights is None else as_finite("weights", weights)
        if shares.shape != (len(priors),) or (shares < 0).any() or not shares.any():
            raise ValueError(
                f"weights must be {len(priors)} numbers, each at least 0 and not all 0; got {shares.tolist()}"
            )
        pairs = zip(shares.tolist(), priors, strict=True)
        flat = [share * weight for share, prior in pairs for weight in prior.weights]
        # Weights that already sum to 1 keep their bits, so that a described mixture comes back equal.
        total = 1.0 if math.isclose(math.fsum(flat), 1, rel_tol=1e-14) else math.fsum(flat)
        self._weights = tuple(weight / total for weight in flat)
        self._components = tuple(component for prior in priors for component in prior.components)
        for prior in (self, *priors):
            if type(prior).sample is not Prior.sample:
                raise ValueError(
                    f"{type(prior).__name__} redefines sample, but a Mixture and its posterior go by each "
                    "component's draw and likelihood; define those instead"
                )
        if not _share_inputs(self._components):
            given = {f"{it.inputs or it.default_inputs!r} with dim={it.dim}" for it in self._components}
            raise ValueError(
                "the components of a Mixture must share their dim and inputs, within each one's domain: the "
                f"posterior's weights assume one distribution of X. They have {' and '.join(sorted(given))}"
            )
        self.dim = self._components[0].dim
        self.inputs = self._components[0].inputs

    @property
    def components(self) -> tuple[Any, ...]:
        return self._components

    @property
    def weights(self) -> tuple[float, ...]:
        return self._weights

    @property
    def bound(self) -> float:
        return max(component.bound for component in self._components)

    def draw_inputs(self, rng: np.random.Generator, count: int) -> np.ndarray:
        x = self._components[0].draw_inputs(rng, count)
        if self.domains != self._components[0].domains:
            self.check_inputs("inputs", x)
        return x

    def describe(self) -> dict[str, Any]:
        components = [component.describe() for component in self._components]
        return {"family": "Mixture", "components": components, "weights": list(self._weights)}

    def __repr__(self) -> str:
        return f"Mixture({list(self._components)!r}, weights={list(self._weights)!r})"


def _share_inputs(components: tuple[Any, ...]) -> bool:
    if len({(each.dim, each.inputs_fingerprint) for each in components}) > 1:
        return False
    has_code = any("inputs" in each.code_settings for each in components)
    return not has_code or all(components[0].agrees_with(each, "inputs") for each in components)
