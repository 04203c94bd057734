"""Both methods on the paper's single-index setting, each beside its peer on the same threads.

pip install blackjax jax
python benchmarks/single_index.py
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from timing import best_time, report

from posterior_icl import CollapseWarning, Mixture, MultiIndex, PosteriorMean
from posterior_icl.kernels.numba_backend import translate_values
from posterior_icl.threads import thread_count

HERE = Path(__file__).parent
REFERENCE = HERE.parent / "tests" / "data" / "posteriors.json"
PRIOR = Mixture([MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
DRAWS, CELLS = 20_000, 512


def against_blackjax():
    command = [sys.executable, HERE / "blackjax_smc.py", REFERENCE]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    case = next(
        each for each in json.loads(REFERENCE.read_text()) if (each["dim"], each["noise"]) == (5, 0.01)
    )
    same = case["x"], case["y"], case["x_query"]
    seconds, means = best_time(
        lambda: [PosteriorMean(PRIOR, seed=seed)(*same) for seed in range(8)], repeats=2
    )
    seconds /= 8 * len(case["y"])
    error = np.mean(((np.array(means) - case["mean"]) / case["std"]) ** 2)
    tasks = PRIOR.sample(256, 30, 8)
    fresh = best_time(lambda: PosteriorMean(PRIOR)(tasks.x, tasks.y, tasks.x_query), repeats=1)[0] / 256
    print(
        "BlackJAX: {seconds_per_prompt:.2f} s a prompt, (error/std)² {error_over_variance:.4f}".format(**peer)
    )
    print(f"auto: {seconds * 1e3:.1f} ms on the same prompts, (error/std)² {error:.4f}")
    return [
        ("auto on the same prompts, times BlackJAX", peer["seconds_per_prompt"] / seconds, 200),
        (
            f"auto on 256 fresh prompts: {fresh * 1e3:.1f} ms, times BlackJAX",
            peer["seconds_per_prompt"] / fresh,
            200,
        ),
        ("BlackJAX's squared error over that of auto", peer["error_over_variance"] / error, 1),
    ]


def torch_lemma_9(tables, directions, x, y, x_query, noise):
    """A table of values for each draw [M, cells + 1], interpolated, in blocks that stay in the cache."""

    def values(block, points):
        at = (directions[block] @ points.flatten(0, 1).T).add_(1).mul_(CELLS / 2)
        cell = at.long().clamp_(max=CELLS - 1)
        below = tables[block].gather(1, cell)
        return below.lerp_(tables[block, 1:].gather(1, cell), at.frac_()).unflatten(1, points.shape[:2])

    blocks = [slice(start, start + 32) for start in range(0, len(tables), 32)]
    errors = torch.cat([values(block, x).sub_(y).square_().sum(2) for block in blocks])
    weights = ((errors.amin(0) - errors) * (0.5 / noise**2)).clamp_(min=-60).softmax(0)
    return sum((values(block, x_query) * weights[block, :, None]).sum(0) for block in blocks).numpy()


def against_torch(noise):
    prior = MultiIndex(2, noise=noise, basis="line")
    tasks, functions = prior.sample(256, 30, 8), prior.functions(DRAWS)
    prompts, (draws,) = (tasks.x, tasks.y, tasks.x_query), functions.groups
    tables = (
        draws.coefficients
        @ translate_values(np.linspace(0, 1, CELLS + 1), draws.basis.axis.table, draws.depth).T
    )
    arrays = [
        torch.tensor(each, dtype=torch.float32) for each in (tables, draws.directions[..., 0], *prompts)
    ]
    peer, expected = best_time(lambda: torch_lemma_9(*arrays, noise), repeats=2)
    seconds, answer = best_time(lambda: PosteriorMean(prior, "prior", draws=functions)(*prompts))
    pairs, difference = DRAWS * tasks.y.size, np.median(np.abs(answer - expected))
    print(f"torch at noise {noise}: {pairs / peer:.2e} pairs/s; median difference {difference:.0e}")
    return f"prior at noise {noise}: {pairs / seconds:.2e} pairs/s, times torch", peer / seconds, 8


def main():
    warnings.simplefilter("ignore", CollapseWarning)
    torch.set_num_threads(thread_count())
    print(f"{thread_count()} threads")
    report([against_torch(0.01), *against_blackjax()])


if __name__ == "__main__":
    main()
