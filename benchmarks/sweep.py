"""Time and peak memory of every prior and method, through every interface, on both backends.

Each case changes one thing in a base case of 64 prompts with n = 32 and 8 queries, and runs in a process
of its own. The floor is the time that the machine's matrix products would need for the job's arithmetic:
one Gaussian least-squares fit for "auto", with no sampling, and one product for each tap of Lemma 9.
"""

import itertools
import math
import multiprocessing
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np
from timing import best_time

import posterior_icl as icl
from posterior_icl.priors import WaveletPrior
from posterior_icl.priors.wavelet.truncation import Truncator

DRAWS = 10_000


def tanh_unit(z, x):
    return z[:, :1] * np.tanh(z[:, 2:] @ x.T + z[:, 1:2])


PRIORS = {
    "besov": lambda alpha=2, **more: icl.Besov(alpha, **more),
    "single-index": lambda alpha=2, **more: icl.MultiIndex(alpha, **more),
    "two-index": lambda alpha=3, dim=3, **more: icl.MultiIndex(alpha, dim, 2, **more),
    "barron": icl.Barron,
    "linear": icl.Linear,
    "sparse": lambda dim=20, **more: icl.SparseLinear(dim, min(dim, 3), **more),
    "pool": lambda **more: icl.TaskPool(2**16, **more),
    "gp": icl.GaussianProcess,
    "latent": lambda dim=1, **more: icl.LatentPrior(tanh_unit, dim + 2, dim, **more),
}


@dataclass(frozen=True)
class Case:
    prior: str
    method: str
    backend: str
    interface: str = "call"
    prompts: int = 64
    n: int = 32
    queries: int = 8
    settings: tuple = ()

    def __str__(self):
        settings = "".join(f" {name}={value:g}" for name, value in self.settings)
        sizes = f"B={self.prompts} n={self.n} q={self.queries}"
        return f"{self.prior} {self.method} {self.backend} {self.interface} {sizes}{settings}"


def variations(base):
    if (base.prior, base.method) == ("gp", "prior"):  # refused at any size
        yield base
        return
    few = replace(base, prompts=4)
    yield from (replace(base, prompts=it) for it in (1, 64, 10_000))
    yield from (replace(base, n=4), replace(few, n=1000), replace(base, prompts=1, n=10**6))
    yield from (replace(base, queries=1), replace(few, queries=4096))
    settings = [
        ("noise", 1),
        ("noise", 1e-4),
        *(("dim", it) for it in (1, 2, 3)[base.prior == "two-index" :]),
    ]
    if isinstance(PRIORS[base.prior](), WaveletPrior):
        settings += [("alpha", 0.75), ("alpha", 6)]
    yield from (replace(few, settings=(each,)) for each in settings)
    yield from (replace(base, interface="fit", prompts=1, queries=it) for it in (1, 4096))
    yield replace(base, interface="evaluate", prompts=10_000)
    if (base.method, base.backend) == ("auto", "numba"):  # the command line has no flag for the others
        yield replace(base, interface="export", prompts=10_000)


def operations(case, prior):
    """Multiplications and additions for one prompt."""
    is_series, n, queries = isinstance(prior, WaveletPrior), case.n, case.queries
    taps = 11**prior.index_dim if is_series else prior.function_size
    if case.method == "prior":
        return 2 * DRAWS * (n + queries) * taps
    if case.prior == "pool":
        return len(prior.pool) * prior.dim * min(n, prior.dim)
    if case.prior == "sparse":
        return n * prior.dim**2 + math.comb(prior.dim, prior.nonzeros) * prior.nonzeros**3
    terms = n if case.prior == "gp" else taps
    if is_series:
        terms = len(Truncator(prior.series, prior.noise, 0.1).choose(n).drawn)
    return n * (prior.dim if case.prior == "gp" else min(terms, taps) ** 2) + terms**2 * (terms / 3 + queries)


def job(case, prior, count, device):
    draws = DRAWS if case.method == "prior" else None
    oracle = icl.PosteriorMean(prior, case.method, draws=draws, backend=case.backend, device=device)
    oracle.check(case.n)
    if case.interface == "evaluate":
        return lambda: icl.evaluate({"oracle": oracle}, prior, case.n, count, case.queries)
    tasks = prior.sample(count, case.n, case.queries)
    if case.interface == "fit":
        oracle.fit(tasks.x[0], tasks.y[0])
        return lambda: oracle.predict(tasks.x_query[0], return_std=True)
    return lambda: oracle(tasks.x, tasks.y, tasks.x_query)


def export(case, count):
    with tempfile.TemporaryDirectory() as folder:
        flags = (
            f"--prior sweep:{case.prior.replace('-', '_')} --tasks {count} --queries {case.queries}".split()
        )
        command = [sys.executable, "-m", "posterior_icl", "export", *flags, "--out", f"{folder}/tasks.npz"]
        subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.DEVNULL)


def __getattr__(name):
    """Each base prior by its name, for `--prior`."""
    if name.replace("_", "-") not in PRIORS:
        raise AttributeError(name)
    return PRIORS[name.replace("_", "-")]()


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure(case, seconds, rate, device):
    warnings.simplefilter("ignore")
    prior, count = PRIORS[case.prior](**dict(case.settings)), case.prompts
    device = device if case.backend == "torch" else "cpu"
    try:
        job(replace(case, n=min(case.n, 4), queries=1), prior, min(count, 2), device)()  # loads the kernels
        fitting = min(count, 2)
        while fitting < count and (pilot := seconds_of(job(case, prior, fitting, device))) < seconds / 2:
            fitting = min(count, fitting * min(8, int(seconds / pilot)))
        count = fitting
        run = (lambda: export(case, count)) if case.interface == "export" else job(case, prior, count, device)
        took = seconds_of(run)
        took = min(took, seconds_of(run)) if took < seconds / 4 else took
    except (ValueError, icl.ConvergenceError) as error:
        print(f"{case!s:72}{type(error).__name__}: {str(error)[:90]}", flush=True)
        return
    peak = (
        max(resource.getrusage(it).ru_maxrss for it in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1e3
    )
    each, floor = 1e3 * took / count, 1e3 * operations(case, prior) / rate
    print(f"{case!s:72}{count:7}{each:11.3g}{floor:11.2g}{peak:8.0f}", flush=True)


@click.command(help=__doc__)
@click.option("--only", default="", help="A regular expression that a case's line must match.")
@click.option(
    "--seconds", default=2.0, show_default=True, help="Cut a batch to the prompts that take about this."
)
@click.option("--timeout", default=300.0, show_default=True, help="Stop a case after this many seconds.")
@click.option("--device", default="cpu", show_default=True, help="Of the torch backend.")
def main(only, seconds, timeout, device):
    matrix = np.ones((2000, 2000))
    rate = 2 * 2000**3 / best_time(lambda: matrix @ matrix)[0]
    print(f"{f'{rate / 1e9:.0f} GFLOP/s in float64':72}{'timed':>7}{'ms each':>11}{'floor ms':>11}{'MB':>8}")
    bases = itertools.starmap(Case, itertools.product(PRIORS, ("auto", "prior"), ("numba", "torch")))
    for case in (it for base in bases for it in variations(base) if re.search(only, str(it))):
        if case.backend == "torch":
            import torch  # noqa: F401  (once, and not in every process)
        process = multiprocessing.get_context("fork").Process(
            target=measure, args=(case, seconds, rate, device)
        )
        sys.stdout.flush()
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            print(f"{case!s:72}over {timeout:g} s")


if __name__ == "__main__":
    main()
