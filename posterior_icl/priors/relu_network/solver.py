"""The solver for two-layer ReLU networks: sequential Monte Carlo from the wide limit to the network."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import LimitError
from ...inference import Batch, Conditioned, Diagnostics, GaussianMixture, Particles, Solver, derive
from ...inference.failures import Failure
from ...inference.gaussian import check_precision
from ...inference.solver import REPLICATES
from ...kernels import Array
from .path import MAX_PRECISION, Path
from .pilot import REMEDY, Survey, survey, trajectory
from .population import Population
from .predictions import layer_moments, mixture, parts_of

MAX_EXAMPLES = 512
MAX_KEPT_WEIGHTS = 2**28
MAX_WORK = 2e13  # multiplications of one attempt at the usual tolerance, which take a few minutes

_USUAL_TOLERANCE = 0.1
_PACK = 16  # the kernels take networks in multiples of this
_VARIANCE = 0.028
_AUTOCORRELATION = 1.6
_LONGEST_STAGE = 0.6
_RESAMPLE_BELOW = 0.7
_ROUNDS = 2
_ROUND_TIME = 0.8


class NetworkSolver(Solver):
    """Each replicate anneals its own networks along the `Path`, by a schedule that a pilot run sets.

    The weights come from the hidden layer alone, since the output weights integrate out. The moves are
    Hamiltonian, on both layers.
    """

    is_exact = False
    evidence_slack = 2.0
    prompts_per_thread = 1

    def check(self, n: int) -> None:
        if n > MAX_EXAMPLES:
            raise LimitError(f"the posterior of a ReluNetwork takes up to {MAX_EXAMPLES} examples, not {n:,}")
        check_precision(n, self.prior.scale * math.sqrt(self.prior.dim), self.prior.noise, MAX_PRECISION)
        if not self.can_afford(None, n, 0):
            raise LimitError(
                f"tolerance={self.tolerance:g} needs {self.draws(0):,} networks of {self.prior.function_size:,} "
                f"weights, and the limit is {MAX_KEPT_WEIGHTS:,} weights in all; raise tolerance"
            )

    def draws(self, refinement: int) -> int:
        return _ROUNDS * REPLICATES * self._size(refinement)

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return self.draws(refinement) * self.prior.function_size <= MAX_KEPT_WEIGHTS

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        by_network = self.prior.function_size + n * (n + self.prior.hidden)
        return self.draws(refinement) * by_network + REPLICATES * points

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        path = Path(self.prior, batch)
        keys = derive(batch.keys, refinement)
        found = survey(self.prior, path, derive(keys, 0))
        population = Population(self.prior, path, derive(keys, 1), REPLICATES, self._size(refinement))
        log_weights, inner = _anneal(population, path, found, self._stages(path, found, refinement))
        return self._answer(batch, path, log_weights, inner)

    def _size(self, refinement: int) -> int:
        """Return the number of networks in a replicate."""
        packs = (_USUAL_TOLERANCE / self.tolerance) ** 2 * 2 ** ((refinement + 1) // 2)
        return _PACK * math.ceil(packs - 1e-9)

    def _stages(self, path: Path, found: Survey, refinement: int) -> np.ndarray:
        """Return the number of stages [B] that should give the evidence to within the tolerance."""
        length = found.lengths[:, -1]
        variance = _VARIANCE * (self.tolerance / _USUAL_TOLERANCE) ** 2
        stages = _AUTOCORRELATION * length**2 / (variance * REPLICATES * self._size(0))
        return np.ceil(np.maximum(stages, length / _LONGEST_STAGE) * 3 ** (refinement // 2)).astype(int)

    def _answer(self, batch: Batch, path: Path, log_weights: Array, inner: Array) -> Conditioned:
        backend = batch.backend
        xp = backend.xp
        prompts, runs, size = log_weights.shape
        log_weights = log_weights + backend.put(path.wide_log_evidence)[:, None, None]
        particles = Particles(log_weights)
        pooled = particles.in_runs(1)
        unit = backend.put(path.unit)[:, None, None]
        prompt = path.x, path.y, backend.put(path.noise_variance)
        points = backend.put(batch.x_query) * (self.prior.amplitude / unit)

        def of_run(run: int) -> tuple[Array, Array]:
            layers = inner[:, run]
            parts = [
                layer_moments(backend, layers, prompt, points, it) for it in parts_of(backend, layers, path.n)
            ]
            means, variances = (xp.concat(each, axis=1) for each in zip(*parts, strict=True))
            weights = particles.weights[:, run, None]
            mean = weights @ means
            return mean, weights @ (variances + (means - mean) ** 2)

        means, variances = (
            xp.concat(each, axis=1) for each in zip(*backend.map_jobs(of_run, range(runs)), strict=True)
        )
        variance = Particles(particles.log_total).weights[:, None] @ variances

        def distribution(row: int) -> Sequence[GaussianMixture]:
            layers = backend.get(inner[row]).reshape(runs * size, *inner.shape[3:])
            own = [backend.get(each[row : row + 1]) for each in prompt]
            shares = backend.get(log_weights[row]).ravel() - math.log(runs * size)
            return [mixture(shares, layers, own, self.prior.amplitude, path.unit[row])]

        return Conditioned(
            particles.log_mean[:, None],
            (unit * means)[:, None],
            unit**2 * variance,
            Diagnostics(ess=pooled.ess),
            distribution,
        )


def _anneal(population: Population, path: Path, found: Survey, stages: np.ndarray) -> tuple[Array, Array]:
    """Return log weights [B, R, M] and hidden layers [B, R, M, hidden, dim] for the posterior."""
    xp = path.backend.xp
    stages = np.maximum(stages, 1)
    # The prompts finish together, so one with fewer stages waits at the start.
    clocks = stages[:, None] + np.arange(1 - stages.max(), 1)
    last = np.maximum(found.lengths[:, -1:] - _LONGEST_STAGE, found.lengths[:, -1:] / 2)
    positions, steps = found.at_lengths(last * np.maximum(clocks, 0) / stages[:, None])
    positions = np.where(
        clocks > 0, np.clip(positions, 1e-9 * path.end[:, None], 0.99 * path.end[:, None]), 0
    )
    for stage, (position, step, clock) in enumerate(zip(positions.T, steps.T, clocks.T, strict=True)):
        is_last = stage == stages.max() - 1
        population.advance(position, clock, math.inf if is_last else _RESAMPLE_BELOW)
        if not is_last:
            step_size, count = trajectory(path, position, step)
            population.move(step_size, count * (clock > 0), clock)

    network = path.model(path.end)
    log_weights = []
    layers = []
    for index in range(_ROUNDS):
        clock = stages + 1 + index
        population.move(*trajectory(path, position, step, _ROUND_TIME), clock)
        log_weights.append(population.log_weights_at(network, clock))
        layers.append(xp.asarray(xp.moveaxis(population.weights[:, :, :, :-1], 4, 2), copy=True))
    return xp.concat(log_weights, axis=2), xp.concat(layers, axis=2)
