"""The solver for two-layer ReLU networks: sequential Monte Carlo from the wide limit to the network."""

import math
from typing import Any

import numpy as np

from ...errors import LimitError
from ...inference import Batch, Conditioned, Solver, derive
from ...inference.gaussian import check_precision
from ...inference.solver import REPLICATES
from .annealing import LONGEST_STAGE, Schedule, anneal, draw_rounds
from .chains import ChainSolver
from .path import MAX_PRECISION, Path
from .pilot import Survey, survey, too_far
from .population import Population
from .predictions import conditioned

MAX_EXAMPLES = 512
MAX_KEPT_WEIGHTS = 2**28
MAX_WORK = 1e13  # multiplications in one attempt at the usual tolerance, which take one core a few minutes

_USUAL_TOLERANCE = 0.1
_USUAL_SIZE = 16  # of a replicate at that tolerance; the kernels take multiples of it
_REFINEMENTS = (1, 1), (1, 1.5), (2, 2), (4, 3), (8, 4), (16, 6), (32, 8)  # factors on the size and stages
_AUTOCORRELATION_TIME = 1.6  # of the log weights, in stages
_MARGIN = 0.7  # the share of the evidence's allowed variance to aim at, so that most first attempts pass
_RESAMPLE_BELOW = 0.7
_MOST_ROUNDS = 2  # of long moves at the end, which part the copies that resampling made
_ROUND_TIME = 0.8  # over which predictions lose two thirds of their correlation

# Where moves cannot part the copies of a network, the mean needs larger replicates. They take fewer stages.
_CROWD, _CROWD_STAGES = 4, 0.6
_FEW_WEIGHTS = 256  # of a network whose posterior has separate modes, and whose copies cost little
_LITTLE_NOISE = 0.01  # of the size of g
_NEARLY_ALL = 0.9  # of the hidden units: with fewer examples, the output weights can always fit them


class NetworkSolver(Solver):
    """Each replicate anneals its own networks along the `Path`, by a schedule that a pilot run sets.

    Their weights come from the hidden layer alone, since the output weights integrate out. Their moves are
    Hamiltonian, on both layers.
    """

    is_exact = False
    evidence_slack = 2.0
    prompts_per_thread = 1

    def check(self, n: int) -> None:
        if n > MAX_EXAMPLES:
            raise LimitError(f"the posterior of a ReluNetwork takes up to {MAX_EXAMPLES} examples, not {n:,}")
        check_precision(n, self._signal, self.prior.noise, MAX_PRECISION)
        if not self.can_afford(None, n, 0):
            raise LimitError(
                f"tolerance={self.tolerance:g} needs {self._kept(n, 0):,} networks of "
                f"{self.prior.function_size:,} weights, and the limit is {MAX_KEPT_WEIGHTS:,} weights in all"
            )

    def draws(self, refinement: int) -> int:
        return self._kept(self.prior.hidden, refinement)

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return self.can_keep(self._kept(n, refinement))

    def can_keep(self, networks: int) -> bool:
        return networks * self.prior.function_size <= MAX_KEPT_WEIGHTS

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        kept = self._kept(n, refinement)
        by_network = self.prior.function_size + n * (n + self.prior.hidden)
        return kept * by_network + points * (REPLICATES + kept // REPLICATES)

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        path = Path(self.prior, batch)
        keys = derive(batch.keys, refinement)
        found = survey(self.prior, path, derive(keys, 0))
        size = self._size(path.n, refinement)
        stages = self._stages(path, found, refinement)
        self._check_work(path, found, REPLICATES * size * stages)
        population = Population(self.prior, path, derive(keys, 1), REPLICATES, size)
        schedule = Schedule.of(path, found, stages)
        anneal(population, path, schedule, _RESAMPLE_BELOW)
        log_weights, layers = draw_rounds(population, path, schedule, _ROUND_TIME, [1] * self._rounds(path.n))
        return conditioned(path, log_weights, layers, batch.x_query)

    def without_evidence(self) -> Solver:
        """Return a quicker solver, whose log evidence is off by a term that its replicates share."""
        return ChainSolver(self)

    @property
    def _signal(self) -> float:
        """The size of g at standard normal inputs."""
        return self.prior.scale * math.sqrt(self.prior.dim)

    @property
    def effort(self) -> float:
        """How many times as many networks the tolerance needs as the usual one."""
        return (_USUAL_TOLERANCE / self.tolerance) ** 2

    def needs_crowd(self, n: int) -> bool:
        """Tell whether moves are unlikely to cross the posterior of `n` examples."""
        is_pinned = n >= _NEARLY_ALL * self.prior.hidden and self.prior.noise < _LITTLE_NOISE * self._signal
        return is_pinned or self.prior.function_size <= _FEW_WEIGHTS

    def _size(self, n: int, refinement: int) -> int:
        """Return the number of networks in a replicate."""
        size_factor, _ = _REFINEMENTS[min(refinement, len(_REFINEMENTS) - 1)]
        crowd = _CROWD if self.needs_crowd(n) else 1
        return _USUAL_SIZE * size_factor * math.ceil(round(self.effort * crowd, 6))

    def _rounds(self, n: int) -> int:
        """Return how many times the networks are kept. With few examples their means differ little."""
        return _MOST_ROUNDS if 2 * n > self.prior.hidden else 1

    def _kept(self, n: int, refinement: int) -> int:
        return self._rounds(n) * REPLICATES * self._size(n, refinement)

    def _stages(self, path: Path, found: Survey, refinement: int) -> np.ndarray:
        """Return the numbers of stages [B] that should give the evidence to within the tolerance."""
        length = found.lengths[:, -1]
        variance = _MARGIN * (self.evidence_slack * self.tolerance) ** 2
        networks = REPLICATES * _USUAL_SIZE * math.ceil(round(self.effort, 6))
        stages = _AUTOCORRELATION_TIME * length**2 / (variance * networks)
        if self.needs_crowd(path.n):
            stages *= _CROWD_STAGES
        _, stage_factor = _REFINEMENTS[refinement]
        return np.ceil(stage_factor * np.maximum(stages, length / LONGEST_STAGE)).clip(min=1).astype(int)

    def _check_work(self, path: Path, found: Survey, moves: np.ndarray) -> None:
        """Give up before starting on so many `moves` [B], if they would take too long."""
        n = path.n
        halfway, relative_step = found.at_lengths(found.lengths[:, -1:] / 2)
        _, steps = path.trajectory(halfway[:, 0], relative_step[:, 0])
        of_step = n * (2 * self.prior.function_size + n)
        of_weight = n**2 * (self.prior.hidden / 2 + n / 3)
        if (moves * ((steps + 2) * of_step + of_weight) > MAX_WORK * max(self.effort, 1)).any():
            raise too_far()
