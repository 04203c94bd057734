"""`evaluate`: the scores of any predictors, as a table."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..adapters import as_predictor
from ..oracle import PosteriorMean
from ..priors import Prior, Tasks, same_distribution
from .cases import Tests, cases_of
from .dispatch import run_cells
from .model_checks import check_models, rounding_remarks
from .scoring import ORACLE, ORACLE_MU, Predictor, Scores, affordable_informed_oracle, score_tasks
from .shards import Cell
from .summary import risk_table, samples_of
from .work import Work


def evaluate(
    predictors: Mapping[str, Any],
    prior: Prior,
    n: int | Iterable[int] = (8, 32),
    tasks: int = 1000,
    queries: int = 64,
    test: Tests = None,
    seed: int = 0,
    *,
    density: bool = False,
    conditional: bool = True,
    progress: bool = False,
) -> pd.DataFrame:
    """The risk of each predictor, beside that of the posterior mean under `prior`.

    A predictor is a callable from NumPy arrays x [B, n, d], y [B, n] and x_query [B, q, d] to
    [B, q], a torch module with that signature, or a scikit-learn regressor; `adapters` has others.
    All of them see the same `tasks` prompts at each length in `n`. One named "oracle"
    replaces `PosteriorMean(prior, seed=seed)` as the reference.

    `test` is the distribution of the prompts: a prior, a list of them, or a dict that names them.
    By default it is `prior`, whose rows have `beta` = "all".

    With `density`, those that have a method `log_density(x, y, x_query, y_query)` get a log loss too.
    With `conditional`, the table has the conditional risk, which under a shift costs a second posterior.

    Each model is first checked for two answers to one prompt and, if it is causal, for looking ahead.

    Returns the rows of risks.csv.
    """
    if not isinstance(predictors, Mapping):
        raise TypeError('predictors must map names to callables, as in {"mine": model}')
    predictors = {name: as_predictor(name, model) for name, model in predictors.items()}
    lengths = dict.fromkeys(n if isinstance(n, Iterable) else [n])
    if not lengths:
        raise ValueError("n is empty; give at least one prompt length")
    cases = cases_of(prior, test)
    cells = [Cell(case, it, tasks, queries, seed) for case in cases for it in lengths]
    oracle = predictors[ORACLE] if ORACLE in predictors else PosteriorMean(prior, seed=seed)
    if isinstance(oracle, PosteriorMean):
        if not same_distribution(oracle.prior, prior):
            raise ValueError(
                f"the predictor {ORACLE!r} is the reference for every ratio, but it is the "
                "posterior mean of another prior; give it another name"
            )
        oracle.check(max(lengths))
    contestants = {ORACLE: oracle, **predictors}
    check_models(predictors, cells)
    informed = {case: _informed(contestants, case.prior) if conditional else None for case in cases}

    def answer(cell: Cell, prompts: Tasks) -> Scores:
        return score_tasks(prompts, contestants, prior.bound, density, informed[cell.case])[0]

    results = run_cells(cells, Work(answer), progress)
    return risk_table(samples_of(results), rounding_remarks(predictors, cells))


def _informed(contestants: Mapping[str, Predictor], test: Prior) -> PosteriorMean | None:
    """Return the posterior under the test distribution: the user's "oracle-mu" if that is one."""
    given = contestants.get(ORACLE_MU)
    if isinstance(given, PosteriorMean) and same_distribution(given.prior, test):
        return given
    return affordable_informed_oracle(contestants[ORACLE], test)
