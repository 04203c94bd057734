"""`method="auto"`: each component's solver, refined prompt by prompt until the tolerance is met."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from ..batching import MAX_PROMPT_VALUES, slices, tapering_slices
from ..errors import ConvergenceError
from ..inference import Batch, Solver
from ..inference.failures import Failure
from ..inference.smc import TINY
from ..inference.solver import PROBES
from ..kernels import Backend
from ..kernels.numba_backend import prompt_keys
from ..likelihoods import NoNoise
from ..priors import Prior
from ..priors.inputs import probe_generator
from ..prompts import Prompts
from ..streams import Seed, generator, keys
from .distribution import Part
from .noiseless import solve_exactly
from .posterior import Posterior
from .replicates import Replicates
from .shortfalls import Shortfalls, check_few, shortfall_error
from .solvers import Solution, Solvers

MAX_REFINEMENT = 6

_FEWEST_OF_A_BATCH = 8  # a batch under 1 in so many of the largest spends its time in Python
_ROUNDING = 1e-13  # of the mean: an error this small is no reason to draw more, however certain the posterior
_CHECKS = (
    Failure.MC_ERROR,
    Failure.LOW_ESS,
    Failure.EVIDENCE_ERROR,
    Failure.REPLICATES_DISAGREE,
    Failure.MISSED_MODE,
)

# It is given a prompt's row, its whole posterior, and a generator that depends on that prompt alone.
Visitor = Callable[[int, list[Part], np.random.Generator], None]


@dataclass(frozen=True)
class _Job:
    """Some prompts, at some of their queries, that go to the solvers together."""

    rows: np.ndarray
    queries: slice
    lack_of_fit: np.ndarray  # of each row, as far as is known
    refinement: int = 0
    plans: tuple[Hashable, ...] = ()  # of each solver

    def only(self, chosen: np.ndarray | slice | list[int]) -> "_Job":
        return replace(self, rows=self.rows[chosen], lack_of_fit=self.lack_of_fit[chosen])


class AutoMethod:
    """Answers prompts to a `tolerance`, with at most `most_draws` for one prompt and component."""

    def __init__(self, prior: Prior, tolerance: float, most_draws: float, seed: Seed) -> None:
        self.tolerance = tolerance
        self._most_draws = most_draws
        self._solvers = Solvers(prior, tolerance)
        self._is_noiseless = any(isinstance(each.likelihood, NoNoise) for each in prior.components)
        self._probes = prior.draw_inputs(probe_generator(), 0 if self._solvers.are_exact else PROBES)
        self._key = int(keys(generator(seed, "oracle"), 1)[0])

    def without_evidence(self) -> "AutoMethod | None":
        """Return a quicker method whose `log_evidence` means nothing, if there is one."""
        if not (solvers := self._solvers.without_evidence()):
            return None
        quicker = copy.copy(self)
        quicker._solvers = solvers
        return quicker

    def check(self, n: int) -> None:
        self._solvers.check(n)

    def __call__(self, backend: Backend, prompts: Prompts, visit: Visitor | None = None) -> Posterior:
        count, queries, _ = prompts.x_query.shape
        self.check(prompts.y.shape[1])
        pointwise = np.full((3, count, queries), np.nan)
        by_prompt = np.full((2, count), np.nan)
        component_probs = np.full((count, len(self._solvers.owners)), np.nan)
        shortfalls: Shortfalls = {}

        def attempt(job: _Job) -> list[_Job]:
            """Solve, keep the answers, and return jobs for the prompts that need another attempt."""
            batch = self._batch(backend, prompts, job)
            solve = partial(self._solvers.condition, plans=job.plans, refinement=job.refinement)
            solution = solve_exactly(solve, batch, job.rows, prompts) if self._is_noiseless else solve(batch)
            replicates = Replicates(solution.log_mass, solution.ess)
            moments = replicates.moments(solution.mean, solution.variance)
            is_done, later = self._judge(prompts, job, solution, replicates, moments, shortfalls)
            pointwise[:, job.rows, job.queries] = moments[..., len(self._probes) :]
            log_evidence = np.where(solution.top_surplus > 0, np.inf, replicates.log_evidence)
            by_prompt[:, job.rows] = replicates.ess, log_evidence
            component_probs[job.rows] = replicates.component_probs
            if visit:
                for position in np.flatnonzero(is_done).tolist():
                    rng = generator(int(batch.keys[position]) % 2**63, "oracle")
                    visit(job.rows[position], solution.parts(position), rng)
            return [part for each in later for part in self._split(backend, prompts, each)]

        def refine(first: _Job) -> None:
            queue = [first]
            while queue:
                job = queue.pop()
                try:
                    queue += attempt(job)
                except ConvergenceError as error:  # a solver's own, which does not say whose it is
                    if len(job.rows) == 1:
                        shortfalls[int(job.rows[0])] = error
                    else:
                        queue += map(job.only, slices(len(job.rows), (len(job.rows) + 1) // 2)[::-1])
                if shortfalls:
                    check_few(shortfalls, count)

        everything = _Job(np.arange(count), slice(0, queries), np.ones(count))
        planned = self._planned(prompts, everything) if count else []
        workers = backend.job_count()
        jobs = [
            part for each in planned for part in self._split(backend, prompts, each, workers, bool(visit))
        ]
        backend.map_jobs(refine, sorted(jobs, key=lambda job: -len(job.rows)))
        posterior = Posterior(*pointwise, *by_prompt, component_probs)  # type: ignore[call-arg]
        if shortfalls:
            raise shortfall_error(shortfalls, posterior)
        return posterior

    def _batch(self, backend: Backend, prompts: Prompts, job: _Job) -> Batch:
        x = prompts.x[job.rows]
        y = prompts.y[job.rows]
        points = prompts.x_query[job.rows, job.queries]
        if len(self._probes):
            points = np.concatenate([np.repeat(self._probes[None], len(x), axis=0), points], axis=1)
        return Batch(x, y, points, prompt_keys(x, y, self._key), backend)

    def _judge(
        self,
        prompts: Prompts,
        job: _Job,
        solution: Solution,
        replicates: Replicates,
        moments: np.ndarray,
        shortfalls: Shortfalls,
    ) -> tuple[np.ndarray, list[_Job]]:
        """Return which prompts are answered, and jobs for others. The rest join the `shortfalls`."""
        is_done = np.ones(len(job.rows), dtype=bool)
        later = []
        if not self._solvers.are_exact:
            errors = self._errors(solution, replicates, moments)
            is_done = errors.max(axis=0) <= self.tolerance
            if not is_done.all():
                failed = job.only(~is_done)
                if limit := self._limit(
                    job.refinement + 1, prompts.y.shape[1], solution.solvers_of(~is_done)
                ):
                    for row, own in zip(failed.rows.tolist(), errors.T[~is_done], strict=True):
                        shortfalls[row] = self._shortfall(own, limit)
                else:
                    later.append(replace(failed, refinement=job.refinement + 1))

        # A prompt that turns out not to fit the prior starts again, if that changes a solver's plan.
        likeliest = replicates.component_probs.argmax(axis=1)
        lack_of_fit = solution.lack_of_fit[np.arange(len(likeliest)), likeliest]
        if (is_worse := is_done & (lack_of_fit > job.lack_of_fit)).any():
            in_doublings = 2 ** np.ceil(np.log2(lack_of_fit[is_worse]))  # so that prompts share their plans
            again = _Job(job.rows[is_worse], job.queries, in_doublings)
            for replanned in self._planned(prompts, again):
                if replanned.plans != job.plans:
                    later.append(replanned)
                    is_done &= ~np.isin(job.rows, replanned.rows)
        return is_done, later

    def _errors(self, solution: Solution, replicates: Replicates, moments: np.ndarray) -> np.ndarray:
        """Return the figure that each of the `_CHECKS` holds to the tolerance, [checks, B]."""
        at_probes = moments[..., : len(self._probes)]
        squared_mean, variance, squared_error = np.vecdot(at_probes, at_probes)
        in_doubt = np.vecdot(replicates.component_probs, solution.missed_mode)
        return np.array(
            [
                np.sqrt(squared_error / (variance + (_ROUNDING / self.tolerance) ** 2 * squared_mean + TINY)),
                replicates.ess**-0.5 / solution.evidence_slack,
                replicates.evidence_error / solution.evidence_slack,
                replicates.unseen_weight(self._solvers.owners),
                np.sqrt(in_doubt) / solution.evidence_slack,
            ]
        )

    def _limit(self, refinement: int, n: int, needed: list[tuple[Solver, Hashable]]) -> str | None:
        """Return what keeps these solvers, each with its plan, from a refinement, or None if nothing does."""
        if any(solver.draws(refinement) > self._most_draws for solver, _ in needed):
            return f"draws={self._most_draws}"
        is_affordable = all(solver.can_afford(plan, n, refinement) for solver, plan in needed)
        return None if is_affordable and refinement <= MAX_REFINEMENT else "the most draws that fit"

    def _shortfall(self, errors: np.ndarray, limit: str) -> ConvergenceError:
        return _CHECKS[errors.argmax()].error(
            f": with {limit}, the error is {errors.max():.2g} and tolerance={self.tolerance:g}. That happens "
            "when many coefficients are half resolved, many far-apart modes fit, or the data lie far outside "
            "the prior; raise tolerance or noise"
        )

    def _planned(self, prompts: Prompts, job: _Job) -> list[_Job]:
        """Return the job's prompts, grouped by the solvers' plans for them."""
        if (needed := self._solvers.draws(0)) > self._most_draws:
            raise Failure.TOO_FEW_DRAWS.error(
                f": tolerance={self.tolerance:g} needs at least {needed:,} draws, not {self._most_draws:,}"
            )
        x = prompts.x if len(job.rows) == len(prompts.x) else prompts.x[job.rows]
        groups = defaultdict(list)
        for position, plans in enumerate(self._solvers.plans(x, job.lack_of_fit)):
            groups[plans].append(position)
        return [replace(job.only(positions), plans=plans) for plans, positions in groups.items()]

    def _split(
        self, backend: Backend, prompts: Prompts, job: _Job, workers: int = 1, is_slow: bool = False
    ) -> list[_Job]:
        """Return jobs that each fit in memory, and are many enough to keep the workers busy."""
        values_at = partial(self._solvers.values_per_prompt, job.plans, prompts.y.shape[1], job.refinement)
        queries = job.queries.stop - job.queries.start
        values = values_at(len(self._probes) + queries)
        # A prompt with a great many queries is solved once for each block of them, to the same posterior.
        blocks = math.ceil(max(values - values_at(len(self._probes)), 1) / MAX_PROMPT_VALUES)
        edges = [job.queries.start + queries * block // blocks for block in range(blocks + 1)]

        inputs = (prompts.y.shape[1] + queries) * prompts.x.shape[2]
        largest = backend.budget // max(values, inputs)
        fewest = self._solvers.prompts_per_thread
        if fewest is None:
            fewest = largest // _FEWEST_OF_A_BATCH
            workers = workers if is_slow or len(job.rows) > fewest else 1
        parts = tapering_slices(len(job.rows), largest, workers, fewest)
        return [replace(job.only(part), queries=slice(*ends)) for part in parts for ends in pairwise(edges)]
