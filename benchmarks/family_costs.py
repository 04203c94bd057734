"""Milliseconds a prompt for every family: at a usual length in a large batch, then short, long and alone."""

import numpy as np
from scipy import stats
from timing import best_time

from posterior_icl import (
    Barron,
    Besov,
    DecisionTree,
    FeaturePrior,
    GaussianProcess,
    LatentPrior,
    Linear,
    MultiIndex,
    PosteriorMean,
    ReluNetwork,
    SparseLinear,
    TaskPool,
)

LENGTHSCALE, SCALE, NOISE = stats.uniform(0.1, 0.5), stats.uniform(0.1, 0.9), stats.loguniform(0.03, 1)
SECONDS, SHORT, QUERIES, SEED = 1.0, 5, 8, 14


def harmonics(z, x):
    angles = np.exp(z.sum(axis=1) / 3)[:, None, None] * x * np.arange(1, 6)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=2) / 5**0.5


CASES = {  # a prior, its usual length and a long one
    "Besov(2)": (Besov(2), 32, 10**5),
    "MultiIndex(2)": (MultiIndex(2), 32, 10**4),
    "Barron()": (Barron(), 32, 10**5),
    "Linear()": (Linear(), 40, 10**5),
    "SparseLinear()": (SparseLinear(), 40, 10**5),
    "TaskPool(2**16)": (TaskPool(2**16), 16, 10**5),
    "GaussianProcess()": (GaussianProcess(), 30, 2000),
    "DecisionTree()": (DecisionTree(), 100, 10**5),
    "ReluNetwork()": (ReluNetwork(), 100, 200),
    "FeaturePrior, 10 harmonics": (FeaturePrior(harmonics), 30, 10**5),
    "  with a latent": (FeaturePrior(harmonics, 1), 30, 1000),
    "LatentPrior, one tanh unit": (LatentPrior(lambda z, x: z[:, :1] * np.tanh(z[:, 1:] * x.T), 2), 30, 1000),
    "Linear, random noise": (Linear(noise=NOISE), 40, 10**5),
    "Process, random lengthscale and scale": (GaussianProcess("rbf", LENGTHSCALE, 1, 0.02, SCALE), 30, 2000),
    "  Matérn, and random noise": (GaussianProcess("matern", LENGTHSCALE, 1, NOISE, SCALE), 30, 500),
    "  five lengthscales": (GaussianProcess("matern", [stats.gamma(3, scale=1 / 3)] * 5, 5), 30, 200),
    "  random period": (GaussianProcess("periodic", 1.0, period=LENGTHSCALE), 30, 200),
    "Besov(2), random noise": (Besov(2, noise=NOISE), 32, 10**5),
    "Linear, logistic": (Linear(likelihood="logistic"), 40, 10**5),
    "Linear(5), Poisson": (Linear(5, likelihood="poisson"), 40, 10**5),
    "Process, probit": (GaussianProcess(likelihood="probit"), 40, 2000),
    "Linear, no noise": (Linear(noise=0), 40, 10**5),
    "SparseLinear, no noise": (SparseLinear(noise=0), 40, 10**5),
    "DecisionTree, no noise": (DecisionTree(noise=0), 100, 10**5),
}


def milliseconds(prior, count, n):
    tasks = prior.sample(count, n, QUERIES, SEED)
    oracle = PosteriorMean(prior)
    return 1e3 * best_time(lambda: oracle(tasks.x, tasks.y, tasks.x_query), repeats=1)[0] / count


def in_a_batch(prior, n):
    """Time as many prompts as take about a second."""
    count = 4
    while (cost := milliseconds(prior, count, n)) * count < 200 * SECONDS and count < 4096:
        count *= 8
    return cost


if __name__ == "__main__":
    for name, (prior, usual, long) in CASES.items():
        costs = (
            in_a_batch(prior, usual),
            in_a_batch(prior, SHORT),
            milliseconds(prior, 2, long),
            milliseconds(prior, 1, usual),
        )
        labels = f"n={usual}", f"n={SHORT}", f"n={long}", "alone"
        print(
            f"{name:38}",
            *(f"{label}: {cost:<8.2g}" for label, cost in zip(labels, costs, strict=True)),
            flush=True,
        )
