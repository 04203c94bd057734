"""From independent replicates to the posterior and its Monte Carlo error.

These statistics are small, so they are taken on the host whatever the backend.
"""

import math

import numpy as np

from ..inference.failures import Failure
from ..inference.solver import NEGLIGIBLE_EVIDENCE
from ..kernels.compiling import kernel

_NO_SHARE = -1e6  # stands for a log share of -inf, whose variance would be NaN


class Replicates:
    """The weights of R independent runs on B prompts, each of which covers all C components."""

    def __init__(self, log_mass: np.ndarray, ess: np.ndarray) -> None:
        """`log_mass` [B, C, R] sums to the evidence; `ess` [B, C] is over all the runs of a component."""
        self._log_mass = log_mass
        self._weights = np.empty(log_mass.shape)
        statistics = np.empty((3, len(log_mass)))
        _weigh_runs(np.ascontiguousarray(log_mass), np.ascontiguousarray(ess), self._weights, statistics)
        self.log_evidence, self.ess, self.evidence_error = statistics  # the last is relative
        if not np.isfinite(self.log_evidence).all():
            is_broken = np.isnan(log_mass).any() or (log_mass == np.inf).any()
            raise (Failure.NOT_FINITE if is_broken else Failure.NO_SUPPORT).error()
        self.component_probs = self._weights.sum(axis=2)

    def moments(self, means: np.ndarray, within: np.ndarray) -> np.ndarray:
        """Return `mean`, `std` and `mc_error` as [3, B, P].

        They come from each run's means [B, C, R, P], and the variance within a component's runs [B, C, P].
        """
        prompts, _, runs, points = means.shape
        out = np.zeros((3, prompts, points))
        scratch = np.empty((runs + 1, points))
        _pool_runs(self._weights, np.ascontiguousarray(means), np.ascontiguousarray(within), scratch, out)
        if not np.isfinite(out).all():
            raise Failure.NOT_FINITE.error()
        return out

    def unseen_weight(self, solvers: np.ndarray) -> np.ndarray:
        """Guess the share [B] of the evidence that the runs missed, given each component's solver."""
        out = np.zeros(len(self._log_mass))
        _unseen_weight(self._log_mass - self.log_evidence[:, None, None], solvers, NEGLIGIBLE_EVIDENCE, out)
        return out


@kernel
def _weigh_runs(log_mass: np.ndarray, ess: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """From log masses [B, C, R] and sample sizes [B, C], fill the normalised `weights`, and `out` [3, B].

    That is the log evidence, the effective sample size, and the relative standard error of the evidence.
    """
    prompts, components, runs = log_mass.shape
    for prompt in range(prompts):
        top = -np.inf
        total = inverse_ess = squares = 0.0
        for component in range(components):
            for run in range(runs):
                top = max(top, log_mass[prompt, component, run])
        for component in range(components):
            for run in range(runs):
                value = log_mass[prompt, component, run]
                weights[prompt, component, run] = 0.0 if value == -np.inf else math.exp(value - top)
                total += weights[prompt, component, run]
        for component in range(components):
            share = 0.0
            for run in range(runs):
                weights[prompt, component, run] /= total
                share += weights[prompt, component, run]
            inverse_ess += share * share / max(ess[prompt, component], share + 1e-300)
        for run in range(runs):
            gap = -1 / runs
            for component in range(components):
                gap += weights[prompt, component, run]
            squares += gap * gap
        out[0, prompt] = top + np.log(total)
        out[1, prompt] = 1 / inverse_ess
        out[2, prompt] = math.sqrt(squares * runs / max(runs - 1, 1))


@kernel
def _pool_runs(
    weights: np.ndarray, means: np.ndarray, within: np.ndarray, left_out: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` [3, B, P], zero on entry, with the mean, the standard deviation and the mean's error.

    The runs have `weights` [B, C, R] and `means` [B, C, R, P]; `within` [B, C, P] is the variance inside
    them, and `left_out` [R + 1, P] is scratch. The error is the jackknife's, which grows as it should
    when one run has most of the weight.
    """
    prompts, components, runs, points = means.shape
    for prompt in range(prompts):
        mean = out[0, prompt]
        spread = out[1, prompt]
        error = out[2, prompt]
        # About the heaviest run, so that runs which agree to the last bit leave an error of exactly 0.
        heaviest = weights[prompt].argmax()
        centre = means[prompt, heaviest // runs, heaviest % runs]
        for component in range(components):
            for run in range(runs):
                weight = weights[prompt, component, run]
                for point in range(points):
                    mean[point] += weight * (means[prompt, component, run, point] - centre[point])
        for point in range(points):
            mean[point] += centre[point]
        left_out.fill(0.0)
        for run in range(runs):
            others = 1.0
            for component in range(components):
                weight = weights[prompt, component, run]
                others -= weight
                for point in range(points):
                    offset = means[prompt, component, run, point] - mean[point]
                    variance = np.maximum(within[prompt, component, point], 0.0)  # NaN stays NaN
                    spread[point] += weight * (offset * offset + variance)
                    left_out[run, point] += weight * offset
            for point in range(points):
                left_out[run, point] *= 1 / max(others, 1e-12)
                left_out[runs, point] += left_out[run, point] * (1 / runs)
        for run in range(runs):
            for point in range(points):
                error[point] += (left_out[run, point] - left_out[runs, point]) ** 2
        for point in range(points):
            spread[point] = math.sqrt(spread[point])
            error[point] = math.sqrt(error[point] * (1 - 1 / runs))


@kernel
def _unseen_weight(log_shares: np.ndarray, solvers: np.ndarray, most: float, out: np.ndarray) -> None:
    """Runs that disagree by whole log units have not yet met the draws that carry their weight.

    Add to `out` [B] a guess at the share that they have missed, from the log shares [B, C, R] of the
    evidence and the solver [C] of each component. A run is credited with at most `most` log units more.
    """
    prompts, components, runs = log_shares.shape
    for prompt in range(prompts):
        for solver in range(components):
            top = -np.inf
            total = squares = 0.0
            for run in range(runs):
                value = _NO_SHARE
                for component in range(components):
                    if solvers[component] == solver:
                        value = np.logaddexp(value, log_shares[prompt, component, run])
                top = max(top, value)
                total += value
                squares += value * value
            variance = squares / runs - (total / runs) ** 2
            if variance > 1:
                out[prompt] += math.exp(min(top + math.log(runs) + min(variance, most), 0.0))
