"""`method="auto"`: equation (18) from proposals fitted to each prompt."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernels import Kernels
from ..kernels.counter import derive
from ..kernels.numba_backend import prompt_keys
from ..priors import Prior
from ..prompts import Prompts
from ..streams import Seed, generator, keys
from ..threads import slices
from .cut import Cut, choose_cut, cuts_for
from .estimate import Posterior
from .features import is_sparse, values_per_point
from .linear import LinearSampler
from .regression import regressions
from .rounds import Rounds

_PROBES = 32


@dataclass(frozen=True)
class AutoMethod:
    prior: Prior
    tolerance: float
    budget: float  # draws for one prompt and component
    seed: Seed

    @cached_property
    def probes(self) -> np.ndarray:
        return self.prior.draw_inputs(generator(0, "probes"), _PROBES)

    @cached_property
    def key(self) -> int:
        return int(keys(generator(self.seed, "oracle"), 1)[0])

    @cached_property
    def possible(self) -> list[int]:
        return [index for index, weight in enumerate(self.prior.weights) if weight > 0]

    def check(self, n: int) -> None:
        for index in self.possible:
            choose_cut(self.prior.components[index], n, self.tolerance)

    def __call__(self, kernels: Kernels, prompts: Prompts) -> Posterior:
        count, n = prompts.y.shape
        result = Posterior.empty(count, prompts.x_query.shape[1], len(self.prior.components))
        misfit, solved_with = np.ones(count), dict[int, tuple[Cut, ...]]()

        def solve(job: tuple[tuple[Cut, ...], np.ndarray]) -> None:
            cuts, rows = job
            rounds = self._rounds(kernels, cuts, prompts.x[rows], prompts.y[rows])
            rounds.run(self.probes, self.tolerance, self.budget)
            posterior = rounds.posterior(np.arange(len(rows)), prompts.x_query[rows])
            result.fill(rows, posterior)
            ratio = rounds.squared_residual(posterior.component_probs.argmax(axis=1)) / (
                n + 4 * math.sqrt(n) + 8
            )
            misfit[rows] = np.maximum(misfit[rows], 2 ** np.ceil(np.log2(np.maximum(ratio, 1))))

        # Prompts that turn out not to fit the prior come round again, with deeper cuts.
        pending = np.arange(count)
        while len(pending):
            x = prompts.x if len(pending) == count else prompts.x[pending]
            options = (
                cuts_for(self.prior.components[i], x, self.tolerance, misfit[pending]) for i in self.possible
            )
            groups = defaultdict(list)
            for row, cuts in zip(pending.tolist(), zip(*options, strict=True), strict=True):
                if solved_with.get(row) != cuts:
                    groups[cuts].append(row)
                    solved_with[row] = cuts
            before = misfit.copy()
            jobs = [
                (cuts, np.array(rows[part]))
                for cuts, rows in groups.items()
                for part in slices(
                    len(rows), kernels.job_values // max(_values_per_prompt(cut, n) for cut in cuts)
                )
            ]
            kernels.map_jobs(solve, jobs)
            pending = np.flatnonzero(misfit > before)
        return result

    def _rounds(self, kernels: Kernels, cuts: tuple[Cut, ...], x: np.ndarray, y: np.ndarray) -> Rounds:
        own_keys = prompt_keys(x, y, self.key)
        models = regressions(kernels, list(cuts), kernels.put(x), kernels.put(y))
        samplers = [
            LinearSampler(model, derive(own_keys, index), self.tolerance)
            for index, model in zip(self.possible, models, strict=True)
        ]
        return Rounds(kernels, samplers, [[index] for index in self.possible], np.array(self.prior.weights))


def _values_per_prompt(cut: Cut, n: int) -> int:
    basis, terms = cut.series.basis, len(cut.drawn)
    per_point = values_per_point(basis, cut.tail_depth or cut.depth, terms)
    if cut.tail_depth is not None:
        return terms**2 + (n + _PROBES) * (n + per_point)
    return (
        terms**2 + _PROBES * per_point + n * (1 if is_sparse(basis, cut.depth, terms, n) else per_point) // 2
    )
