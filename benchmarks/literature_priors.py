"""The Gaussian process and task pool oracles beside scikit-learn and NumPy, on the same threads.

python benchmarks/literature_priors.py
"""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from threadpoolctl import threadpool_limits
from timing import best_time, peak_megabytes, report

from posterior_icl import GaussianProcess, PosteriorMean, TaskPool
from posterior_icl.threads import thread_count

QUERIES = 16


def scikit_learn(prior, x, y, x_query):
    kernel = Matern(prior.lengthscale, nu=prior.nu) if prior.nu else RBF(prior.lengthscale)
    peer = GaussianProcessRegressor(kernel, alpha=prior.noise**2, optimizer=None)
    return np.array(
        [peer.fit(*each[:2]).predict(each[2], True)[0] for each in zip(x, y, x_query, strict=True)]
    )


def numpy_pool(prior, x, y, x_query):
    """One product of each prompt's sufficient statistics with the tasks' monomials, in cached blocks."""
    rows, columns = np.triu_indices(prior.dim)
    quadratic = (x.mT @ x)[:, rows, columns] * np.where(rows == columns, -0.5, -1)
    statistics = np.hstack([(y[:, None] @ x)[:, 0], quadratic]) / prior.noise**2
    best, sums = np.full((len(x), 1), -np.inf), np.zeros((len(x), prior.dim + 1))
    for block in np.split(prior.pool, len(prior.pool) // 1024):
        tasks = np.ascontiguousarray(block.T)
        weights = statistics @ np.vstack([tasks, tasks[rows] * tasks[columns]])
        earlier, best = best, np.maximum(best, weights.max(axis=1, keepdims=True))
        weights -= best
        np.exp(np.maximum(weights, -60, out=weights), out=weights)  # the floor keeps denormals out
        sums = sums * np.exp(earlier - best) + weights @ np.hstack([block, np.ones((len(block), 1))])
    return (x_query @ (sums[:, :-1] / sums[:, -1:])[..., None])[..., 0]


def compare(prior, peer, count, n, target):
    tasks = prior.sample(count, n, QUERIES)
    prompts, oracle, peer_times = (tasks.x, tasks.y, tasks.x_query), PosteriorMean(prior), []
    for threads in {1, thread_count()}:  # small matrices are faster on one
        with threadpool_limits(threads):
            seconds, expected = best_time(lambda: peer(prior, *prompts), repeats=2)
            peer_times.append(seconds)
    seconds, posterior = best_time(lambda: oracle.posterior(*prompts), repeats=5)
    np.testing.assert_allclose(posterior.mean, expected, atol=1e-7)
    name = getattr(prior, "kernel", "pool")
    times = f"{seconds / count * 1e3:.3g} ms a prompt against {min(peer_times) / count * 1e3:.3g}"
    memory = f"peak {peak_megabytes(lambda: oracle(*prompts)):.0f} MB"
    return f"{name}, d = {prior.dim}, n = {n}: {times}, {memory}; ratio", min(peer_times) / seconds, target


def main():
    processes = GaussianProcess(), GaussianProcess("matern", 0.5, dim=5)
    jobs = [(prior, scikit_learn, 1000, n, 10) for prior in processes for n in (32, 128)]
    jobs += [(TaskPool(2**20), numpy_pool, 256, n, 2) for n in (2, 8, 16, 64)]
    report(compare(*job) for job in jobs)


if __name__ == "__main__":
    main()
