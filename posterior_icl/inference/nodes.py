"""Pooling the posteriors that are known given some latents, at the nodes of a quadrature rule or a sample."""

import numpy as np

from .smc import TINY


def pool_nodes(
    groups: np.ndarray,
    log_weights: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    runs: int,
    prompts: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log of the total weight [B, R], the mean [B, R, P] and the variance within a run [B, P].

    Args:
        groups: For each of N nodes, its prompt times R plus its run. They are in increasing order.
        log_weights: [N].
        means: The posterior mean at each node, [N, P].
        variances: The posterior variance at each node, [N, P].
        runs: R.
        prompts: B.
    """
    from scipy.sparse import csr_array  # a twentieth of a second, which other priors need not pay

    log_totals = log_sums(groups, log_weights, prompts * runs)
    edges = groups.searchsorted(np.arange(prompts * runs + 1))
    weights = np.exp(log_weights - _finite(log_totals)[groups])
    average = csr_array((weights, np.arange(len(groups)), edges), shape=(prompts * runs, len(groups)))
    mean = average @ means
    variance = average @ (variances + (means - mean[groups]) ** 2)

    log_totals = log_totals.reshape(prompts, runs)
    shares = np.exp(log_totals - _finite(log_totals.max(axis=1, keepdims=True)))
    shares /= shares.sum(axis=1, keepdims=True) + TINY
    shape = prompts, runs, means.shape[1]
    return log_totals, mean.reshape(shape), np.einsum("br,brp->bp", shares, variance.reshape(shape))


def log_sums(groups: np.ndarray, log_values: np.ndarray, count: int) -> np.ndarray:
    """Return the log of the sum in each of `count` groups, which may be empty."""
    tops = np.full(count, -np.inf)
    np.maximum.at(tops, groups, log_values)
    sums = np.bincount(groups, np.exp(log_values - _finite(tops)[groups]), count)
    return tops + np.log(np.maximum(sums, 1))


def _finite(log_values: np.ndarray) -> np.ndarray:
    return np.where(log_values == -np.inf, 0, log_values)
