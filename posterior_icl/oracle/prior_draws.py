"""`method="prior"`: the likelihood-weighted mean of functions drawn from the prior.

This is Lemma 9 of Ma, Wang and Samworth (arXiv:2510.23254). Its state is the sums of `Draws.weigh`.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from ..batching import CPU_BUDGET, slices
from ..errors import CollapseWarning
from ..inference import Particles
from ..inference.smc import TINY
from ..inference.solver import REPLICATES
from ..kernels import Backend
from ..priors import Functions, Prior
from ..priors.draws import Draws, as_draws
from ..priors.inheritance import check_inherited
from ..prompts import Prompts
from ..streams import Seed, generator
from .posterior import Posterior
from .replicates import Replicates

COLLAPSED_BELOW = 10.0  # effective draws

_SHARE = 1e-2  # of the posterior variance, that truncation may remove from a drawn function
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 16, 8192  # draws: one vector of the kernels, and what their sorting can use
_STAGES = 0, 1 / 8, 1  # where each begins, as a share of a replicate's draws
_VALUES_A_COORDINATE = 12  # of a located point
_BUDGET = 4 * CPU_BUDGET  # larger than usual, since every batch of prompts draws all the functions again
_NO_LIKELIHOOD = -1e300  # the reference before any draw, which has to stay finite
_REFERENCE, _WEIGHTS, _SQUARED_WEIGHTS, _MOMENTS = range(4)  # the columns of the sums


class PriorMethod:
    """Weighs `draws`, which is a number of functions to draw or the functions themselves."""

    def __init__(self, prior: Prior, draws: int | Functions, seed: Seed) -> None:
        self._prior = prior
        self._given = draws if isinstance(draws, Functions) else None
        self._count = len(draws) if isinstance(draws, Functions) else draws
        self._seed = seed if isinstance(seed, tuple) else (seed,)

    def check(self, n: int) -> None:
        self._components(n)

    def _components(self, n: int) -> list[Prior]:
        """Return the components, as they draw functions for prompts of this length."""
        for each in self._prior.components:
            if not each.has_exact_functions:
                raise ValueError(
                    f'a {type(each).__name__} cannot be drawn whole for Lemma 9; use method="auto"'
                )
            check_inherited(each, "draw", only=("sample", "values"))
        if self._given:
            return [group.prior for group in self._given.groups]
        return [each.truncated(n, _SHARE) for each in self._prior.components]

    def __call__(self, backend: Backend, prompts: Prompts) -> Posterior:
        count, n, dim = prompts.x.shape
        queries = prompts.x_query.shape[1]
        components = self._components(n)
        values = len(components) * (REPLICATES * queries + _VALUES_A_COORDINATE * dim * (n + queries) + 1)
        pointwise = np.empty((3, count, queries))
        ess, log_evidence = np.empty((2, count))
        component_probs = np.empty((count, len(components)))
        for rows in slices(count, _BUDGET // values):
            sums = self._sums(backend, components, prompts.x[rows], prompts.y[rows], prompts.x_query[rows])
            replicates, pointwise[:, rows] = self._pool(sums)
            ess[rows] = replicates.ess
            log_evidence[rows] = replicates.log_evidence
            component_probs[rows] = replicates.component_probs
        posterior = Posterior(*pointwise, ess, log_evidence, component_probs)  # type: ignore[call-arg]

        has_collapsed = ess < COLLAPSED_BELOW
        if not has_collapsed.any():
            return posterior
        warnings.warn(
            f"the weights collapsed on {has_collapsed.sum()} of {count} prompt(s), down to "
            f"{ess.min():.1f} effective draws of {self._count:,}. This is the ratio of Lemma 9, "
            'not the posterior mean: use method="auto"',
            CollapseWarning,
            stacklevel=4,
        )
        # The draws say nothing about their own error, so all that is known is the range of g.
        return replace(
            posterior, mc_error=np.where(has_collapsed[:, None], self._prior.bound, posterior.mc_error)
        )

    def _sums(
        self, backend: Backend, components: list[Prior], x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> np.ndarray:
        """Return the sums of each prompt, component and replicate, [B, C, R, 3 + 2q]."""
        count, n = y.shape
        # The most extreme responses rule out the most functions, so they come first.
        order = np.arange(count)[:, None], np.argsort(-np.abs(n * y - y.sum(axis=1, keepdims=True)))
        examples = x[order], y[order]
        no_keys = np.empty(0, dtype=np.int64)
        located = [as_draws(each, no_keys).locate(backend, *examples, x_query) for each in components]
        sums = np.zeros((REPLICATES, len(components), count, _MOMENTS + 2 * x_query.shape[1]))
        sums[..., _REFERENCE] = _NO_LIKELIHOOD

        def run(stage: int, floor: np.ndarray, replicate: int) -> None:
            own = sums[replicate]
            for component, draws in self._draws(components, replicate, stage):
                best = np.maximum(own[..., _REFERENCE].max(axis=0), floor)
                _add(own[component], draws.weigh(backend, located[component], best))

        # Between stages the replicates share their best likelihood, and so drop hopeless draws sooner.
        for stage in range(len(_STAGES) - 1):
            backend.map_jobs(partial(run, stage, sums[..., _REFERENCE].max(axis=(0, 1))), range(REPLICATES))
        return sums.transpose(2, 1, 0, 3)

    def _draws(self, components: list[Prior], replicate: int, stage: int) -> Iterator[tuple[int, Draws]]:
        """Yield one replicate's draws for a stage, a component and a bounded number at a time."""
        first, last = (self._count * edge // REPLICATES for edge in (replicate, replicate + 1))
        start, stop = (first + int((last - first) * share) for share in _STAGES[stage : stage + 2])
        size = max(each.function_size for each in components)
        step = max(_FEWEST_AT_ONCE, min(_MOST_AT_ONCE, CPU_BUDGET // size))
        rng = generator((*self._seed, replicate, stage), "oracle")
        for low, high in pairwise([*range(start, stop, step), stop]):
            functions = (
                self._given[low:high]
                if self._given
                else self._prior.draw_functions(rng, high - low, components)
            )
            yield from ((component, draws) for component, draws in enumerate(functions.groups) if len(draws))

    def _pool(self, sums: np.ndarray) -> tuple[Replicates, np.ndarray]:
        """Return the replicates, and `mean`, `std` and `mc_error` as [3, B, q]."""
        totals = np.maximum(sums[..., _WEIGHTS], math.sqrt(TINY))
        with np.errstate(divide="ignore"):
            log_mass = sums[..., _REFERENCE] + np.log(sums[..., _WEIGHTS]) - math.log(self._count)
        shares = Particles(log_mass).weights
        ess = 1 / np.maximum((shares**2 * sums[..., _SQUARED_WEIGHTS] / totals**2).sum(axis=2), TINY)
        means, squares = np.split(sums[..., _MOMENTS:] / totals[..., None], 2, axis=-1)
        replicates = Replicates(log_mass, ess)
        return replicates, replicates.moments(means, np.einsum("bcr,bcrp->bcp", shares, squares - means**2))


def _add(sums: np.ndarray, new: np.ndarray) -> None:
    """Add new sums to the old, in place. Their reference is never below the old one."""
    shrinkage = np.exp(np.minimum(sums[:, _REFERENCE] - new[:, _REFERENCE], 0))
    sums[:, _SQUARED_WEIGHTS] *= shrinkage
    sums[:, _WEIGHTS:] = sums[:, _WEIGHTS:] * shrinkage[:, None] + new[:, _WEIGHTS:]
    sums[:, _REFERENCE] = new[:, _REFERENCE]
