"""How well `audit` does: its bounds beside exact Bayes risks, its false alarms, and the faults that it finds.

Name the parts to run, of `bounds`, `built-in`, `alarms` and `faults`. By default it runs them all.
"""

import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import pandas as pd

import posterior_icl as icl

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from faulty_oracles import Misjudging, drops_a_mode
from outside_prior import Steps
from support import DEFAULT, exact_bayes_risk
from user_priors import besov_as_latents, linear, sparse, waves

FIRST_SEED = 1000  # the tests, and the choice of the audit's constants, use seeds below this
EXACT_TASKS = 50_000
PAPER = icl.Mixture([icl.MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def show_bounds(name: str, prior: icl.Prior, n: int, exact: icl.Prior | None = None) -> None:
    started = time.process_time()
    (row,) = icl.audit(prior, n, seed=FIRST_SEED).itertuples()
    seconds = time.process_time() - started
    ends = f"{row.lower:.3g} ± {row.lower_se:.2g} to {row.upper:.3g} ± {row.upper_se:.2g}"
    print(f"{name}, n={n}: {ends}, ratio {row.lower / row.upper:.3f}, {row.verdict}, {seconds:.0f} s")
    if exact:
        bayes = exact_bayes_risk(exact, n, EXACT_TASKS)
        is_held = row.lower_low <= bayes <= row.upper_high
        print(f"  exact {bayes:.3g}, within [{row.lower_low:.3g}, {row.upper_high:.3g}]: {is_held}")


def bounds() -> None:
    show_bounds("linear", icl.LatentPrior(linear, 5, dim=5, noise=0.5), 8, icl.Linear(5, 0.5))
    show_bounds("sparse", icl.LatentPrior(sparse, 16, dim=8, noise=0.3), 8, icl.SparseLinear(8, 3, 0.3))
    show_bounds("Besov", besov_as_latents(icl.Besov(2), 4), 16, icl.Besov(2))


def built_in() -> None:
    show_bounds("default prior", DEFAULT, 32)
    show_bounds("paper's prior", PAPER, 30)


def audit_verdicts(prior: icl.Prior, n: int, tasks: int, repeats: int, steps: int) -> str:
    table = pd.concat(icl.audit(prior, n, tasks, seed, steps=steps) for seed in seeds(repeats))
    least = table[["p_variance", "p_ranks", "p_chain"]].min(axis=None)
    return f"audit, {tasks} tasks: {dict(Counter(table['verdict']))}, least p-value {least:.2g}"


def check_verdicts(prior: icl.Prior, n: int, tasks: int, repeats: int) -> str:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        tables = [icl.evaluate({}, prior, n, tasks, 16, seed=seed) for seed in seeds(repeats)]
    return f"evaluate, {tasks} tasks: {dict(Counter(table['oracle_check'].item() for table in tables))}"


def alarms() -> None:
    """Count the verdicts on right oracles: many small samples for the tails, and large ones for a bias."""
    rarely_wide = icl.Mixture([icl.Linear(2), icl.Linear(2, scale=10)], [49, 1])
    hard_tails = {
        "small pool": (icl.TaskPool(4, dim=4), 8),
        "sparse": (icl.SparseLinear(8, 2), 6),
        "steps": (Steps(), 20),
        "rarely wide": (rarely_wide, 1),
        "rarely wide, no examples": (rarely_wide, 0),
    }
    for name, (prior, n) in hard_tails.items():
        print(f"{name}, n={n}: {audit_verdicts(prior, n, 30, repeats=200, steps=5)}")
        for tasks in (10, 50, 500):
            print(f"  {check_verdicts(prior, n, tasks, repeats=200)}")
    for name, prior, n, tasks in (("default prior", DEFAULT, 32, 10_000), ("waves", waves, 8, 1000)):
        print(f"{name}, n={n}: {audit_verdicts(prior, n, tasks, repeats=1, steps=20)}")
        print(f"  {check_verdicts(prior, n, tasks, repeats=1)}")


def faults() -> None:
    """Count the verdicts on wrong oracles, at the default number of tasks."""
    settings = {
        "drops a mode": (drops_a_mode, 2),
        "assumes 0.7 times the noise": (Misjudging(3, 0.5, noise_factor=0.7), 8),
        "assumes 0.9 times the noise": (Misjudging(3, 0.5, noise_factor=0.9), 8),
        "assumes 1.5 times the noise": (Misjudging(3, 0.5, noise_factor=1.5), 8),
        "ignores 4 of 8 examples": (Misjudging(3, 0.5, ignored=4), 8),
        "ignores 2 of 8 examples": (Misjudging(3, 0.5, ignored=2), 8),
    }
    for name, (prior, n) in settings.items():
        print(f"{name}: {audit_verdicts(prior, n, 200, repeats=5, steps=50)}")
        print(f"  {check_verdicts(prior, n, 200, repeats=5)}")


if __name__ == "__main__":
    parts = {"bounds": bounds, "built-in": built_in, "alarms": alarms, "faults": faults}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"{unknown.pop()!r} is not a part; choose from {', '.join(parts)}")
    for part in sys.argv[1:] or parts:
        parts[part]()
