"""How time and memory grow, what a second thread gains, and the fixed costs.

python benchmarks/scaling.py
"""

import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from itertools import chain

import torch
from timing import best_time, report

from posterior_icl import Besov, GaussianProcess, Mixture, MultiIndex, PosteriorMean, SparseLinear, TaskPool
from posterior_icl.priors.wavelet.truncation import Truncator
from posterior_icl.transformer import RECIPES
from posterior_icl.transformer.batches import training_batches
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.networks import initial_weights
from posterior_icl.transformer.processes import Processes
from posterior_icl.transformer.trainer import Trainer

DEFAULT = Mixture([Besov(2), Besov(4)])
PAPER = Mixture([MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
JOBS = {  # prior, prompts, n, then the oracle's keywords
    "Besov": (DEFAULT, 5000, 32, {}),
    "Besov, long": (DEFAULT, 128, 2**16, {}),
    "Besov, Lemma 9": (DEFAULT, 2000, 32, {"method": "prior"}),
    "single index": (PAPER, 256, 30, {}),
    "sparse": (SparseLinear(), 5000, 16, {}),
    "task pool": (TaskPool(2**20), 256, 16, {}),
    "Gaussian process": (GaussianProcess(), 5000, 128, {}),
}
FIRST_ANSWER = """
from posterior_icl import Besov, Mixture, PosteriorMean
PosteriorMean(Mixture([Besov(2), Besov(4)]))([i / 32 for i in range(32)], [0.5] * 32, [0.3])
"""


def call(prior, count, n, keywords, queries=8):
    tasks, oracle = prior.sample(count, n, queries), PosteriorMean(prior, **keywords)
    return lambda: oracle(tasks.x, tasks.y, tasks.x_query)


def threads():
    """In turns, so that a shared machine's slow spells fall on both."""
    for name in JOBS:
        times = {1: [], 2: []}
        for count in (1, 2) * 2:
            environment = os.environ | {"NUMBA_NUM_THREADS": str(count)}
            times[count].append(
                float(subprocess.check_output([sys.executable, __file__, name], env=environment))
            )
        yield f"{name}: two threads over one", min(times[1]) / min(times[2]), 1.8


def allocated(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth():
    smooth = Besov(4)
    truncator = Truncator(smooth.series, smooth.noise, 0.1)
    assert truncator.choose(10**5) == truncator.choose(10**6)
    pairs = {
        f"{name}: 10 times the prompts": [call(prior, count // part, n, keywords) for part in (10, 1)]
        for name, (prior, count, n, keywords) in JOBS.items()
    }
    for name, prior in (("Besov", DEFAULT), ("single index", PAPER), ("Gaussian process", GaussianProcess())):
        pairs[f"{name}: 10 times the queries"] = [
            call(prior, 16, 30, {}, queries) for queries in (1000, 10_000)
        ]
    lemma = [{"method": "prior", "draws": draws} for draws in (10**5, 10**6)]
    pairs["Besov, Lemma 9: 10 times the draws"] = [call(DEFAULT, 256, 32, each) for each in lemma]
    pairs["Besov at a fixed cut: 10 times the examples"] = [call(smooth, 16, n, {}) for n in (10**5, 10**6)]
    for label, (small, large) in pairs.items():
        yield f"{label}, time", best_time(large, 2)[0] / best_time(small)[0], 12
        yield f"{label}, memory", allocated(large) / allocated(small), 12


def fixed_costs():
    first = best_time(lambda: subprocess.run([sys.executable, "-c", FIRST_ANSWER], check=True))[0]
    yield "a second process, to its first answer, in s", first, 2
    tasks, oracle = DEFAULT.sample(200, 32, 8), PosteriorMean(DEFAULT)
    singly = best_time(lambda: [oracle(*each) for each in zip(tasks.x, tasks.y, tasks.x_query, strict=True)])[
        0
    ]
    yield "one warm prompt, in ms", singly / 200 * 1e3, 2


def drawing_for_training(steps=60):
    for name, prior in (("Besov", DEFAULT), ("single index", PAPER)):
        recipe = RECIPES["small"]
        start = Checkpoint(prior, recipe, 0, initial_weights(recipe.architecture, prior.dim, 0))
        trainer = Trainer(prior, start, Processes(torch.device("cpu"), 0, 1), False, 0)
        batches = training_batches(prior, recipe, range(recipe.batch))
        list(trainer.steps_until(4))
        began = time.perf_counter()
        list(trainer.steps_until(4 + steps))
        training = time.perf_counter() - began
        drawing = best_time(lambda batches=batches: [batches[step] for step in range(steps)])[0]
        yield (
            f"{name}: share of a {training / steps * 1e3:.0f} ms step spent drawing",
            drawing / training,
            0.1,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        print(best_time(call(*JOBS[sys.argv[1]]), 2)[0])
    else:
        report(threads(), chain(fixed_costs(), drawing_for_training(), growth()))
