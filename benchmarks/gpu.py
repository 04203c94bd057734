"""The checks for a GPU: agreement with the CPU, and speed with and without fused kernels.

python benchmarks/gpu.py [DEVICE [SHARE OF THE FULL SIZE]]
"""

import sys
import warnings

import numpy as np
from scaling import DEFAULT, PAPER
from timing import best_time, report

from posterior_icl import Besov, CollapseWarning, GaussianProcess, PosteriorMean, SparseLinear, TaskPool

BACKENDS = "torch", "fused"


def timed(prior, count, n, **keywords):
    """The results come back to the host, so the time includes all the device's work."""
    tasks, oracle = prior.sample(max(round(count), 2), n, 8), PosteriorMean(prior, **keywords)
    seconds, posterior = best_time(lambda: oracle.posterior(tasks.x, tasks.y, tasks.x_query), repeats=1)
    return len(tasks.y) / seconds, posterior


def agreement(device, share):
    priors = {"Besov": DEFAULT, "Besov, d = 2": Besov(2, dim=2), "single index": PAPER}
    priors |= {"sparse": SparseLinear(), "task pool": TaskPool(2**16), "Gaussian process": GaussianProcess()}
    for name, prior in priors.items():
        count = max(256 * share, 16)
        host = timed(prior, count, 30, seed=1)[1]
        for backend in BACKENDS:
            found = timed(prior, count, 30, backend=backend, device=device)[1]
            errors = (found.mean - host.mean) / (np.hypot(found.mc_error, host.mc_error) + 1e-8)
            yield (
                f"{name}, {backend}: difference from the CPU over mc_error",
                np.sqrt(np.mean(errors**2)),
                1.5,
            )


def speed(device, share):
    draws = round(10**6 * share)
    lemma = {"method": "prior", "draws": Besov(2).functions(draws, n=32)}
    for label, arguments, keywords, unit, target in (
        ("the paper's setting, prompts/s", (PAPER, 20_000 * share, 30), {}, 1, 5000),
        ("Lemma 9, pairs/s", (Besov(2), 4096 * share, 32), lemma, 32 * draws, 5e11),
    ):
        rates = {it: unit * timed(*arguments, backend=it, device=device, **keywords)[0] for it in BACKENDS}
        yield (
            f"{label} ({', '.join(f'{it} {rate:.3g}' for it, rate in rates.items())})",
            max(rates.values()),
            target,
        )


def main(device="cuda", share=1):
    warnings.simplefilter("ignore", CollapseWarning)
    report(speed(device, float(share)), agreement(device, float(share)))


if __name__ == "__main__":
    main(*sys.argv[1:])
