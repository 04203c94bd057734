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
    (problems, terms), count = mean.shape, runs * particles
    conditional = factor.diagonal(0, 1, 2) ** 2 - proposal.site_precision[rows]
    low, high = regression.ranges[0] - mean, regression.ranges[1] - mean
    coordinates = xp.concat([conditional, proposal.slope[rows], low, high], axis=1).reshape(
        problems, 4, terms
    )
    draws = xp.empty((problems, terms, count), dtype=mean.dtype, device=mean.device)
    draws[:, -_BLOCK:] = 0
    log_weights = draws[:, -1] - xp.log(proposal.width).sum()
    by_run = draws.reshape(problems, terms, runs, particles), log_weights.reshape(problems, runs, particles)
    for stop in range(terms, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        if stop < terms:
            if particles >= _RESAMPLE_FROM:
                _resample(by_run[0][:, stop:], by_run[1], kernels.uniforms(derive(keys, -stop), runs), xp)
            draws[:, start:stop] = factor[:, start:stop, stop:] @ draws[:, stop:]
        kernels.draw_block(factor, coordinates, start, stop, keys, particles, draws, log_weights)
    return by_run


def _resample(draws: Array, log_weights: Array, uniforms: Array, xp: Array) -> None:
    """Resample, in place, the runs that have lost half their effective size; each keeps its total weight."""
    weights, particles = Weights.from_log(log_weights), log_weights.shape[-1]
    problem, run = xp.nonzero(weights.ess < particles / 2)
    if len(problem):
        chosen = Weights(weights.normalised[problem, run], None).resample(uniforms[problem, run], particles)
        draws[problem, :, run] = xp.take_along_axis(draws[problem, :, run], chosen[:, None], axis=2)
        log_weights[problem, run] = weights.log_total[problem, run][:, None] - math.log(particles)
