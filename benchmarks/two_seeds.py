"""Whether `mc_error` is honest for multi-index priors: two seeds on the same fresh prompts.

A prompt's *gap* is the distance between the two means over their joint `mc_error`, each as a root mean square
over 32 queries. A missed mode makes it large. z is the distance of the truth from a mean, in units of `std`.

Each block of prompts is saved, so the same command resumes a run. An edit to the package starts it anew.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import report

from posterior_icl import Mixture, MultiIndex, PosteriorMean
from posterior_icl.bench.attempts import partial_posterior
from posterior_icl.digests import source_digest
from posterior_icl.files import atomic_path

PAPER = Mixture([MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
SETTINGS = {  # prior, n, prompts
    **{f"paper-{n}": (PAPER, n, 1000) for n in (6, 10, 16, 30)},
    "d3-7": (MultiIndex(4, dim=3, noise=0.001), 7, 1000),
    **{f"p2-{n}": (MultiIndex(2, index_dim=2), n, 100) for n in (30, 100)},
    **{f"d20-{n}": (MultiIndex(2, dim=20), n, 100) for n in (30, 100)},
}
BLOCKS = 10
QUERIES = 32
FAR = 4.5


def measure(prior, tasks, rows):
    """Return a row for each prompt. One that raises keeps its last attempt."""
    truth = tasks.truth[rows]
    prompts = tasks.x[rows], tasks.y[rows], tasks.x_query[rows]
    start = time.perf_counter()
    attempts = [partial_posterior(PosteriorMean(prior, seed=seed), *prompts) for seed in (1, 2)]
    seconds = time.perf_counter() - start

    answers, converged = zip(*attempts, strict=True)
    one, other = answers
    squared_gap = ((one.mean - other.mean) ** 2).mean(axis=1)
    squared_error = (one.mc_error**2 + other.mc_error**2).mean(axis=1)
    return pd.DataFrame(
        {
            "gap": np.sqrt(squared_gap / squared_error),
            "evidence_gap": np.abs(one.log_evidence - other.log_evidence),
            "z2": np.mean([((each.mean - truth) / each.std) ** 2 for each in answers], axis=(0, 2)),
            "raised": ~np.all(converged, axis=0),
            "seconds": seconds / (2 * len(truth)),
        }
    )


def run(name, seed, folder):
    prior, n, count = SETTINGS[name]
    tasks = prior.sample(count, n, QUERIES, seed=seed)
    paths = [folder / f"{name}-{block}.csv" for block in range(BLOCKS)]
    for path, rows in zip(paths, np.array_split(np.arange(count), BLOCKS), strict=True):
        if not path.exists():
            with atomic_path(path) as partial:
                measure(prior, tasks, rows).to_csv(partial, index=False)
    return pd.concat(map(pd.read_csv, paths), ignore_index=True)


def summarise(prompts):
    return {
        "prompts": len(prompts),
        "rms_gap": np.sqrt((prompts.gap**2).mean()),
        "worst_gap": prompts.gap.max(),
        "far": (prompts.gap > FAR).sum(),
        "worst_evidence_gap": prompts.evidence_gap.max(),
        "raised": prompts.raised.sum(),
        "z2": prompts.z2.mean(),
        "z2_se": prompts.z2.sem(),
        "ms": 1e3 * prompts.seconds.mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--seed", type=int, default=2027, help="of the prompts")
    parser.add_argument("--out", type=Path, default=Path("results/two-seeds"))
    options = parser.parse_args()
    folder = options.out / f"{source_digest()}-{options.seed}"
    folder.mkdir(parents=True, exist_ok=True)

    rows = {}
    for name in options.only:
        rows[name] = summarise(run(name, options.seed, folder))
        print(f"{name} is done", flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(3).to_string())
    report(
        at_most=[
            ("The largest root mean square gap of a setting", table.rms_gap.max(), 1.2),
            (f"Prompts in 1,000 with a gap past {FAR}", 1000 * table.far.sum() / table.prompts.sum(), 1),
            ("Prompts that raised", table.raised.sum(), 0),
            ("The farthest mean z² from 1, in standard errors", (abs(table.z2 - 1) / table.z2_se).max(), 3),
        ]
    )


if __name__ == "__main__":
    main()
