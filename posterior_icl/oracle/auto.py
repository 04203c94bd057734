"""`method="auto"`: equation (18) from proposals fitted to each prompt."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernels import Kernels
from ..kernels.counter import derive
from ..kernels.numba_backend import prompt_keys
from ..priors import MultiIndex, Prior, WaveletPrior
from ..prompts import Prompts
from ..streams import Seed, generator, keys
from ..threads import slices
from .cut import Cut, choose_cut, cuts_for
from .estimate import Posterior
from .finite import FiniteRegression
from .index import IndexSampler
from .linear import LinearSampler
from .regression import Regression, ordinary_residual, regressions, values_per_prompt
from .rounds import PROBES, Rounds


@dataclass(frozen=True)
class AutoMethod:
    prior: Prior
    tolerance: float
    budget: float  # draws for one prompt and component
    seed: Seed

    @cached_property
    def probes(self) -> np.ndarray:
        return self.prior.draw_inputs(generator(0, "probes"), PROBES)

    @cached_property
    def key(self) -> int:
        return int(keys(generator(self.seed, "oracle"), 1)[0])

    @cached_property
    def possible(self) -> list[int]:
        return [index for index, weight in enumerate(self.prior.weights) if weight > 0]

    @cached_property
    def has_directions(self) -> bool:
        return isinstance(self.prior.components[0], MultiIndex)

    @cached_property
    def series(self) -> list[int]:
        """The components that need a cut."""
        return [index for index in self.possible if isinstance(self.prior.components[index], WaveletPrior)]

    def check(self, n: int) -> None:
        for index in self.series:
            choose_cut(self.prior.components[index], n, self.tolerance)

    def __call__(self, kernels: Kernels, prompts: Prompts) -> Posterior:
        (count, n), queries = prompts.y.shape, prompts.x_query.shape[1]
        result = Posterior.empty(count, queries, len(self.prior.components))
        misfit, solved_with = np.ones(count), dict[int, tuple[Cut, ...]]()

        def solve(job: tuple[tuple[Cut, ...], np.ndarray]) -> None:
            cuts, rows = job
            rounds = self._rounds(kernels, cuts, prompts, rows)
            rounds.run(self.tolerance, self.budget)
            posterior = rounds.posterior(np.arange(len(rows)), PROBES, queries)
            result.fill(rows, posterior)
            ratio = rounds.squared_residual(posterior.component_probs.argmax(axis=1)) / ordinary_residual(n)
            misfit[rows] = np.maximum(misfit[rows], 2 ** np.ceil(np.log2(np.maximum(ratio, 1))))

        # Prompts that turn out not to fit the prior come round again, with deeper cuts.
        pending = np.arange(count)
        while len(pending):
            x = prompts.x if len(pending) == count else prompts.x[pending]
            options = [self._cuts(index, x, misfit[pending]) for index in self.series]
            groups = defaultdict(list)
            for position, row in enumerate(pending.tolist()):
                cuts = tuple(each[position] for each in options)
                if solved_with.get(row) != cuts:
                    groups[cuts].append(row)
                    solved_with[row] = cuts
            before = misfit.copy()
            # The search for directions is worth a thread even for one prompt.
            share = -(-len(pending) // kernels.job_count()) if self.has_directions else count
            jobs = [
                (cuts, np.array(rows[part]))
                for cuts, rows in groups.items()
                for part in slices(
                    len(rows), min(share, kernels.job_values // self._values_per_prompt(cuts, n, queries))
                )
            ]
            kernels.map_jobs(solve, jobs)
            pending = np.flatnonzero(misfit > before)
        return result

    def _rounds(self, kernels: Kernels, cuts: tuple[Cut, ...], prompts: Prompts, rows: np.ndarray) -> Rounds:
        x, y, weights = prompts.x[rows], prompts.y[rows], np.array(self.prior.weights)
        probes = np.broadcast_to(self.probes, (len(rows), *self.probes.shape))
        points, own_keys = (
            np.concatenate([probes, prompts.x_query[rows]], axis=1),
            prompt_keys(x, y, self.key),
        )
        if self.has_directions:
            priors = tuple(self.prior.components[index] for index in self.possible)
            sampler = IndexSampler(
                kernels, priors, weights[self.possible], cuts, (x, y, points), own_keys, self.tolerance
            )
            return Rounds(kernels, [sampler], [self.possible], weights)
        models: Sequence[Regression]
        if self.series:
            models = regressions(kernels, list(cuts), kernels.put(x), kernels.put(y))
        else:
            models = [FiniteRegression(kernels, self.prior.components[i], x, y) for i in self.possible]
        samplers = [
            LinearSampler(model, points, derive(own_keys, index), self.tolerance)
            for index, model in zip(self.possible, models, strict=True)
        ]
        return Rounds(kernels, samplers, [[index] for index in self.possible], weights)

    def _cuts(self, index: int, x: np.ndarray, misfit: np.ndarray) -> list[Cut]:
        component = self.prior.components[index]
        # The first axes stand for the unknown frame in judging how crowded the projections are.
        t = (x[..., : component.index_dim] + 1) / 2 if self.has_directions else x
        return cuts_for(component, t, self.tolerance, misfit)

    def _values_per_prompt(self, cuts: tuple[Cut, ...], n: int, queries: int) -> int:
        if self.has_directions:
            return IndexSampler.values_per_prompt(self.prior, n, PROBES + queries, self.tolerance)
        if not self.series:
            return max(each.size(0) * (each.size(0) + n + PROBES) for each in self.prior.components)
        return max(values_per_prompt(cut, n, PROBES) for cut in cuts)
