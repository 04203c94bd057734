"""Markov chains, which give a wide network's posterior without its evidence in a fraction of the time."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...inference import Batch, Conditioned, Solver, derive
from ...inference.solver import PROBES, REPLICATES
from ...kernels import Array
from .annealing import Schedule, anneal, draw_rounds
from .path import Path
from .pilot import survey
from .population import Population
from .predictions import conditioned

_CHAINS = 2  # of a replicate. With so few, an error within the usual tolerance shows that they have mixed
_REFINEMENTS = (1, 1), (2, 2), (3, 5)  # a factor on the rounds, and the moves in each
_ROUNDS = 10  # at the usual tolerance
_WARM_UP = 3  # the rounds' worth of moves before the first that is kept
_MOVE_TIME = 1.3
_STAGES_PER_LENGTH = 1.0
_MOST_BETWEEN = 0.25  # of the variance, between the replicates' means. Chains that are stuck put a half there

# Past either of these, the networks that fit the examples may form separate modes.
_MOST_EXAMPLES_PER_UNIT = 3
_FEWEST_WEIGHTS_PER_EXAMPLE = 4


class ChainSolver(Solver):
    """Independent chains follow the path with no weights, and then sample near its end.

    Prompts that do not suit chains, or on which they do not mix, go to the `annealer`, a `NetworkSolver`.
    """

    is_exact = False
    evidence_slack = 2.0
    prompts_per_thread = 1

    def __init__(self, annealer: Any) -> None:
        super().__init__(annealer.prior, annealer.tolerance)
        self._annealer = annealer

    def check(self, n: int) -> None:
        self._annealer.check(n)

    def draws(self, refinement: int) -> int:
        return self._annealer.draws(refinement)

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        if (later := self._handed_over(n, refinement)) >= 0:
            return self._annealer.can_afford(plan, n, later)
        return self._annealer.can_keep(_CHAINS * REPLICATES * self._rounds(n, refinement))

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        return self._annealer.values_per_prompt(plan, n, points, max(self._handed_over(n, refinement), 0))

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        n = batch.y.shape[1]
        if (later := self._handed_over(n, refinement)) >= 0:
            return self._annealer.condition(batch, later)
        path = Path(self.prior, batch)
        keys = derive(batch.keys, -1 - refinement)
        found = survey(self.prior, path, derive(keys, 0))
        _, moves = _REFINEMENTS[refinement]
        stages = np.ceil(moves * _STAGES_PER_LENGTH * found.lengths[:, -1]).clip(min=1).astype(int)
        schedule = Schedule.of(path, found, stages)
        population = Population(self.prior, path, derive(keys, 1), _CHAINS, REPLICATES, are_chains=True)
        anneal(population, path, schedule, resample_below=0.0)
        population.log_weights = 0 * population.log_weights  # the warm-up takes the place of the weights

        plan = [moves * _WARM_UP] + [moves] * (self._rounds(n, refinement) - 1)
        log_weights, layers = draw_rounds(population, path, schedule, _MOVE_TIME, plan)
        answer = conditioned(
            path, _by_replicate(path, log_weights), _by_replicate(path, layers), batch.x_query
        )
        return replace(answer, diagnostics=replace(answer.diagnostics, missed_mode=_is_stuck(answer)))

    def _rounds(self, n: int, refinement: int) -> int:
        """Return how many draws a chain keeps: more where the hidden layer holds more of the variance."""
        factor, _ = _REFINEMENTS[refinement]
        examples_per_unit = np.clip(n / self.prior.hidden, 0.5, 2)
        return factor * math.ceil(_ROUNDS * max(self._annealer.effort, 1) * examples_per_unit)

    def _handed_over(self, n: int, refinement: int) -> int:
        """Return the annealer's refinement for this one, which is negative while the chains are tried."""
        most = min(
            _MOST_EXAMPLES_PER_UNIT * self.prior.hidden,
            self.prior.function_size / _FEWEST_WEIGHTS_PER_EXAMPLE,
        )
        suits_chains = n <= most and not self._annealer.needs_crowd(n)
        return refinement - len(_REFINEMENTS) * suits_chains


def _by_replicate(path: Path, values: Array) -> Array:
    """Regroup [B, chains, rounds × R, ...] as [B, R, chains × rounds, ...]."""
    prompts, _, _, *rest = values.shape
    return path.backend.xp.moveaxis(values.reshape(prompts, -1, REPLICATES, *rest), 2, 1)


def _is_stuck(answer: Conditioned) -> Array:
    """Compare the variance between the replicates with that within them at the probes, as R-hat does."""
    means = answer.mean[..., :PROBES]
    between = ((means - means.mean(2)[:, :, None]) ** 2).mean(2).sum(2)
    return between > _MOST_BETWEEN * (between + answer.variance[..., :PROBES].sum(2))
