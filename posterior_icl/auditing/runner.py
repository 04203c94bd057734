"""`audit`, and the run that it shares with `posterior-icl audit`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from ..bench.cases import cases_of
from ..bench.dispatch import run_cells
from ..bench.folder import ResultFolder
from ..bench.shards import cells_of
from ..bench.work import Work, provenance, user_code
from ..checks import whole
from ..errors import LimitError
from ..oracle import PosteriorMean
from ..priors import Prior
from .measures import keyed_tasks, measure
from .table import audit_table, rank_table

MAX_QUERIES = 1024  # each prompt's joint draws cost up to the cube of this


def audit(
    prior: Prior,
    n: int | Iterable[int] = (8, 32),
    tasks: int = 200,
    seed: int = 0,
    *,
    queries: int = 16,
    steps: int = 1000,
    tolerance: float = 0.1,
    device: str = "cpu",
    progress: bool = False,
) -> pd.DataFrame:
    """Test whether the oracle is right for a prior, and bound the Bayes risk from both sides.

    The upper bound is the oracle's own risk. The lower bound comes from Markov chains that start at each
    prompt's true task. Both hold in expectation, whether or not any sampler converged. The verdict tests the
    oracle's errors against its variance, and the ranks of the truth among its draws. It fails a right oracle
    at most once in 1,000 rows.

    Args:
        prior: The distribution of tasks, whose `PosteriorMean` is audited.
        n: The number of examples in a prompt, or several such lengths.
        tasks: The number of prompts for each length.
        seed: The seed of the prompts, the oracle and the chains.
        queries: The number of queries in each prompt.
        steps: The length of the chains. Longer ones give a closer lower bound.
        tolerance: The oracle's largest Monte Carlo error, as a share of the posterior standard deviation.
        device: Where the oracle runs, such as "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        A table with a row for each length, as in the file audit.csv. `lower` and `upper` have standard errors
        `lower_se` and `upper_se`, and from `lower_low` to `upper_high` is a 95% interval for the Bayes risk.
        `lower` is NaN for a prior that has no chain. `verdict` is "pass", "fail" or "inconclusive", and
        `note` says why.

    Example:
        >>> from posterior_icl import Linear, audit
        >>> table = audit(Linear(dim=2, noise=1), n=8, tasks=40, steps=50)
        >>> table[["n", "lower", "upper", "verdict"]].round(1)
           n  lower  upper verdict
        0  8    0.3    0.3    pass
    """
    return Audit(prior, n, tasks, seed, queries, steps, tolerance, device).tables(progress)["audit"]


class Audit:
    """An audit whose arguments, those of `audit`, have been checked."""

    def __init__(
        self,
        prior: Prior,
        n: int | Iterable[int],
        tasks: int,
        seed: int,
        queries: int,
        steps: int,
        tolerance: float,
        device: str,
    ) -> None:
        self._oracle = PosteriorMean(prior, tolerance=tolerance, device=device, seed=seed)
        self._steps = whole("steps", steps, 1)
        self._cells = cells_of(cases_of(prior, None), n, tasks, queries, seed)
        if queries > MAX_QUERIES:
            raise LimitError(f"an audit takes at most {MAX_QUERIES:,} queries, not {queries:,}")
        lengths = [cell.n for cell in self._cells]
        self._oracle.check(max(lengths))
        self.settings: dict[str, Any] = {
            "audit": prior.describe(),
            "n": lengths,
            "tasks": tasks,
            "seed": seed,
            "queries": queries,
            "steps": steps,
            "tolerance": tolerance,
            "device": device,
        }

    def tables(
        self, progress: bool, folder: ResultFolder | None = None, scheduler: str | None = None
    ) -> dict[str, pd.DataFrame]:
        """Measure every prompt, or read what the `folder` has saved, and return the tables by name."""
        stamp = provenance(user_code([self._oracle.prior])) if folder else None
        work = Work(partial(measure, self._oracle, self._steps), provenance=stamp, sample=keyed_tasks)
        results = run_cells(self._cells, work, progress, folder, scheduler)
        return {"audit": audit_table(results, self._oracle.tolerance), "ranks": rank_table(results)}
