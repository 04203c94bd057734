"""A small, quick run along the path, which measures its length and the step sizes that suit it.

The runs that count are tuned on this one alone, so they stay independent and their evidence unbiased.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from ...errors import ConvergenceError
from ...inference.failures import Failure
from .path import LARGEST_STEP_SIZE, Path
from .population import Population

_RUNS, _SIZE = 2, 16
_STAGE_LENGTH = 1.3
_LONGEST_STRIDE = 1.5  # in position, over which the pace changes little
_SETTLED = 0.9  # past this gain, a stage shorter than `_NO_LENGTH` shows that little of the path is left
_NO_LENGTH = 0.05
_MOST_STAGES = 250
_FIRST_STEP = 0.35
_ACCEPTANCE = 0.85
_LOWEST_RATE, _HIGHEST_RATE = 0.001, 0.95  # of acceptance, that so few networks can measure
_DAMPING = 0.7  # the share of its correction that a step size gets


@dataclass(frozen=True)
class Survey:
    """What the pilot found at its K stages, each as [B, K]. A prompt that finished early repeats its last.

    The *length* of a stretch of the path adds up the standard deviations of its log weights. M networks in
    all, which cross it in S stages and mix well, give the log evidence a variance of length² / (M S).
    """

    positions: np.ndarray
    lengths: np.ndarray  # from the start
    relative_steps: np.ndarray  # as `Path.trajectory` takes them

    def at_lengths(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the relative steps at these lengths [B, S]."""
        positions, relative_steps = (
            np.array([np.interp(*row) for row in zip(lengths, self.lengths, values, strict=True)])
            for values in (self.positions, self.relative_steps)
        )
        return positions, relative_steps


def survey(prior: Any, path: Path, keys: np.ndarray) -> Survey:
    """Run the pilot, and steer each stage by the last one's weights and acceptance rate."""
    backend = path.backend
    population = Population(prior, path, keys, _RUNS, _SIZE)
    position = length = np.zeros(len(keys))
    relative_step = np.full(len(keys), _FIRST_STEP)
    # The pace is length over position. This is its value at the start, if the examples are far apart.
    pace = path.n / math.sqrt(2 * prior.hidden)
    stride = np.full(len(keys), _STAGE_LENGTH / max(pace, _STAGE_LENGTH / _LONGEST_STRIDE))
    stages = [(position, length, relative_step)]
    for stage in range(_MOST_STAGES):
        clock = np.full(len(keys), stage)
        was_moving = position < path.end
        position = np.minimum(position + stride, path.end)
        log_factors = backend.get(population.advance(position, clock, math.inf))
        if not np.isfinite(log_factors).all():
            raise Failure.SINGULAR.error()
        spread = was_moving * log_factors.std(axis=(1, 2))
        length = length + spread
        growth = _STAGE_LENGTH / np.maximum(spread, _STAGE_LENGTH / 2)
        stride = np.minimum(stride * growth, _LONGEST_STRIDE)
        stride[(spread < _NO_LENGTH) & (population.model.gain > _SETTLED)] = math.inf

        is_moving = position < path.end
        if not is_moving.any():
            stages.append((position, length, relative_step))
            return Survey(*np.array(stages).transpose(1, 2, 0))
        step_size, steps = path.trajectory(position, relative_step)
        factor = _step_factor(backend.get(population.move(step_size, steps * is_moving, clock)))
        is_held = ~is_moving | ((step_size == LARGEST_STEP_SIZE) & (factor > 1))
        relative_step = np.where(is_held, relative_step, relative_step * factor)
        stages.append((position, length, relative_step))
    raise too_far()


def too_far() -> ConvergenceError:
    return Failure.TEMPERING_STALLED.error(
        " within the work that a ReluNetwork may take. That happens with many more examples than hidden "
        "units and little noise, or with data far outside the prior; raise tolerance or noise"
    )


def _step_factor(log_ratios: np.ndarray) -> np.ndarray:
    """Return the factors [B] that take the step sizes towards the acceptance rate that is wanted."""
    rates = np.exp(np.minimum(log_ratios, 0)).mean(axis=(1, 2))
    # The error in energy is about normal, with a standard deviation that goes as the square of the step.
    errors = ndtri(np.clip(rates, _LOWEST_RATE, _HIGHEST_RATE) / 2)
    return (ndtri(_ACCEPTANCE / 2) / errors) ** (_DAMPING / 2)
