"""Sequential Monte Carlo from N(0, I) to the posterior, in runs that never exchange particles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...errors import ConvergenceError
from ..weights import Weights
from .moves import Mover

ESS_TARGET = 0.6
_MAX_RUNGS = 2000
_FIRST_BLOCK, _GROWTH = 32, 3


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
    from scipy import optimize  # a sixth of a second, which other priors need not pay

    # On the log scale, since the misfits of prior draws can span hundreds of orders of magnitude.
    return math.exp(optimize.brentq(surplus, math.log(0.1 / excess.max()), math.log(most), xtol=0.01))


def temper(
    misfit_of: Callable[[np.ndarray, slice], np.ndarray],
    n: int,
    shape: tuple[int, int, int],
    patience: int,
    rng: np.random.Generator,
) -> Population:
    """`shape` is runs, particles and latents. `misfit_of` gives [M] for z [M, latents] on some examples.

    A long prompt enters in ever larger blocks, so that only the last few rungs pay for all of it.
    """
    runs, particles, latents = shape
    z, mover, log_evidence = (
        rng.standard_normal((runs * particles, latents)),
        Mover(patience, rng),
        np.zeros(runs),
    )
    ends = [n]
    while ends[0] >= _GROWTH * max(_FIRST_BLOCK, 8 * latents):
        ends.insert(0, ends[0] // _GROWTH)
    misfits = np.zeros((2, len(z)))  # of the earlier blocks, and of the one that is entering
    for start, stop in pairwise([0, *ends]):

        def both(z: np.ndarray, start: int = start, stop: int = stop) -> np.ndarray:
            return np.stack([misfit_of(z, slice(0, start)), misfit_of(z, slice(start, stop))])

        misfits, remaining = np.stack([misfits.sum(axis=0), misfit_of(z, slice(start, stop))]), 1.0
        power = 0.0
        for _ in range(_MAX_RUNGS):
            by_run = misfits[1].reshape(runs, particles)
            step = next_step(by_run, Weights.from_log(log_evidence).normalised, remaining)
            weights = Weights.from_log(-step * by_run)
            log_evidence += weights.log_total - math.log(particles)
            chosen = (
                weights.resample(rng.random(runs), particles) + particles * np.arange(runs)[:, None]
            ).ravel()
            z, misfits, remaining = z[chosen], misfits[:, chosen], remaining - step
            power = power + step if remaining else 1.0
            mover.mix(
                z, misfits, both, power, np.repeat(Weights.from_log(log_evidence).normalised, particles)
            )
            if not remaining:
                break
        else:
            raise ConvergenceError(
                f"tempering did not reach the posterior in {_MAX_RUNGS:,} steps: the data lie far outside "
                "the prior, or the noise is too small beside it"
            )
    return Population(z.reshape(shape), misfits.sum(axis=0).reshape(runs, particles), log_evidence)
