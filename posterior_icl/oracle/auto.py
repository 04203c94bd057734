"""`method="auto"`: equation (18) in closed form, or from proposals fitted to each prompt."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..batching import tapering_slices
from ..kernels import Backend
from ..kernels.numba_backend import prompt_keys
from ..priors import Prior
from ..priors.inputs import probe_generator
from ..priors.noise import ordinary_residual
from ..prompts import Prompts
from ..streams import Seed, generator, keys
from .cut import Cut
from .distribution import Distribution, Part
from .estimate import Posterior
from .rounds import PROBES, Batch, Rounds
from .samplers import Samplers


@dataclass(frozen=True)
class AutoMethod:
    prior: Prior
    tolerance: float
    budget: float  # draws for one prompt and component
    seed: Seed

    @cached_property
    def samplers(self) -> Samplers:
        return Samplers(self.prior, self.tolerance)

    @cached_property
    def probes(self) -> np.ndarray:
        return self.prior.draw_inputs(probe_generator(), 0 if self.samplers.are_exact else PROBES)

    @cached_property
    def key(self) -> int:
        return int(keys(generator(self.seed, "oracle"), 1)[0])

    def check(self, n: int) -> None:
        self.samplers.check(n)

    def __call__(
        self, kernels: Backend, prompts: Prompts, visit: Callable[[int, Distribution], None] | None = None
    ) -> Posterior:
        """`visit` is shown each prompt's whole distribution; the last showing counts."""
        (count, n), queries, samplers = prompts.y.shape, prompts.x_query.shape[1], self.samplers
        self.check(n)
        result = Posterior.empty(count, queries, len(self.prior.components))
        misfit, solved_with = np.ones(count), dict[int, tuple[Cut, ...]]()

        def solve(job: tuple[tuple[Cut, ...], np.ndarray]) -> None:
            cuts, rows = job
            batch = self._batch(kernels, prompts, rows)
            rounds = Rounds(batch, *samplers.build(batch, cuts), self.prior.weights)
            posterior = rounds.run(self.budget)
            result.fill(rows, posterior)
            likeliest = np.arange(len(rows)), posterior.component_probs.argmax(axis=1)
            ratio = rounds.squared_residual[likeliest] / ordinary_residual(n)
            misfit[rows] = np.maximum(misfit[rows], 2 ** np.ceil(np.log2(np.maximum(ratio, 1))))
            for position, row in enumerate(rows.tolist() if visit else ()):
                visit(row, self._distribution(rounds, batch, position))  # type: ignore[misc]

        # Prompts that turn out not to fit the prior come round again, with deeper cuts.
        pending = np.arange(count)
        while len(pending):
            options = samplers.cuts(
                prompts.x if len(pending) == count else prompts.x[pending], misfit[pending]
            )
            groups = defaultdict(list)
            for row, cuts in zip(pending.tolist(), options, strict=True):
                if solved_with.get(row) != cuts:
                    groups[cuts].append(row)
                    solved_with[row] = cuts
            before = misfit.copy()
            jobs = []
            for cuts, rows in groups.items():
                largest = kernels.budget // samplers.values_per_prompt(cuts, n, queries)
                # Much smaller jobs spend their time in Python, where threads cannot help.
                fewest = 1 if samplers.go_singly else largest // 8
                is_split = samplers.directed or visit or len(rows) > fewest
                parts = tapering_slices(len(rows), largest, kernels.job_count() if is_split else 1, fewest)
                jobs += [(cuts, np.array(rows[part])) for part in parts]
            jobs.sort(key=lambda job: -len(job[1]))
            kernels.map_jobs(solve, jobs)
            pending = np.flatnonzero(misfit > before)
        return result

    def _batch(self, kernels: Backend, prompts: Prompts, rows: np.ndarray) -> Batch:
        x, y = prompts.x[rows], prompts.y[rows]
        points = np.empty((len(rows), len(self.probes) + prompts.x_query.shape[1], self.prior.dim))
        points[:, : len(self.probes)], points[:, len(self.probes) :] = self.probes, prompts.x_query[rows]
        return Batch(kernels, x, y, points, prompt_keys(x, y, self.key), self.tolerance)

    def _distribution(self, rounds: Rounds, batch: Batch, row: int) -> Distribution:
        parts = [
            Part(atoms, np.log(self.prior.weights[index]), self.prior.components[index].noise_law, is_exact)
            for index, atoms, is_exact in rounds.atoms(row)
        ]
        rng = generator(int(batch.keys[row]) % 2**63, "oracle")
        return Distribution(parts, batch.points[row, len(self.probes) :], rng)
