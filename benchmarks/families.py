"""Hyperpriors, labels and networks beside BlackJAX's NUTS on one core, and Garg et al.'s tree on two.

pip install blackjax jax
python benchmarks/families.py
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
from scipy import stats
from timing import best_time, report

from posterior_icl import DecisionTree, GaussianProcess, Linear, PosteriorMean, ReluNetwork

HERE = Path(__file__).parent
REFERENCE = HERE.parent / "tests" / "data" / "families.json"
PROCESS = GaussianProcess(
    lengthscale=stats.uniform(0.1, 0.5),
    scale=stats.uniform(0.1, 0.9),
    noise=0.02,
    inputs=stats.uniform(-2, 4),
)
CASES = {  # the position of the setting, the prior, the number of fresh prompts, and the target
    "process with hyperpriors": (1, PROCESS, 512, 50),
    "logistic regression": (4, Linear(20, likelihood="logistic"), 512, 50),
    "network": (8, ReluNetwork(), 16, 15),
}
MOST_DRAWS, FEWEST_DRAWS, SEEDS = 200, 10, 8


def seconds_a_prompt(prior, count, n):
    tasks = prior.sample(count, n, 8)
    oracle = PosteriorMean(prior)
    return best_time(lambda: oracle(tasks.x, tasks.y, tasks.x_query), repeats=2)[0] / count


def nuts(setting, draws):
    command = [sys.executable, HERE / "blackjax_nuts.py", REFERENCE, str(setting), str(draws)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def against_nuts(name, setting, prior, count, target):
    case = json.loads(REFERENCE.read_text())[setting]
    same = [np.array(case[key]) for key in ("x", "y", "x_query")]
    oracles = [PosteriorMean(prior, seed=seed) for seed in range(SEEDS)]
    alone, means = best_time(lambda: [oracle(*same) for oracle in oracles], repeats=1)
    alone /= SEEDS * len(case["y"])
    error = np.mean(((np.array(means) - case["mean"]) / case["std"]) ** 2)
    seconds = seconds_a_prompt(prior, count, len(case["y"][0]))

    # The peer's squared error falls as one over its draws. It never gets more, even if it is less accurate.
    peer = nuts(setting, MOST_DRAWS)
    draws = int(np.clip(MOST_DRAWS * peer["error"] / error, FEWEST_DRAWS, MOST_DRAWS))
    if draws < MOST_DRAWS:
        peer = nuts(setting, draws)
    print(f"{name}: NUTS with {draws} draws {peer['seconds'] * 1e3:.4g} ms, (error/std)² {peer['error']:.2g}")
    print(f"  ours: (error/std)² {error:.2g}; {alone * 1e3:.3g} ms a prompt in a call of {len(case['y'])}")
    return f"  {seconds * 1e3:.3g} ms in a call of {count}, times NUTS", peer["seconds"] / seconds, target


def on_one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # which the peer's process inherits
    numba.set_num_threads(1)
    for name, case in CASES.items():
        yield against_nuts(name, *case)


if __name__ == "__main__":
    tree = "tree at n = 100, ms a prompt", 1e3 * seconds_a_prompt(DecisionTree(), 256, 100), 10
    report(at_least=on_one_core(), at_most=[tree])
