"""A small, quick run along the path, which measures its length and the step sizes that suit it.

The runs that count are tuned on this one alone, so they stay independent and their evidence unbiased.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from ...inference.failures import Failure
from .path import Path
from .population import Population

_RUNS, _SIZE = 2, 16
_STRIDE = 1.3  # the length of a stage
_LONGEST_STRIDE = 1.5  # in position, over which the pace changes little
_MOST_STAGES = 300
_FIRST_STEP = 0.4  # over the highest frequency
_LARGEST_STEP = 0.8
_ACCEPTANCE = 0.8
_PHASE = 2.0  # of the typical frequency, in a trajectory: enough to forget the residuals
_LONGEST_TIME = math.pi / 2  # after which the prior alone would have forgotten everything
_MOST_STEPS = 100


@dataclass(frozen=True)
class Survey:
    """What the pilot found at its K stages, each as [B, K]. A prompt that finished early repeats its last.

    The *length* of a stretch of the path adds up the standard deviations of its log weights. Runs of M
    networks in all, which cross it in S stages, have a variance in log evidence of about length² / (M S).
    """

    positions: np.ndarray
    lengths: np.ndarray  # from the start
    steps: np.ndarray  # times the highest frequency

    def at_lengths(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the `steps` at these lengths [B, S]."""
        positions, steps = (
            np.array([np.interp(*row) for row in zip(lengths, self.lengths, values, strict=True)])
            for values in (self.positions, self.steps)
        )
        return positions, steps


def trajectory(
    path: Path, position: np.ndarray, step: np.ndarray, least_time: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step size and the number of steps of a move, from the `step` of a `Survey`."""
    highest, typical = path.frequencies(position)
    step_size = np.minimum(step / highest, _LARGEST_STEP)
    time = np.clip(_PHASE / typical, least_time, _LONGEST_TIME)
    return step_size, np.clip(np.rint(time / step_size), 1, _MOST_STEPS).astype(int)


def survey(prior: Any, path: Path, keys: np.ndarray) -> Survey:
    """Run the pilot, and steer each stage by the last one's weights and acceptance rate."""
    backend = path.backend
    population = Population(prior, path, keys, _RUNS, _SIZE)
    position = length = np.zeros(len(keys))
    step = np.full(len(keys), _FIRST_STEP)
    pace = np.full(len(keys), path.n / math.sqrt(2 * prior.hidden))  # length over position, in a wide network
    stages = [(position, length, step)]
    for stage in range(_MOST_STAGES):
        stride = _STRIDE / np.maximum(pace, _STRIDE / _LONGEST_STRIDE)
        stride = np.minimum(stride, path.end - position)
        position = np.where(stride < path.end - position, position + stride, path.end)
        clock = np.full(len(keys), stage)
        log_factors = backend.get(population.advance(position, clock, math.inf))
        if not np.isfinite(log_factors).all():
            raise Failure.SINGULAR.error()
        spread = np.where(stride > 0, log_factors.std(axis=(1, 2)), 0.0)
        length = length + spread
        pace = np.maximum(spread / np.where(stride > 0, stride, 1.0), pace / 2)

        is_moving = position < path.end
        if is_moving.any():
            step_size, steps = trajectory(path, position, step)
            log_ratios = backend.get(population.move(step_size, steps * is_moving, clock))
            is_capped = step_size == _LARGEST_STEP
            factor = np.minimum(_step_factor(log_ratios), np.where(is_capped, 1.0, math.inf))
            step = np.where(is_moving, step * factor, step)
        stages.append((position, length, step))
        if not is_moving.any():
            return Survey(*np.array(stages).transpose(1, 2, 0))
    raise Failure.TEMPERING_STALLED.error(f": the examples pin the network down too tightly, or {REMEDY}")


REMEDY = "they lie far outside the prior; use fewer examples or more noise"


def _step_factor(log_ratios: np.ndarray) -> np.ndarray:
    """Return the factors [B] that take the step sizes most of the way to the acceptance rate that is wanted."""
    rates = np.nan_to_num(np.exp(np.minimum(log_ratios, 0))).mean(axis=(1, 2))
    # The error in energy is about normal, with a standard deviation that goes as the square of the step.
    errors = ndtri(np.clip(rates, 0.001, 0.97) / 2)
    return (ndtri(_ACCEPTANCE / 2) / errors) ** 0.35
