"""Drawing coefficients inside their ranges, one at a time from fine to coarse, with exact weights.

Each is drawn from the proposal's conditional with its own site swapped for the uniform factor, so the
sites of the coefficients still to come steer it. Draws come in mirrored pairs, which cancels most of
the error of a mean.
"""

import math

from ..kernels import Array
from ..kernels.counter import derive
from .proposal import Proposal
from .weights import Weights

_BLOCK = 32  # coefficients between two matrix products, and between two chances to resample
_RESAMPLE_FROM = 64  # particles a run; smaller runs are a first try that rarely needs it


def sweep(proposal: Proposal, rows: Array, keys: Array, runs: int, particles: int) -> tuple[Array, Array]:
    """Offsets from the proposal's mean [b, K, runs, particles], and log weights [b, runs, particles].

    The mean weight of each run, times the likelihood at the proposal's mean, estimates the evidence.
    """
    kernels, regression, xp = proposal.kernels, proposal.regression, proposal.kernels.xp
    factor, mean = proposal.factor[rows], proposal.mean[rows]
    conditional = xp.linalg.diagonal(factor) ** 2 - proposal.site_precision[rows]
    coordinates = xp.stack(
        [conditional, proposal.slope[rows], regression.low - mean, regression.high - mean], axis=1
    )
    (problems, terms), count = mean.shape, runs * particles
    draws = xp.zeros((problems, terms, count), dtype=mean.dtype, device=mean.device)
    log_weights = draws[:, 0] - xp.log(proposal.width).sum()
    by_run = (
        xp.reshape(draws, (problems, terms, runs, particles)),
        xp.reshape(log_weights, (problems, runs, particles)),
    )
    for stop in range(terms, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        if stop < terms:
            if particles >= _RESAMPLE_FROM:
                _resample(by_run[0][:, stop:], by_run[1], kernels.uniforms(derive(keys, -stop), runs), xp)
            draws[:, start:stop] = factor[:, start:stop, stop:] @ draws[:, stop:]
        block_keys = derive(keys[:, None], xp.arange(start, stop, device=keys.device))
        half = xp.reshape(
            kernels.uniforms(block_keys, count // 2), (problems, stop - start, runs, particles // 2)
        )
        uniforms = xp.reshape(xp.concat([half, 1 - half], axis=-1), (problems, stop - start, count))
        kernels.draw_block(factor, coordinates, start, uniforms, draws, log_weights)
    return by_run


def _resample(draws: Array, log_weights: Array, uniforms: Array, xp: Array) -> None:
    """Resample, in place, the runs that have lost half their effective size; each keeps its total weight."""
    weights, particles = Weights.from_log(log_weights), log_weights.shape[-1]
    problem, run = xp.nonzero(weights.ess < particles / 2)
    if len(problem):
        chosen = Weights(weights.normalised[problem, run], None).resample(uniforms[problem, run], particles)
        draws[problem, :, run] = xp.take_along_axis(draws[problem, :, run], chosen[:, None], axis=2)
        log_weights[problem, run] = weights.log_total[problem, run][:, None] - math.log(particles)
