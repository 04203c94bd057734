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

from ..likelihoods import GaussianNoise
from ..priors import Prior, WaveletPrior
from ..priors.base import TASK_SHARE
from .latent_chain import LatentChain
from .latent_forms import latent_form
from .series_chain import SeriesChain

Chain = LatentChain | SeriesChain

_LATENT = "latent"


def family_of(component: Any) -> Hashable | None:
    """Return a value that is equal for the components that one chain can go between, or None for no chain."""
    if isinstance(component, WaveletPrior) and isinstance(component.likelihood, GaussianNoise):
        return component.series.basis, component.domain
    return _LATENT if latent_form(component) else None


def chains_of(prior: Prior, n: int) -> dict[int, tuple[Chain, int]]:
    """Return, by the position of each component that has a chain, that chain and its place in it."""
    families = defaultdict(list)
    for position, (component, weight) in enumerate(zip(prior.components, prior.weights, strict=True)):
        if weight and (family := family_of(component)):
            families[family].append(position)
    chains: dict[int, tuple[Chain, int]] = {}
    for family, positions in families.items():
        components: Sequence[Any] = [prior.components[it].truncated(n, TASK_SHARE) for it in positions]
        weights = np.take(prior.weights, positions)
        chain: Chain
        if family == _LATENT:
            chain = LatentChain(components, weights, [form for it in components if (form := latent_form(it))])
        else:
            chain = SeriesChain(components, weights, n)
        chains |= {position: (chain, member) for member, position in enumerate(positions)}
    return chains
