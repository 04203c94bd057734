"""Hyperpriors for any prior: quadrature over the answers of its own solver at fixed settings."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..batching import slices
from ..errors import ConvergenceError, LimitError
from ..kernels import Backend
from ..kernels.numba_backend import derive
from .lattice import ACCURACY, MAX_AXES, Lattice, integrate, smooth_draws
from .nodes import log_sums, pool_nodes
from .smc import TINY, log_sum_exp
from .solver import NEGLIGIBLE_EVIDENCE, REPLICATES, Batch, Conditioned, Diagnostics, GaussianMixture, Solver

_SAMPLED_ACCURACY = 0.2  # of quadrature, times the tolerance, where each evidence has an error of its own
_KEPT_SOLVERS = 1024
_HELD_ANSWERS = 8  # how many nodes' worth of memory a prompt is allowed
_NODES_PER_AXIS = 16
_RETREAT = 0.75  # in the latent of the noise, from a node that the solver refuses

Latents = tuple[float, ...]


class _Answers(NamedTuple):
    """What the solvers gave at N nodes."""

    log_evidence: np.ndarray  # [N, R]
    mean: np.ndarray  # [N, R, P]
    variance: np.ndarray  # [N, P]
    ess: np.ndarray  # [N], as are all the rest
    missed_mode: np.ndarray
    lack_of_fit: np.ndarray
    surplus: np.ndarray
    distribution: np.ndarray  # that of the node's `Conditioned`
    place: np.ndarray  # the node's row in that
    refusal: np.ndarray  # the error that made another noise stand in for the node's own, or None


class SettingsSolver(Solver):
    """Weighs the posteriors of `prior.given(z)` by their evidence, for up to three random settings."""

    def __init__(self, prior: Any, tolerance: float) -> None:
        super().__init__(prior, tolerance)
        self.axes = len(prior.hyperpriors)
        if self.axes > MAX_AXES:
            raise LimitError(
                f"with this likelihood, at most {MAX_AXES} settings may be random, and not {self.axes}"
            )
        self.at: Callable[[Latents], Solver] = lru_cache(_KEPT_SOLVERS)(
            lambda z: prior.given(np.array(z)).solver(tolerance)
        )
        self._typical = self.at((0.0,) * self.axes)
        for name in ("is_exact", "evidence_slack", "prompts_per_thread"):
            setattr(self, name, getattr(self._typical, name))

    def check(self, n: int) -> None:
        self._typical.check(n)

    def draws(self, refinement: int) -> int:
        return self._typical.draws(refinement)

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> Sequence[Hashable]:
        return list(zip(self._typical.plans(x, lack_of_fit), lack_of_fit.tolist(), strict=True))

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        answers = _NODES_PER_AXIS**self.axes * (1 if self.is_exact else REPLICATES) * (4 * points + 1)
        return answers + _HELD_ANSWERS * self._typical.values_per_prompt(plan[0], n, points, refinement)

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return self._typical.can_afford(plan[0], n, refinement)

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        lattice, answers = self._integrate(batch, refinement)
        prompts = len(batch.y)
        rows = lattice.rows
        log_evidence = log_sums(rows, lattice.log_weights, prompts)
        shares = np.exp(lattice.log_weights - np.nan_to_num(log_evidence)[rows])
        is_refused = answers.refusal.astype(bool)
        if (np.bincount(rows, shares * is_refused) > self.tolerance**2).any():
            raise answers.refusal[(shares * is_refused).argmax()]

        # Each replicate weighs the nodes by its own evidences, which keeps the replicates independent.
        runs = answers.log_evidence.shape[1]
        log_masses = lattice.log_weights - np.nan_to_num(_log_mean(answers.log_evidence))
        groups = (rows[:, None] * runs + np.arange(runs)).ravel()
        order = groups.argsort(kind="stable")
        log_weights = (log_masses[:, None] + answers.log_evidence).ravel()[order]
        means = answers.mean.reshape(len(order), -1)[order]
        pooled = pool_nodes(groups[order], log_weights, means, answers.variance[order // runs], runs, prompts)

        heaviest = np.lexsort((-shares, rows))[rows.searchsorted(np.arange(prompts)), None]
        inverse_ess = np.bincount(rows, shares**2 / np.maximum(answers.ess, 1))[:, None]
        diagnostics = Diagnostics(
            ess=math.inf if self.is_exact else 1 / (inverse_ess + TINY),
            missed_mode=np.bincount(rows, shares * answers.missed_mode)[:, None],
            lack_of_fit=answers.lack_of_fit[heaviest],
            surplus=answers.surplus[heaviest],
        )

        def distribution(row: int) -> list[GaussianMixture]:
            settings = self._draw_settings(batch[np.array([row])], refinement)
            mixtures = []
            for node in np.flatnonzero((rows == row) & lattice.is_relevant):
                noise = self.prior.hyperpriors.values("noise", lattice.z[node, None]).item()
                for it in answers.distribution[node](answers.place[node]):
                    log_weights = it.log_weights + log_masses[node]
                    mixtures.append(replace(it, log_weights=log_weights, noise=noise, settings=settings))
            return mixtures

        answer = (values[:, None] for values in pooled)
        return Conditioned(*answer, diagnostics, distribution if answers.distribution.all() else None)  # type: ignore[call-arg]

    def _integrate(self, batch: Batch, refinement: int, extra_halvings: int = 0) -> tuple[Lattice, _Answers]:
        accuracy = ACCURACY * self.tolerance**2 if self.is_exact else _SAMPLED_ACCURACY * self.tolerance
        evaluations = _Evaluations(self, batch, refinement)
        lattice = integrate(
            evaluations, self.prior.hyperpriors, len(batch.y), accuracy, extra_halvings, not self.is_exact
        )
        return lattice, _reordered(evaluations.rounds, lattice.serials)

    def _draw_settings(self, prompt: Batch, refinement: int) -> Any:
        """Return the function that draws one prompt's settings, from a finer lattice than a mean needs."""
        fine_lattice = cache(lambda: self._integrate(prompt, refinement, extra_halvings=1)[0])
        return lambda count, rng: self.prior.hyperpriors.drawn(smooth_draws(fine_lattice(), count, rng))


class _Evaluations:
    """Gives the log evidence at nodes, and keeps the rest of each answer."""

    def __init__(self, owner: SettingsSolver, batch: Batch, refinement: int) -> None:
        self._owner = owner
        self._batch = batch
        self._refinement = refinement
        self._best = np.full(len(batch.y), -np.inf)  # log evidence times prior density, of each prompt
        self._is_noise = np.equal(owner.prior.hyperpriors.names, "noise")
        self._solved: dict[Latents, np.ndarray] = defaultdict(lambda: np.full(len(batch.y), np.inf))
        self.rounds: list[_Answers] = []

    def __call__(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        nodes = defaultdict(list)
        for position, latents in enumerate(map(tuple, z.tolist())):
            nodes[latents].append(position)
        positions = []
        parts = []
        # High noise is quick to solve, and its evidence may spare the solver a hopeless search at low noise.
        for latents in sorted(nodes, reverse=True):
            own = np.array(nodes[latents])
            if (is_hopeless := self._is_hopeless(latents, rows[own])).any():
                positions.append(own[is_hopeless])
                parts.append(self._nothing(len(positions[-1])))
            own = own[~is_hopeless]
            for chosen, answers in self._solve(latents, rows[own]) if len(own) else ():
                positions.append(own[chosen])
                parts.append(answers)
        self.rounds.append(_reordered(parts, np.concatenate(positions).argsort()))
        return _log_mean(self.rounds[-1].log_evidence)

    def _is_hopeless(self, z: Latents, rows: np.ndarray) -> np.ndarray:
        """Tell for which prompts a higher noise has shown this one to be too low, where samplers are slow.

        Dividing the noise by r multiplies the density of each response by at most r.
        """
        ceilings = np.full(len(rows), np.inf)
        if not self._owner.is_exact and self._is_noise.all():
            log_noise = self._owner.prior.noise.log
            for other, log_evidence in self._solved.items():
                if other > z:
                    most_gain = self._batch.y.shape[1] * (log_noise(other[0]) - log_noise(z[0]))
                    ceilings = np.minimum(ceilings, log_evidence[rows] + most_gain)
        return ceilings + _log_prior(z) < self._best[rows] - NEGLIGIBLE_EVIDENCE

    def _nothing(self, count: int) -> _Answers:
        """Return the answers of so many nodes that have no weight."""
        shape = count, 1, REPLICATES, self._batch.x_query.shape[1]
        means = np.zeros(shape)
        nothing = Conditioned(np.full(shape[:3], -np.inf), means, means[:, :, 0], distribution=lambda _: ())
        return _as_answers(nothing, self._batch.backend)

    def _solve(self, z: Latents, rows: np.ndarray) -> list[tuple[np.ndarray, _Answers]]:
        """Return answers for some prompts at a time. A low noise that is refused gets those of a higher one."""
        try:
            return list(self._in_batches(z, rows))
        except (LimitError, ConvergenceError) as error:
            if not self._is_noise @ z < 0:
                raise
            if len(rows) > 1:  # so that one prompt's refusal does not change the answers to the others
                places = np.arange(len(rows))[:, None]
                return [(place, self._solve(z, rows[place])[0][1]) for place in places]
            ((place, answers),) = self._solve(tuple((z + _RETREAT * self._is_noise).tolist()), rows)
            return [(place, answers._replace(refusal=np.array([error])))]

    def _in_batches(self, z: Latents, rows: np.ndarray) -> Iterator[tuple[np.ndarray, _Answers]]:
        solver = self._owner.at(z)
        batch = self._batch
        n = batch.y.shape[1]
        solver.check(n)
        log_prior = _log_prior(z)
        groups = defaultdict(list)
        for place, plan in enumerate(solver.plans(batch[rows].x, np.full(len(rows), batch.plan[1]))):
            groups[plan].append(place)
        for plan, places in groups.items():
            values = solver.values_per_prompt(plan, n, batch.x_query.shape[1], self._refinement)
            for part in slices(len(places), batch.backend.budget // max(values, 1)):
                own = rows[places[part]]
                keys = derive(batch.keys[own], hash(z))
                rivals = self._best[own] - log_prior
                prompts = replace(batch[own], keys=keys, plan=plan, rival_log_evidence=rivals)
                answers = _as_answers(solver.condition(prompts, self._refinement), batch.backend)
                log_evidence = _log_mean(answers.log_evidence)
                self._best[own] = np.maximum(self._best[own], log_evidence + log_prior)
                self._solved[z][own] = np.where(
                    log_evidence > -np.inf, log_evidence, np.inf
                )  # if it was skipped
                yield np.array(places[part]), answers


def _log_prior(z: Latents) -> float:
    return -0.5 * math.hypot(*z) ** 2


def _as_answers(conditioned: Conditioned, backend: Backend) -> _Answers:
    count = len(conditioned.log_evidence)
    get = backend.get
    moments = (get(it)[:, 0] for it in (conditioned.log_evidence, conditioned.mean, conditioned.variance))
    diagnostics = (
        np.broadcast_to(get(it), (count, 1))[:, 0] for it in vars(conditioned.diagnostics).values()
    )
    distributions = np.full(count, conditioned.distribution)
    return _Answers(*moments, *diagnostics, distributions, np.arange(count), np.full(count, None))  # type: ignore[call-arg]


def _reordered(parts: list[_Answers], order: np.ndarray) -> _Answers:
    return _Answers(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))


def _log_mean(log_evidence: np.ndarray) -> np.ndarray:
    return log_sum_exp(log_evidence) - math.log(log_evidence.shape[1])
