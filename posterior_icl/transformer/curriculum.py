"""Easier priors for the start of a run, as in Appendix I of the paper."""

from __future__ import annotations

from dataclasses import replace

from posterior_icl.priors import Mixture, MultiIndex, Prior, WaveletPrior
from posterior_icl.transformer.recipe import Recipe


class Curriculum:
    """A curriculum gives the prior to draw from at each step.

    First d grows by equal stages while only the smoothest components are drawn. Then the rougher
    ones join, one α a stage, and the rest of the run uses the prior itself.
    """

    def __init__(self, prior: Prior, recipe: Recipe) -> None:
        self._prior = prior
        components = [each for each, weight in zip(prior.components, prior.weights, strict=True) if weight]
        self._phases: list[tuple[float, list[Prior]]] = []
        if not recipe.dimension_curriculum + recipe.smoothness_curriculum:
            return
        if not all(isinstance(each, WaveletPrior) for each in components):
            raise ValueError("the curricula need a Besov or multi-index prior; set both to 0")
        alphas = sorted({each.alpha for each in components}, reverse=True)
        if recipe.dimension_curriculum:
            least = max(each.index_dim if isinstance(each, MultiIndex) else 1 for each in components)
            stages = [_restrict(prior, alphas[0], dim) for dim in range(least, prior.dim + 1)]
            self._phases.append((recipe.dimension_curriculum * recipe.steps, stages))
        if recipe.smoothness_curriculum:
            stages = [_restrict(prior, alpha, prior.dim) for alpha in alphas]
            self._phases.append((recipe.smoothness_curriculum * recipe.steps, stages))

    def prior_at(self, step: float) -> Prior:
        for duration, stages in self._phases:
            if step < duration:
                return stages[int(step * len(stages) / duration)]
            step -= duration
        return self._prior


def _restrict(prior: Prior, least_alpha: float, dim: int) -> Prior:
    kept = [
        (replace(each, dim=dim), weight)  # type: ignore[type-var]
        for each, weight in zip(prior.components, prior.weights, strict=True)
        if weight and each.alpha >= least_alpha
    ]
    return Mixture(*zip(*kept, strict=True))
