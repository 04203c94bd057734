"""Solving a batch at the nodes of a lattice, with the prior's own solver for each."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...batching import slices
from ...errors import ConvergenceError, LimitError
from ...kernels import Backend
from ...kernels.numba_backend import derive
from ..smc import Particles
from ..solver import NEGLIGIBLE_EVIDENCE, REPLICATES, Batch, Conditioned

_RETREAT = 0.75  # in the latent of the noise, between the nodes that stand in for those that a solver refuses

Latents = tuple[float, ...]


class Answers(NamedTuple):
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

    @property
    def pooled_log_evidence(self) -> np.ndarray:
        """That of all the replicates together, [N]."""
        return Particles(self.log_evidence).log_mean


class Evaluations:
    """Gives a `SettingsSolver` the log evidence at nodes, and keeps the rest of each answer."""

    def __init__(self, owner: Any, batch: Batch, refinement: int) -> None:
        self._owner = owner
        self._batch = batch
        self._refinement = refinement
        self._best = np.full(len(batch.y), -np.inf)  # log evidence times prior density, of each prompt
        self._is_noise = np.equal(owner.prior.hyperpriors.names, "noise")
        self._solved: dict[Latents, np.ndarray] = defaultdict(lambda: np.full(len(batch.y), np.inf))
        self.rounds: list[Answers] = []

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
        self.rounds.append(reordered(parts, np.concatenate(positions).argsort()))
        return self.rounds[-1].pooled_log_evidence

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

    def _nothing(self, count: int) -> Answers:
        """Return the answers of so many nodes that have no weight."""
        shape = count, 1, REPLICATES, self._batch.x_query.shape[1]
        means = np.zeros(shape)
        nothing = Conditioned(np.full(shape[:3], -np.inf), means, means[:, :, 0], distribution=lambda _: ())
        return _as_answers(nothing, self._batch.backend)

    def _solve(self, z: Latents, rows: np.ndarray) -> list[tuple[np.ndarray, Answers]]:
        """Return answers in batches.

        A low noise that is refused gets those of a higher one, if it is unlikely or the data cannot tell.
        """
        try:
            return list(self._in_batches(z, rows))
        except (LimitError, ConvergenceError):
            if not self._is_noise @ z < 0:
                raise
            if len(rows) > 1:  # so that one prompt's refusal does not change the answers to the others
                places = np.arange(len(rows))[:, None]
                return [(place, self._solve(z, rows[place])[0][1]) for place in places]
            stand_in = self._solve(self._with_higher_noise(z), rows)
            log_evidence = stand_in[0][1].pooled_log_evidence
            if log_evidence + _log_prior(z) - self._best[rows] > 2 * math.log(self._owner.tolerance):
                higher_still = self._solve(self._with_higher_noise(self._with_higher_noise(z)), rows)
                if abs(higher_still[0][1].pooled_log_evidence - log_evidence) > self._owner.tolerance:
                    raise
            return stand_in

    def _with_higher_noise(self, z: Latents) -> Latents:
        return tuple(np.where(self._is_noise, (np.array(z) // _RETREAT + 1) * _RETREAT, z).tolist())

    def _in_batches(self, z: Latents, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Answers]]:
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
                log_evidence = answers.pooled_log_evidence
                self._best[own] = np.maximum(self._best[own], log_evidence + log_prior)
                is_skipped = log_evidence == -np.inf  # which bounds nothing at a lower noise
                self._solved[z][own] = np.where(is_skipped, np.inf, log_evidence)
                yield np.array(places[part]), answers


def _log_prior(z: Latents) -> float:
    return -0.5 * math.hypot(*z) ** 2


def _as_answers(conditioned: Conditioned, backend: Backend) -> Answers:
    count = len(conditioned.log_evidence)
    get = backend.get
    moments = (get(it)[:, 0] for it in (conditioned.log_evidence, conditioned.mean, conditioned.variance))
    diagnostics = (
        np.broadcast_to(get(it), (count, 1))[:, 0] for it in vars(conditioned.diagnostics).values()
    )
    distributions = np.full(count, conditioned.distribution)
    return Answers(*moments, *diagnostics, distributions, np.arange(count))  # type: ignore[call-arg]


def reordered(parts: list[Answers], order: np.ndarray) -> Answers:
    return Answers(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))
