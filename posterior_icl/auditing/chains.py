"""Markov chains that start at a prompt's true task.

For a prompt from the prior, the true task is an exact draw from the posterior. So is the end of any chain
that starts there and leaves the posterior invariant, however slowly it mixes. Two such chains of k reversible
steps are the ends of one chain of 2k steps. Half their mean squared difference is the variance of g given the
start, which on average is at most the posterior variance.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..likelihoods import GaussianNoise, NoNoise
from ..priors import Prior, WaveletPrior
from ..priors.base import TASK_SHARE
from .gradient_chain import GradientChain, moves_by_gradient
from .latent_chain import LatentChain
from .latent_forms import latent_form
from .series_chain import SeriesChain

Chain = GradientChain | LatentChain | SeriesChain

_GRADIENT = "gradient"
_LATENT = "latent"


def family_of(component: Any) -> Hashable | None:
    """Return a value that is equal for the components that one chain can go between, or None for no chain."""
    if isinstance(component.likelihood, NoNoise):  # no Metropolis step would ever be accepted
        return None
    if isinstance(component, WaveletPrior) and isinstance(component.likelihood, GaussianNoise):
        return component.series.basis, component.domain
    if moves_by_gradient(component):
        return _GRADIENT
    return _LATENT if latent_form(component) else None


class Chains:
    """The chains of a prior's components, for prompts of `n` examples."""

    def __init__(self, prior: Prior, n: int) -> None:
        self._prior = prior
        self._n = n
        families = defaultdict(list)
        for position, (component, weight) in enumerate(zip(prior.components, prior.weights, strict=True)):
            if weight and not component.hyperpriors and (family := family_of(component)):
                families[family].append(position)
        self._shared: dict[int, tuple[Chain, int]] = {}
        for family, positions in families.items():
            chain = self._chain(
                family, list(map(self._component, positions)), np.take(prior.weights, positions)
            )
            self._shared |= {position: (chain, member) for member, position in enumerate(positions)}

    def of_task(self, position: int, key: np.ndarray) -> tuple[Chain, int] | None:
        """Return the chain for a component's task of this `key` [1], and the component's place in it.

        Random settings stay at the task's own. Such a chain is still reversible, but its bound is looser.
        """
        if not self._prior.components[position].hyperpriors:
            return self._shared.get(position)
        component = self._component(position)
        fixed = component.given(component.task_latents(key)[0])
        family = family_of(fixed)
        return (self._chain(family, [fixed], np.ones(1)), 0) if family else None

    def _component(self, position: int) -> Any:
        return self._prior.components[position].truncated(self._n, TASK_SHARE)

    def _chain(self, family: Hashable, components: Sequence[Any], weights: np.ndarray) -> Chain:
        if family == _GRADIENT:
            return GradientChain(components)
        if family == _LATENT:
            return LatentChain(components, weights, [form for it in components if (form := latent_form(it))])
        return SeriesChain(components, weights, self._n)
