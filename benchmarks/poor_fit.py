"""How often `fit` warns, on prompts from the prior and on spoiled ones, and what it costs beside `predict`.

Usage: python benchmarks/poor_fit.py [family ...]
"""

import sys
import time
import warnings

import numpy as np

from posterior_icl import (
    Besov,
    GaussianProcess,
    LatentPrior,
    Linear,
    Mixture,
    MultiIndex,
    PoorFitWarning,
    PosteriorMean,
    SparseLinear,
    TaskPool,
)

LENGTHS = 2, 8, 32, 256
SPOILED_PROMPTS = 20  # of each kind, at n = 32
QUERIES = 100


def wave(z, x):
    return z[:, :1] * np.sin(x.T + z[:, 1:])


# Each prior, and the number of its own prompts at each length.
FAMILIES = {
    "linear": (Linear(10), 2000),
    "sparse": (SparseLinear(10, 2), 1000),
    "pool": (TaskPool(64, noise=0.1), 1000),
    "process": (GaussianProcess("matern"), 1000),
    "mixture": (Mixture([Linear(3), Linear(3, noise=2, scale=30)], [0.99, 0.01]), 1000),
    "besov": (Besov(2), 250),
    "index": (MultiIndex(2, dim=3), 50),
    "student": (LatentPrior(wave, 2, noise_family="student-t", noise_df=2), 25),
}
SLOW_WHEN_SPOILED = {"index", "student"}  # their samplers take minutes on responses that they cannot fit


def warns(oracle, x, y):
    with warnings.catch_warnings(record=True, action="always") as caught:
        oracle.fit(x, y)
    return any(each.category is PoorFitWarning for each in caught)


def own_prompts(oracle, count, n):
    """Return the number of false alarms, and the time of `fit` over that of `predict`."""
    tasks = oracle.prior.sample(count, n, QUERIES, seed=n)
    warns(oracle, tasks.x[0], tasks.y[0])  # compiles
    alarms = fitting = predicting = 0
    for x, y, x_query in zip(tasks.x, tasks.y, tasks.x_query, strict=True):
        start = time.process_time()
        alarms += warns(oracle, x, y)
        fitted = time.process_time()
        oracle.predict(x_query)
        fitting += fitted - start
        predicting += time.process_time() - fitted
    return alarms, fitting / predicting


def spoiled_prompts(oracle):
    """Return the number of alarms for each way of spoiling the responses."""
    tasks = oracle.prior.sample(SPOILED_PROMPTS, 32, seed=1)
    noise = np.random.default_rng(0).standard_normal(tasks.y.shape)
    spoiled = {"30y": 30 * tasks.y, "y/30": tasks.y / 30, "y+10": tasks.y + 10, "noise 1": tasks.y + noise}
    return {
        name: sum(warns(oracle, *prompt) for prompt in zip(tasks.x, y, strict=True))
        for name, y in spoiled.items()
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or FAMILIES:
        prior, count = FAMILIES[name]
        oracle = PosteriorMean(prior)
        alarms, costs = zip(*(own_prompts(oracle, count, n) for n in LENGTHS), strict=True)
        print(f"{name}: false alarms {alarms} of {count} each; fit/predict {np.round(costs, 1)}", flush=True)
        if name not in SLOW_WHEN_SPOILED:
            print(f"    alarms of {SPOILED_PROMPTS}: {spoiled_prompts(oracle)}", flush=True)
