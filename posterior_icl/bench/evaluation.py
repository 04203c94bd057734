"""`evaluate`: the scores of any predictors, as a table."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..adapters import as_predictor
from ..oracle import PosteriorMean
from ..priors import Prior, Tasks, same_distribution
from .cases import Tests, cases_of
from .dispatch import run_cells
from .model_checks import check_models, rounding_remarks
from .samples import samples_from_prior, samples_of
from .scoring import ORACLE, ORACLE_MU, Predictor, Scores, affordable_informed_oracle, score_tasks
from .shards import Cell, cells_of
from .summary import risk_table, troubled_rows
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
    """Measure how far each predictor is from Bayes-optimal, on random prompts.

    A prompt holds n noisy examples of a random function g, and q queries at which to predict g. The reference
    is the *oracle*, the posterior mean under `prior`, which no predictor can beat on average over that prior.
    Every predictor sees the same prompts. Each is first checked for giving two answers to one prompt and, if
    it is causal, for looking ahead.

    Args:
        predictors: The models by name. Each is a callable from NumPy arrays x [B, n, d], y [B, n] and
            x_query [B, q, d] to predictions [B, q], a torch module with that signature, or a scikit-learn
            regressor or classifier. `posterior_icl.adapters` wraps other kinds. One named "oracle" replaces
            `PosteriorMean(prior, seed=seed)` as the reference.
        prior: The distribution of tasks that the oracle assumes, usually the one the models were trained on.
        n: The number of examples in a prompt, or several such lengths.
        tasks: The number of prompts for each length and test distribution.
        queries: The number of queries q in each prompt.
        test: The distribution of the prompts: a prior, a list of them, or a dict that names them. By default
            it is `prior`, whose rows have `beta` = "all".
        seed: The seed of the prompts and of the oracle.
        density: Whether to add a log loss for the predictors that have a method
            `log_density(x, y, x_query, y_query)`. Binary labels always have one.
        conditional: Whether to add the conditional risk, which costs a second posterior if `test` is not
            `prior`.
        progress: Whether to show a progress bar.

    Returns:
        A table with a row for each test distribution, length and predictor, as in the file risks.csv. `risk`
        is the mean squared error against g, and `bayes_ratio` is that over the oracle's risk. `distance` is
        the mean squared distance to the oracle. Under the prior it is the excess risk: the risk above the
        Bayes risk. `conditional_risk` estimates `risk` with less noise. Each has a standard error, and a 95%
        interval in the columns that end in `_low` and `_high`. On prompts from the prior, `oracle_check`
        says whether the oracle's risk matches its posterior variance; if not, only `risk` is given.
        `unconverged` counts the prompts on which the oracle missed its tolerance. Either comes with a `note`
        and a warning.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Linear, evaluate
        >>> def least_squares(x, y, x_query):
        ...     return (x_query @ np.linalg.pinv(x) @ y[..., None])[..., 0]
        >>> table = evaluate({"least squares": least_squares}, Linear(dim=2, noise=1), n=8, tasks=200)
        >>> table[["predictor", "n", "bayes_ratio"]].round(1)
               predictor  n  bayes_ratio
        0         oracle  8          1.0
        1  least squares  8          1.2
    """
    if not isinstance(predictors, Mapping):
        raise TypeError('predictors must map names to callables, as in {"mine": model}')
    predictors = {name: as_predictor(name, model) for name, model in predictors.items()}
    cases = cases_of(prior, test)
    cells = cells_of(cases, n, tasks, queries, seed)
    oracle = predictors[ORACLE] if ORACLE in predictors else PosteriorMean(prior, seed=seed)
    if isinstance(oracle, PosteriorMean):
        if not same_distribution(oracle.prior, prior):
            raise ValueError(
                f"the predictor {ORACLE!r} is the reference for every ratio, but it is the "
                "posterior mean of another prior; give it another name"
            )
        oracle.check(max(cell.n for cell in cells))
    contestants = {ORACLE: oracle, **predictors}
    check_models(predictors, cells)
    informed = {case: _informed(contestants, case.prior) if conditional else None for case in cases}

    def answer(cell: Cell, prompts: Tasks) -> Scores:
        return score_tasks(prompts, contestants, prior.bound, density, informed[cell.case])[0]

    results = run_cells(cells, Work(answer), progress)
    remarks = rounding_remarks(predictors, cells)
    table = risk_table(samples_of(results), samples_from_prior(prior, results), remarks)
    for note in troubled_rows(table)["note"].unique():
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    return table


def _informed(contestants: Mapping[str, Predictor], test: Prior) -> PosteriorMean | None:
    """Return the posterior under the test distribution: the user's "oracle-mu" if that is one."""
    given = contestants.get(ORACLE_MU)
    if isinstance(given, PosteriorMean) and same_distribution(given.prior, test):
        return given
    return affordable_informed_oracle(contestants[ORACLE], test)
