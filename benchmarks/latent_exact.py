"""The sampler of a `LatentPrior` against exact answers, on priors with jumps and narrow modes.

python benchmarks/latent_exact.py [--prompts 200] [--seed 0] [--only pool]

A prompt's error is the root mean square over its 32 queries of the mean's distance from the exact one,
over the root mean square of `mc_error`. Where the posterior is certain both are rounding, so 1e-12 is added
to the divisor. The exact answers share no code with the package.
"""

import argparse
import itertools
import time

import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtr, softmax
from timing import report

from posterior_icl import ConvergenceError, LatentPrior, PosteriorMean

QUERIES = 32
ROUNDING = 1e-12
BITS = 10
POOL = np.random.default_rng(0).standard_normal((65_536, 8))
PERIODS = 0.1, 1000
FREQUENCY_STEP = 1e-4, 2e-4  # the most between grid points: in radians a unit, and relative


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def weighed(log_priors, values, y, noise):
    """Return the log of the prior times the likelihood, for functions with these values [S, n]."""
    return log_priors + stats.norm.logpdf(y, values, noise).sum(axis=1)


def change_point(z, x):
    return np.where(ndtr(z) < x.T, 1.0, -1.0)


def exact_change_point(prior, x, y, x_query):
    """Between two neighbouring points, of the examples or the queries, nothing changes."""
    edges = np.sort([0, 1, *x[:, 0], *x_query[:, 0]])
    z = stats.norm.ppf((edges[:-1] + edges[1:]) / 2)[:, None]
    log_masses = weighed(np.log(np.diff(edges)), change_point(z, x), y, prior.noise)
    return softmax(log_masses) @ change_point(z, x_query), logsumexp(log_masses)


def conjunction(z, x):
    """Each bit is required to be on, required to be off, or ignored."""
    violations = 1.0 * (z > 1) @ (x.T < 0) + 1.0 * (z < -1) @ (x.T >= 0)
    return 1.0 * (violations == 0)


def exact_conjunction(prior, x, y, x_query):
    z = np.array(list(itertools.product([-2.0, 0.0, 2.0], repeat=BITS)))
    log_priors = np.log(np.where(z == 0, 1 - 2 * ndtr(-1), ndtr(-1))).sum(axis=1)
    log_masses = weighed(log_priors, conjunction(z, x), y, prior.noise)
    return softmax(log_masses) @ conjunction(z, x_query), logsumexp(log_masses)


def pool_in_gaussian(z, x):
    chosen = POOL[(ndtr(z[:, 1]) * len(POOL)).astype(int) % len(POOL)]
    return np.where(z[:, :1] > 0, chosen, z[:, 2:]) @ x.T


def exact_pool_in_gaussian(prior, x, y, x_query):
    covariance = x @ x.T + prior.noise**2 * np.eye(len(x))
    of_pool = weighed(-np.log(len(POOL)), POOL @ x.T, y, prior.noise)
    log_masses = np.append(of_pool, stats.multivariate_normal(cov=covariance).logpdf(y)) - np.log(2)
    slopes = np.vstack([POOL, x.T @ np.linalg.solve(covariance, y)])
    return x_query @ (softmax(log_masses) @ slopes), logsumexp(log_masses)


def sinusoid(z, x):
    angle = 2 * np.pi / (0.1 * 1e4 ** ndtr(z[:, :1])) * x.T
    return z[:, 1:2] * np.sin(angle) + z[:, 2:] * np.cos(angle)


def exact_sinusoid(prior, x, y, x_query):
    """Given the frequency it is a regression on two features. The frequencies are summed on a grid."""
    highest, lowest = 2 * np.pi / np.array(PERIODS)
    step, relative = FREQUENCY_STEP
    knee = step / relative
    slow = np.geomspace(lowest, knee, int(np.log(knee / lowest) / relative), endpoint=False)
    edges = np.append(slow, np.linspace(knee, highest, int((highest - knee) / step)))
    frequencies = (edges[:-1] + edges[1:]) / 2
    log_priors = np.log(np.diff(np.log(edges)) / np.log(highest / lowest))
    variance = prior.noise**2

    def regress(chosen):
        sin, cos = (each(chosen[:, None] * x.T) for each in (np.sin, np.cos))
        ss, cc = (np.vecdot(each, each) + variance for each in (sin, cos))
        sc = np.vecdot(sin, cos)
        sy, cy = sin @ y, cos @ y
        determinant = ss * cc - sc**2
        a = (cc * sy - sc * cy) / determinant
        b = (ss * cy - sc * sy) / determinant
        return a, b, (a * sy + b * cy) / (2 * variance) - np.log(determinant / variance**2) / 2

    a, b, gains = np.hstack([regress(each) for each in np.array_split(frequencies, 200)])
    log_masses = log_priors + gains + stats.norm.logpdf(y, 0, prior.noise).sum()
    weights = softmax(log_masses)
    kept = weights > 1e-12
    angle = frequencies[kept, None] * x_query.T
    mean = (weights * a)[kept] @ np.sin(angle) + (weights * b)[kept] @ np.cos(angle)
    return mean, logsumexp(log_masses)


# The prior, the numbers of examples that its prompts take in turn, and its exact posterior.
CASES = {
    "change-point": (LatentPrior(change_point, 1, noise=0.3, inputs="cube"), (4, 16, 64), exact_change_point),
    "conjunction": (LatentPrior(conjunction, BITS, dim=BITS), (8, 32, 128), exact_conjunction),
    "pool": (LatentPrior(pool_in_gaussian, 10, dim=8, noise=0.05), (4,), exact_pool_in_gaussian),
    "sinusoid": (LatentPrior(sinusoid, 3, noise=0.5, inputs=stats.uniform(0, 1000)), (25,), exact_sinusoid),
}


def prompts(name, count, seed):
    prior, lengths, _ = CASES[name]
    tasks = prior.sample(count, max(lengths), QUERIES, seed=seed)
    for row, n in zip(range(count), itertools.cycle(lengths)):
        yield tasks.x[row, :n], tasks.y[row, :n], tasks.x_query[row]


def measure(name, count, seed):
    prior, _, exact = CASES[name]
    oracle = PosteriorMean(prior, seed=seed)
    errors, gaps = [], []
    seconds = 0.0
    for prompt in prompts(name, count, seed):
        start = time.process_time()
        try:
            found = oracle.posterior(*prompt)
        except ConvergenceError:
            continue
        finally:
            seconds += time.process_time() - start
        mean, log_evidence = exact(prior, *prompt)
        errors.append(rms(found.mean - mean) / (rms(found.mc_error) + ROUNDING))
        gaps.append(found.log_evidence - log_evidence)
    print(
        f"{name}: {seconds / count:.3g} s a prompt; root mean squares {rms(errors):.3g} mc_error and "
        f"{rms(gaps):.3g} in log evidence"
    )
    yield f"{name}: worst mean, in mc_error", max(errors), 5
    yield f"{name}: worst log evidence", np.abs(gaps).max(), 0.6
    yield f"{name}: share that raise", 1 - len(errors) / count, 0.01


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    options = parser.parse_args()
    report(at_most=(row for name in options.only for row in measure(name, options.prompts, options.seed)))


if __name__ == "__main__":
    main()
