"""The runs that count: their schedule along the path, and the draws at its end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...kernels import Array
from .path import Path
from .pilot import Survey
from .population import Population

LONGEST_STAGE = 0.6  # in length; longer ones waste networks on uneven weights

_EARLIEST, _LATEST = 1e-9, 0.99  # as shares of the path, for the stages of one that has next to no length


@dataclass(frozen=True)
class Schedule:
    """S stages of equal length, each as [B, S]. The last leaves about `LONGEST_STAGE` of the path.

    The prompts finish together, so one with fewer stages waits at the start until its clock reaches 1.
    """

    clocks: np.ndarray
    positions: np.ndarray
    relative_steps: np.ndarray

    @classmethod
    def of(cls, path: Path, found: Survey, stages: np.ndarray) -> Self:
        clocks = stages[:, None] + np.arange(1 - stages.max(), 1)
        whole = found.lengths[:, -1:]
        covered = np.maximum(whole - LONGEST_STAGE, whole / 2)
        positions, relative_steps = found.at_lengths(covered * clocks / stages[:, None])
        positions = np.clip(positions, _EARLIEST * path.end[:, None], _LATEST * path.end[:, None])
        return cls(clocks, positions * (clocks > 0), relative_steps)


def anneal(population: Population, path: Path, schedule: Schedule, resample_below: float) -> None:
    """Take the networks through all the stages. After the last one they have not yet moved."""
    stages = list(zip(schedule.clocks.T, schedule.positions.T, schedule.relative_steps.T, strict=True))
    for clock, position, relative_step in stages[:-1]:
        population.advance(position, clock, resample_below)
        step_size, steps = path.trajectory(position, relative_step)
        population.move(step_size, steps * (clock > 0), clock)
    clock, position, _ = stages[-1]
    population.advance(position, clock, resample_below)


def draw_rounds(
    population: Population, path: Path, schedule: Schedule, time: float, moves: Sequence[int]
) -> tuple[Array, Array]:
    """Return the posterior as log weights [B, R, M] and hidden layers [B, R, M, hidden, dim].

    At the end of the path the steps would be too short to get anywhere. So the networks stay at the last
    stage, where each round is some `moves` that last this `time`. After a round every network is kept, with
    its weight for the rest of the path.
    """
    xp = path.backend.xp
    clock = schedule.clocks[:, -1]
    trajectory = path.trajectory(schedule.positions[:, -1], schedule.relative_steps[:, -1], time)
    network = path.model(path.end)
    log_weights = []
    layers = []
    for count in moves:
        for _ in range(count):
            clock = clock + 1
            population.move(*trajectory, clock)
        log_weights.append(population.log_weights_at(network, clock))
        layers.append(xp.asarray(xp.moveaxis(population.weights[:, :, :, :-1], 4, 2), copy=True))
    return xp.concat(log_weights, axis=2), xp.concat(layers, axis=2)
