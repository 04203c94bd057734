"""`evaluate`, and the loop over shards that it shares with the runner."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..oracle import PosteriorMean
from ..priors import Prior, same_distribution
from .cases import Tests, cases_of
from .scoring import ORACLE, Cell, Predictor, Scores, Shard
from .summary import risk_table, samples_of


def evaluate(
    predictors: Mapping[str, Predictor],
    prior: Prior,
    n: int | Iterable[int] = (8, 32),
    tasks: int = 1000,
    queries: int = 64,
    test: Tests = None,
    seed: int = 0,
    *,
    progress: bool = False,
) -> pd.DataFrame:
    """The excess risk (2) of each predictor, beside that of the posterior mean under `prior`.

    A predictor is a callable from NumPy arrays x [B, n, d], y [B, n] and x_query [B, q, d] to
    [B, q]. All of them see the same `tasks` prompts at each length in `n`. One named "oracle"
    replaces `PosteriorMean(prior, seed=seed)` as the reference.

    `test` is the distribution of the prompts: a prior, a list of them, or a dict that names them.
    By default it is `prior`, whose rows have `beta` = "all".

    Returns the rows of risks.csv.
    """
    if not isinstance(predictors, Mapping) or not all(map(callable, predictors.values())):
        raise TypeError('predictors must map names to callables, as in {"mine": model}')
    lengths = dict.fromkeys(n if isinstance(n, Iterable) else [n])
    if not lengths:
        raise ValueError("n is empty; give at least one prompt length")
    cells = [Cell(case, it, tasks, queries, seed) for case in cases_of(prior, test) for it in lengths]
    oracle = predictors[ORACLE] if ORACLE in predictors else PosteriorMean(prior, seed=seed)
    if isinstance(oracle, PosteriorMean):
        if not same_distribution(oracle.prior, prior):
            raise ValueError(
                f"the predictor {ORACLE!r} is the reference for every ratio, but it is the "
                "posterior mean of another prior; give it another name"
            )
        oracle.check(max(lengths))
    contestants = {ORACLE: oracle, **predictors}
    results = score_cells(cells, lambda shard: shard.score(contestants, prior.bound), progress)
    return risk_table(samples_of(results))


def score_cells(
    cells: Sequence[Cell], score: Callable[[Shard], Scores], progress: bool
) -> dict[Cell, Scores]:
    """Apply `score` to every shard, and join the shards of each cell."""
    results = {}
    with tqdm(
        total=sum(cell.tasks * _effort(cell) for cell in cells),
        disable=None if progress else True,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    ) as bar:
        for cell in cells:
            bar.set_description(f"{cell.case.name}, n={cell.n}")
            parts = []
            for shard in cell.shards():
                try:
                    parts.append(score(shard))
                except Exception as error:
                    error.add_note(
                        f"on the prompts of {cell.case.name} at n = {cell.n}, shard {shard.position}"
                    )
                    raise
                bar.update(shard.count * _effort(cell))
            results[cell] = {name: np.concatenate([it[name] for it in parts]) for name in parts[0]}
    return results


def _effort(cell: Cell) -> int:
    """A rough cost of one prompt, so that the progress bar moves evenly."""
    return cell.n + 10_000
