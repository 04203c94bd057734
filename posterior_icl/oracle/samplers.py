"""Which sampler answers for each component of a prior."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..kernels.counter import derive
from ..priors import (
    Barron,
    Besov,
    GaussianProcess,
    LatentPrior,
    Linear,
    MultiIndex,
    Prior,
    SparseLinear,
    TaskPool,
)
from .cut import Cut, choose_cut, cuts_for
from .exact import PoolPosterior, ProcessPosterior, SupportPosterior
from .finite import FiniteSampler
from .index import IndexSampler
from .latent import LatentSampler
from .linear import LinearSampler
from .regression import regressions, values_per_prompt
from .rounds import PROBES, Batch, Sampler

# Built from (component, batch), with the static methods `check` and `values_per_prompt`. The wavelet
# priors are not here, since their components share work and need a cut.
_OWN_SAMPLERS: dict[type, Any] = {
    Barron: FiniteSampler,
    GaussianProcess: ProcessPosterior,
    LatentPrior: LatentSampler,
    Linear: SupportPosterior,
    SparseLinear: SupportPosterior,
    TaskPool: PoolPosterior,
}


class Samplers:
    """Components of weight zero get none. Cuts are for the Besov components, then the multi-index ones."""

    def __init__(self, prior: Prior, tolerance: float) -> None:
        self.prior, self.components, self.tolerance = prior, prior.components, tolerance

        def of(family: type) -> list[int]:
            pairs = enumerate(zip(self.components, prior.weights, strict=True))
            return [index for index, (each, weight) in pairs if weight > 0 and isinstance(each, family)]

        self.besov, self.directed = of(Besov), of(MultiIndex)
        self.others = {index: sampler for family, sampler in _OWN_SAMPLERS.items() for index in of(family)}
        self.are_exact = not self.besov + self.directed and all(it.runs == 1 for it in self.others.values())
        self.go_singly = bool(of(LatentPrior))  # its prompts gain nothing from sharing a job

    def check(self, n: int) -> None:
        for index in self.besov + self.directed:
            choose_cut(self.components[index], n, self.tolerance)
        for index, sampler in self.others.items():
            sampler.check(self.components[index], n)

    def cuts(self, x: np.ndarray, misfit: np.ndarray) -> list[tuple[Cut, ...]]:
        """For each prompt."""
        options = [cuts_for(self.components[index], x, self.tolerance, misfit) for index in self.besov]
        for component in (self.components[index] for index in self.directed):
            # The first axes stand for the unknown frame in judging how crowded the projections are.
            options.append(
                cuts_for(component, (x[..., : component.index_dim] + 1) / 2, self.tolerance, misfit)
            )
        return list(zip(*options, strict=True)) or [()] * len(x)

    def values_per_prompt(self, cuts: tuple[Cut, ...], n: int, queries: int) -> int:
        points = queries + PROBES * (not self.are_exact)
        values = [values_per_prompt(cut, n, PROBES) for cut in cuts[: len(self.besov)]]
        if self.directed:
            values.append(IndexSampler.values_per_prompt(self.prior, n, points, self.tolerance))
        for index, sampler in self.others.items():
            values.append(sampler.values_per_prompt(self.components[index], n, points, self.tolerance))
        return max(1, n * self.prior.dim, *values)

    def build(self, batch: Batch, cuts: tuple[Cut, ...]) -> tuple[list[Sampler], list[list[int]]]:
        """The samplers, and the components of each."""
        kernels, built = batch.kernels, dict[tuple[int, ...], Sampler]()

        def own(index: int) -> Batch:
            return replace(batch, keys=derive(batch.keys, index))

        if self.besov:
            prompts = kernels.put(batch.x), kernels.put(batch.y)
            models = regressions(kernels, list(cuts[: len(self.besov)]), *prompts)
            built |= {(at,): LinearSampler(it, own(at)) for at, it in zip(self.besov, models, strict=True)}
        if self.directed:
            priors = tuple(self.components[index] for index in self.directed)
            weights = np.array(self.prior.weights)[self.directed]
            built[tuple(self.directed)] = IndexSampler(priors, weights, cuts[len(self.besov) :], batch)
        for index, sampler in self.others.items():
            built[index,] = sampler(self.components[index], own(index))
        return list(built.values()), list(map(list, built))
