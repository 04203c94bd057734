"""Statistics over independent runs of the samplers. They are small, so every backend takes them here."""

import math

import numpy as np

from ..compiling import kernel


@kernel
def weigh_runs(log_mass: np.ndarray, ess: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """From log masses [B, C, R] and sample sizes [B, C], fill the normalised `weights`, and `out` [3, B].

    That is the log evidence, the effective sample size, and the relative standard error of the evidence.
    """
    prompts, components, runs = log_mass.shape
    for prompt in range(prompts):
        top, total, inverse_ess, squares = -np.inf, 0.0, 0.0, 0.0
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
        out[0, prompt], out[1, prompt] = top + np.log(total), 1 / inverse_ess
        out[2, prompt] = math.sqrt(squares * runs / max(runs - 1, 1))


@kernel
def pool_runs(
    weights: np.ndarray, means: np.ndarray, within: np.ndarray, left_out: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` [3, B, P], zero on entry, with the mean, the standard deviation and the mean's error.

    The runs have `weights` [B, C, R] and `means` [B, C, R, P]; `within` [B, C, P] is the variance inside
    them, and `left_out` [R + 1, P] is scratch. The error is the jackknife's, which grows as it should
    when one run has most of the weight.
    """
    prompts, components, runs, points = means.shape
    for prompt in range(prompts):
        mean, spread, error = out[0, prompt], out[1, prompt], out[2, prompt]
        for component in range(components):
            for run in range(runs):
                weight = weights[prompt, component, run]
                for point in range(points):
                    mean[point] += weight * means[prompt, component, run, point]
        left_out.fill(0.0)
        for run in range(runs):
            others = 1.0
            for component in range(components):
                weight = weights[prompt, component, run]
                others -= weight
                for point in range(points):
                    offset = means[prompt, component, run, point] - mean[point]
                    spread[point] += weight * (offset * offset + max(within[prompt, component, point], 0.0))
                    left_out[run, point] += weight * offset
            for point in range(points):
                left_out[run, point] *= 1 / max(others, 1e-12)
                left_out[runs, point] += left_out[run, point] * (1 / runs)
        for run in range(runs):
            for point in range(points):
                error[point] += (left_out[run, point] - left_out[runs, point]) ** 2
        for point in range(points):
            spread[point], error[point] = math.sqrt(spread[point]), math.sqrt(error[point] * (1 - 1 / runs))


@kernel
def unseen_weight(log_shares: np.ndarray, samplers: np.ndarray, most: float, out: np.ndarray) -> None:
    """Runs that disagree by whole log units have not yet met the draws that carry their weight.

    Add to `out` [B] a guess at the share that they have missed, from the log shares [B, C, R] of the
    evidence and the sampler [C] of each component. A run is credited with at most `most` log units more.
    """
    prompts, components, runs = log_shares.shape
    for prompt in range(prompts):
        for sampler in range(components):
            top, total, squares = -np.inf, 0.0, 0.0
            for run in range(runs):
                value = -1e6
                for component in range(components):
                    if samplers[component] == sampler:
                        value = np.logaddexp(value, log_shares[prompt, component, run])
                top, total, squares = max(top, value), total + value, squares + value * value
            variance = squares / runs - (total / runs) ** 2
            if variance > 1:
                out[prompt] += math.exp(min(top + math.log(runs) + min(variance, most), 0.0))
