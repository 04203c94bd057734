"""The adaptive lattice against dense grids over the same settings, on wide hyperpriors and narrow ones."""

import numpy as np
from scipy import stats
from timing import report

from posterior_icl import GaussianProcess, PosteriorMean
from posterior_icl.inference import Batch
from posterior_icl.inference.nodes import pool_nodes
from posterior_icl.priors.gaussian_process.model import ProcessModel

WIDE = stats.loguniform(0.01, 10), stats.loguniform(0.001, 1)
CASES = [  # a prior, and the nodes of its grid on each axis
    (GaussianProcess(lengthscale=stats.uniform(0.1, 0.5), scale=stats.uniform(0.1, 0.9), noise=0.02), 201),
    (GaussianProcess(lengthscale=WIDE[0], noise=WIDE[1]), 601),
    (GaussianProcess("periodic", stats.loguniform(0.1, 3), noise=0.01), 4001),
    (
        GaussianProcess(
            "matern", stats.gamma(3, scale=1 / 6), 1, stats.gamma(1.1, scale=0.05), stats.lognorm(1)
        ),
        71,
    ),
]
LENGTHS, PROMPTS, SEED = (2, 7, 25), 40, 14


def on_grid(prior, tasks, ticks):
    """Yield each prompt's log evidence, mean and standard deviation."""
    axis, step = np.linspace(-7, 7, ticks, retstep=True)
    z = np.stack(np.meshgrid(*[axis] * len(prior.hyperpriors)), axis=-1).reshape(-1, len(prior.hyperpriors))
    log_masses = (stats.norm.logpdf(z) + np.log(step)).sum(axis=1)
    model = ProcessModel(prior, Batch(tasks.x, tasks.y, tasks.x_query, None))
    for row in range(len(tasks.y)):
        log_weights = log_masses + model.log_evidences(np.full(len(z), row), z)
        (kept,) = np.nonzero(log_weights > log_weights.max() - 30)
        moments = model.all_moments(np.full(len(kept), row), z[kept], tasks.x_query)
        log_evidence, mean, variance = pool_nodes(0 * kept, log_weights[kept], *moments, 1, 1)
        yield log_evidence.item(), mean[0, 0], variance[0] ** 0.5


def errors(prior, ticks, n):
    tasks = prior.sample(PROMPTS, n, 8, SEED)
    found = PosteriorMean(prior).posterior(tasks.x, tasks.y, tasks.x_query)
    log_evidence, mean, std = map(np.array, zip(*on_grid(prior, tasks, ticks), strict=True))
    gaps = (found.mean - mean) / std, found.std / std - 1, found.log_evidence - log_evidence
    return [np.abs(each).max() for each in gaps]


if __name__ == "__main__":
    worst = np.max([errors(*case, n) for case in CASES for n in LENGTHS], axis=0)
    labels = "largest error of the mean, over std", "of std, relative", "of the log evidence"
    report(at_most=zip(labels, worst, (0.05, 0.1, 0.05), strict=True))
