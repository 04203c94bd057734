"""`method="prior"`: Lemma 9, the likelihood-weighted mean of functions drawn from the prior."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..batching import slices
from ..errors import CollapseWarning
from ..kernels import Backend
from ..kernels.sums import weighted_sums
from ..priors import Besov, FeaturePrior, Functions, GaussianProcess, LatentPrior, Prior
from ..priors.latent import CALL_VALUES
from ..prompts import Prompts
from ..streams import Seed, generator
from .estimate import REPLICATES, Posterior, Replicates
from .weights import Weights

COLLAPSED_BELOW = 10.0  # effective draws
_SHARE = 1e-2  # of the posterior variance, that the cut may remove from a drawn function
_CHUNK_DRAWS, _CHUNK_VALUES = 8192, 2**21
_STAGES = 0, 1, 8  # where each begins, in parts of a replicate's draws
_PROMPT_VALUES = 2**23


@dataclass(frozen=True)
class PriorMethod:
    prior: Prior
    draws: int | Functions
    seed: Seed

    @property
    def count(self) -> int:
        return len(self.draws) if isinstance(self.draws, Functions) else self.draws

    def check(self, n: int) -> None:
        self._depths(n)

    def _depths(self, n: int) -> list[int]:
        if any(isinstance(each, GaussianProcess) for each in self.prior.components):
            raise ValueError(
                'a Gaussian process cannot be drawn whole for Lemma 9; method="auto" is exact for it'
            )
        if isinstance(self.draws, Functions):
            return [group.depth for group in self.draws.groups]
        return [component.depth_for(n, _SHARE) for component in self.prior.components]

    def __call__(self, kernels: Backend, prompts: Prompts) -> Posterior:
        (count, n), queries, components = prompts.y.shape, prompts.x_query.shape[1], self.prior.components
        result = Posterior.empty(count, queries, len(components))
        values = len(components) * (REPLICATES * queries + 12 * self.prior.dim * (n + queries) + 1)
        for rows in slices(count, _PROMPT_VALUES // values):
            result.fill(
                rows, self._posterior(kernels, prompts.x[rows], prompts.y[rows], prompts.x_query[rows])
            )
        collapsed = result.ess < COLLAPSED_BELOW
        if not collapsed.any():
            return result
        warnings.warn(
            f"the weights collapsed on {collapsed.sum()} of {count} prompt(s), down to "
            f"{result.ess.min():.1f} effective draws of {self.count:,}. This is the ratio of Lemma 9, "
            'not the posterior mean: use method="auto"',
            CollapseWarning,
            stacklevel=4,
        )
        # The draws say nothing about their own error, so all that is known is the range of g.
        return replace(result, mc_error=np.where(collapsed[:, None], self.prior.bound, result.mc_error))

    def _posterior(self, kernels: Backend, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Posterior:
        put, components, (count, n) = kernels.put, self.prior.components, y.shape
        # The most extreme responses rule out the most functions, so they come first.
        order = np.arange(count)[:, None], np.argsort(-np.abs(n * y - y.sum(axis=1, keepdims=True)))
        x, y = x[order], y[order]
        depths, queries, targets = self._depths(n), x_query.shape[1], put(y)
        points = put(x), put(x_query)
        # Points that need no projection are looked up once for all the draws.
        located = [
            _locate(kernels, each, depth, x, x_query) for each, depth in zip(components, depths, strict=True)
        ]

        def weigh(index: int, draws: Any, best: np.ndarray) -> np.ndarray:
            if isinstance(components[index], LatentPrior):
                return _weigh_latents(components[index], draws.z, (x, y, x_query), best)
            coefficients, noise, found = put(draws.coefficients), components[index].noise, located[index]
            if found is not None:
                return kernels.get(kernels.weigh(coefficients, found[0], targets, found[1], noise, put(best)))
            table = kernels.constant(draws.basis.axis.table)
            functions = coefficients, put(np.asarray(draws.directions)), table, draws.depth
            return kernels.get(
                kernels.weigh_projected(functions, points[0], targets, points[1], noise, put(best))
            )

        scales = np.array([n * each.noise_law.log_peak for each in components])
        by_replicate = np.zeros((REPLICATES, len(components), count, 3 + 2 * queries))
        by_replicate[..., 0] = -1e300

        def run(stage: int, floor: np.ndarray, replicate: int) -> None:
            sums = by_replicate[replicate]
            for index, draws in self._chunks(replicate, stage, depths):
                best = np.maximum((sums[..., 0] + scales[:, None]).max(axis=0), floor) - scales[index]
                _merge(sums[index], weigh(index, draws, best))

        # Between stages the replicates share their best likelihood, and so drop hopeless draws sooner.
        for stage in range(len(_STAGES) - 1):
            floor = (by_replicate[..., 0] + scales[:, None]).max(axis=(0, 1))
            kernels.map_jobs(partial(run, stage, floor), range(REPLICATES))
        sums = by_replicate.transpose(2, 1, 0, 3)  # [B, C, R, ...]
        totals = np.maximum(sums[..., 1:2], 1e-150)
        with np.errstate(divide="ignore"):
            log_mass = sums[..., 0] + np.log(sums[..., 1]) + scales[:, None] - math.log(self.count)
        shares = Weights.from_log(log_mass).normalised
        ess = 1 / np.maximum((shares**2 * sums[..., 2] / totals[..., 0] ** 2).sum(axis=2), 1e-300)
        means, squares = np.split(sums[..., 3:] / totals, 2, axis=-1)
        replicates, within = Replicates(log_mass, ess), np.einsum("bcr,bcrp->bcp", shares, squares - means**2)
        return replicates.posterior(replicates.moments(means, within))

    def _chunks(self, replicate: int, stage: int, depths: list[int]) -> Iterator[tuple[int, Any]]:
        """One replicate's share of the draws, a component and a bounded number at a time."""
        start, stop = (self.count * edge // REPLICATES for edge in (replicate, replicate + 1))
        start, stop = (start + (stop - start) * share // _STAGES[-1] for share in _STAGES[stage : stage + 2])
        size = max(each.size(depth) for each, depth in zip(self.prior.components, depths, strict=True))
        step = max(16, min(_CHUNK_DRAWS, _CHUNK_VALUES // size))
        seed = self.seed if isinstance(self.seed, tuple) else (self.seed,)
        rng = generator((*seed, replicate, stage), "oracle")
        for first in range(start, stop, step):
            last = min(first + step, stop)
            if isinstance(self.draws, Functions):
                functions = self.draws[first:last]
            else:
                functions = self.prior.draw_functions(rng, last - first, depths)
            yield from ((index, draws) for index, draws in enumerate(functions.groups) if len(draws))


def _locate(kernels: Backend, component: Any, depth: int, *points: np.ndarray) -> list[Any] | None:
    if isinstance(component, FeaturePrior):
        return [kernels.as_located(kernels.put(component.features(at))) for at in points]
    if not isinstance(component, Besov):
        return None
    table = kernels.constant(component.series.basis.axis.table)
    return [kernels.locate(kernels.put(at), table, depth) for at in points]


def _weigh_latents(
    prior: LatentPrior, z: np.ndarray, prompts: tuple[np.ndarray, ...], best: np.ndarray
) -> np.ndarray:
    """`Backend.weigh` through the user's function, which takes the points of several prompts as one list."""
    (x, y, x_query), sums, step = prompts, [], max(CALL_VALUES // len(z), 1)

    def values(points: np.ndarray) -> np.ndarray:
        return prior.evaluate(z, points.reshape(-1, prior.dim)).reshape(len(z), *points.shape[:2])

    for rows in slices(len(y), step // max(y.shape[1], x_query.shape[1], 1)):
        misfit = np.zeros((len(z), rows.stop - rows.start))
        for part in slices(y.shape[1], step):
            misfit += prior.noise_law.misfit(values(x[rows, part]) - y[rows, part])
        at_queries = (
            values(x_query[rows, part]).transpose(1, 2, 0) for part in slices(x_query.shape[1], step)
        )
        sums.append(weighted_sums(-misfit.T, at_queries, best[rows]))
    return np.concatenate(sums)


def _merge(sums: np.ndarray, new: np.ndarray) -> None:
    """Add the sums of `Backend.weigh`, whose reference is never below the old one."""
    shrink = np.exp(np.minimum(sums[:, 0] - new[:, 0], 0))
    sums[:, 2] *= shrink
    sums[:, 1:] = sums[:, 1:] * shrink[:, None] + new[:, 1:]
    sums[:, 0] = new[:, 0]
