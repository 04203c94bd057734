"""Sequential Monte Carlo from N(0, I) to the posterior, in runs that never exchange particles."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ...errors import ConvergenceError
from ..weights import Weights
from .moves import Mover

ESS_TARGET = 0.6
_MAX_RUNGS = 2000


@dataclass(frozen=True)
class Population:
    z: np.ndarray  # [R, N, latents], equally weighted within a run
    misfit: np.ndarray  # [R, N], minus the log-likelihood up to a constant
    log_evidence: np.ndarray  # [R], up to the same constant


def next_step(misfit: np.ndarray, shares: np.ndarray, most: float) -> float:
    """The rise in the likelihood's power that leaves the runs `ESS_TARGET` of their particles.

    The runs [R, N] count by their `shares`, so that one caught in a poor mode holds no other back.
    """
    excess = misfit - misfit.min(axis=1, keepdims=True)

    def surplus(log_step: float) -> float:
        weights = np.exp(-math.exp(log_step) * excess)
        return shares @ (weights.mean(axis=1) ** 2 / (weights * weights).mean(axis=1)) - ESS_TARGET

    if surplus(math.log(most)) >= 0:
        return most
    # On the log scale, since the misfits of prior draws can span hundreds of orders of magnitude.
    return math.exp(optimize.brentq(surplus, math.log(0.1 / excess.max()), math.log(most), xtol=0.01))


def temper(
    misfit_of: Callable[[np.ndarray], np.ndarray],
    shape: tuple[int, int, int],
    patience: int,
    rng: np.random.Generator,
) -> Population:
    """`shape` is runs, particles and latents. `misfit_of` maps [M, latents] to [M]."""
    runs, particles, latents = shape
    z, mover = rng.standard_normal((runs * particles, latents)), Mover(misfit_of, patience, rng)
    misfit, log_evidence, remaining = misfit_of(z), np.zeros(runs), 1.0
    for _ in range(_MAX_RUNGS):
        by_run = misfit.reshape(runs, particles)
        step = next_step(by_run, Weights.from_log(log_evidence).normalised, remaining)
        weights = Weights.from_log(-step * by_run)
        log_evidence += weights.log_total - math.log(particles)
        chosen = (
            weights.resample(rng.random(runs), particles) + particles * np.arange(runs)[:, None]
        ).ravel()
        z, misfit, remaining = z[chosen], misfit[chosen], remaining - step
        mover.power = 1.0 if not remaining else mover.power + step
        mover.mix(z, misfit, np.repeat(Weights.from_log(log_evidence).normalised, particles))
        if not remaining:
            return Population(z.reshape(shape), misfit.reshape(runs, particles), log_evidence)
    raise ConvergenceError(
        f"tempering did not reach the posterior in {_MAX_RUNGS:,} steps: the data lie far outside the "
        "prior, or the noise is too small beside it"
    )
