"""Lemma 9 beside a float32 NumPy matrix product, on the same functions and the same threads.

python benchmarks/prior_method.py
"""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits
from timing import best_time, report

from posterior_icl import Besov, CollapseWarning, PosteriorMean
from posterior_icl.kernels.numba_backend import translate_values
from posterior_icl.threads import thread_count

DRAWS, PROMPTS, EXAMPLES, QUERIES, TARGET = 100_000, 256, 32, 8, 20
TERMS, DEPTH = 200, 8


def numpy_lemma_9(coefficients, features, y, query_features, noise):
    """Features [B, n, K] times coefficients [K, M], in blocks that stay in the cache, then a softmax."""
    log_weights = np.empty((len(y), coefficients.shape[1]), dtype=np.float32)
    flat, targets = features.reshape(-1, features.shape[2]), y.reshape(-1, 1)
    for start in range(0, coefficients.shape[1], 500):
        residuals = flat @ coefficients[:, start : start + 500]
        residuals -= targets
        residuals = residuals.reshape(*y.shape, -1)
        log_weights[:, start : start + 500] = np.einsum("bnm,bnm->bm", residuals, residuals)
    log_weights -= log_weights.min(axis=1, keepdims=True)
    log_weights *= np.float32(-0.5 / noise**2)
    # The floor keeps denormal numbers out of the last product, which they would slow many times over.
    weights = np.exp(np.maximum(log_weights, -60, out=log_weights), out=log_weights)
    return np.einsum(
        "bqk,bk->bq", query_features, weights @ coefficients.T / weights.sum(axis=1, keepdims=True)
    )


def main():
    warnings.simplefilter("ignore", CollapseWarning)
    prior = Besov(2)
    tasks = prior.sample(PROMPTS, EXAMPLES, QUERIES)
    prompts = tasks.x, tasks.y, tasks.x_query

    # The oracle weighs all 256 terms of each function; the peer gets only the first 200 of them.
    functions = prior.draw_functions(np.random.default_rng(0), DRAWS, [prior.at_depth(DEPTH)])
    basis = prior.series.basis
    terms = basis.synthesise(np.eye(basis.count(DEPTH)), DEPTH)
    coefficients = (np.linalg.pinv(terms) @ functions.groups[0].coefficients.T)[:TERMS].astype(np.float32)

    def peer():
        features, query_features = (
            (translate_values(x[..., 0], basis.axis.table, DEPTH) @ terms[:, :TERMS]).astype(np.float32)
            for x in (tasks.x, tasks.x_query)
        )
        return numpy_lemma_9(coefficients, features, tasks.y.astype(np.float32), query_features, prior.noise)

    with threadpool_limits(thread_count()):
        peer_time, expected = best_time(peer)
    given_time, answer = best_time(
        lambda: PosteriorMean(prior, "prior", draws=functions)(*prompts), repeats=7
    )
    drawn_time, _ = best_time(lambda: PosteriorMean(prior, "prior", draws=DRAWS)(*prompts), repeats=7)

    pairs = DRAWS * PROMPTS * EXAMPLES
    print(f"{thread_count()} threads; largest difference from the peer {np.abs(answer - expected).max():.1e}")
    print(f"NumPy, float32, functions given: {peer_time:.3f} s, {pairs / peer_time:.2e} pairs/s")
    report(
        (
            f"{label}: {seconds:.3f} s, {pairs / seconds:.2e} pairs/s, times the peer",
            peer_time / seconds,
            TARGET,
        )
        for label, seconds in [("the same functions", given_time), ("drawing its own", drawn_time)]
    )


if __name__ == "__main__":
    main()
