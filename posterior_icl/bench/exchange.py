"""Prompts in a file, for models in another language or framework; and the scores of their predictions."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import LimitError
from ..files import atomic_path, open_arrays
from ..oracle import PosteriorMean
from ..priors import Prior, Tasks, from_description
from ..version import __version__
from .attempts import Attempt, attempt, named_prompts, optional_attempt, oracle_label_log_probs
from .cases import Case, cases_of
from .dispatch import run_cells
from .folder import ResultFolder
from .prediction_files import read_predictions
from .responses import Responses, label_log_probs
from .samples import Sample, is_prior
from .scoring import ORACLE, Reference, affordable_informed_oracle, checked_answer
from .shards import Cell
from .summary import risk_table
from .work import Arrays, Work, provenance, user_code

FORMAT = "posterior-icl tasks"
FORMAT_VERSION = 2  # in 1, every prompt was converged and no array said so
MAX_VALUES = 2**30

_AT_QUERIES = ("truth", "y_query", "oracle_mean", "oracle_std", "oracle_mc_error")
_UNDER_SHIFT = ("oracle_mu_mean", "oracle_mu_std")
_CONVERGED = "oracle_converged"
_LOG_PROB = "oracle_log_prob"  # of y_query, if that holds binary labels
_OPTIONAL = (*_UNDER_SHIFT, _CONVERGED, _LOG_PROB)


def export(
    prior: Prior,
    path: str | os.PathLike[str],
    n: int = 32,
    tasks: int = 1000,
    queries: int = 64,
    test: Prior | None = None,
    seed: int = 0,
    *,
    tolerance: float = 0.1,
    device: str = "cpu",
    scheduler: str | None = None,
    progress: bool = False,
) -> None:
    """Write prompts and the oracle's answers to a file, for a model that runs elsewhere.

    The prompts are those that `evaluate` would use. A model reads the arrays `x` [tasks, n, d], `y`
    [tasks, n] and `x_query` [tasks, queries, d], and `score` takes its predictions. Until the file is whole,
    finished batches are kept in a folder beside it, from which the same call resumes. A prompt on which the
    oracle misses its tolerance is named in a warning, and is False in the array `oracle_converged`.

    Args:
        prior: The distribution of tasks that the oracle assumes.
        path: The file to write, which ends in .npz. One that already holds these prompts is left as it is,
            and any other is refused.
        n: The number of examples in each prompt.
        tasks: The number of prompts.
        queries: The number of points to predict in each prompt.
        test: The distribution of the prompts, if it is not `prior`.
        seed: The seed of the prompts and of the oracle.
        tolerance: The oracle's largest Monte Carlo error, as a share of the posterior standard deviation.
        device: Where the oracle runs, such as "cpu" or "cuda".
        scheduler: The address of a Dask scheduler to run on. By default the work is done in this process.
        progress: Whether to show a progress bar.

    Raises:
        LimitError: If the file would hold over 2³⁰ values.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Linear, export
        >>> export(Linear(dim=2), "prompts.npz", n=8, tasks=50, queries=4)
        >>> with np.load("prompts.npz") as saved:
        ...     saved["x"].shape, saved["oracle_mean"].shape
        ((50, 8, 2), (50, 4))
    """
    path = Path(path)
    case, *others = cases_of(prior, test)
    if path.suffix != ".npz" or others:
        raise ValueError(f"export writes one test distribution to one file that ends in .npz, not to {path}")
    cell = Cell(case, n, tasks, queries, seed)
    oracle = PosteriorMean(prior, "auto", tolerance, device=device, seed=seed)
    if tasks * (n + queries) * (prior.dim + 5) > MAX_VALUES:
        raise LimitError(
            f"a file holds at most {MAX_VALUES:,} values; export fewer tasks, under several seeds"
        )
    oracle.check(n)
    settings = {
        "prior": prior.describe(),
        "test": case.prior.describe(),
        **{name: int(getattr(cell, name)) for name in ("n", "tasks", "queries", "seed")},
        "tolerance": float(tolerance),
        "device": str(device),
    }
    code = user_code([prior, case.prior])
    if path.exists():
        _verify(path, settings, code, cell)
        return
    informed = affordable_informed_oracle(oracle, case.prior)
    work = Work(partial(_answer, oracle, informed), _with_prompts, provenance(code))
    folder = ResultFolder(path.with_suffix(".shards"), settings)
    with folder.claim():
        if path.exists():  # another command finished just now
            folder.discard()
            _verify(path, settings, code, cell)
            return
        arrays = run_cells([cell], work, progress, folder, scheduler)[cell]
        _write(path, settings | {"labels": [case.name, case.beta, case.shift]}, code, arrays)
        folder.discard()
    if not arrays[_CONVERGED].all():
        warnings.warn(
            f"the oracle missed its tolerance on {named_prompts(np.flatnonzero(~arrays[_CONVERGED]))} of "
            f"{path}. `{_CONVERGED}` marks that, and score says what it could change",
            RuntimeWarning,
            stacklevel=2,
        )


def _answer(oracle: PosteriorMean, informed: PosteriorMean | None, cell: Cell, tasks: Tasks) -> Arrays:
    answer = attempt(oracle, tasks)
    answers = {f"oracle_{name}": values for name, values in vars(answer).items()}
    if Responses.of(oracle.prior) is Responses.BINARY:
        answers[_LOG_PROB] = oracle_label_log_probs(oracle, tasks, answer)
    if informed not in (None, oracle):
        under_test = optional_attempt(informed, tasks)
        for name in ("mean", "std"):
            answers[f"oracle_mu_{name}"] = values = np.full_like(tasks.truth, np.nan)
            if under_test:
                values[under_test.converged] = getattr(under_test, name)[under_test.converged]
    return answers


def _with_prompts(cell: Cell, tasks: Tasks, answers: Arrays) -> Arrays:
    return vars(tasks) | answers


def _write(path: Path, settings: dict[str, Any], code: str, arrays: dict[str, Any]) -> None:
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "settings": settings,
        "user_code": code,
    }
    with atomic_path(path) as unfinished:
        # As bytes, since the readers of other languages seldom take NumPy's strings.
        np.savez(unfinished, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _read(path: str | os.PathLike[str], *names: str) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the named arrays, of which only those of `_OPTIONAL` may be missing."""
    with open_arrays(path, "a file from posterior-icl export") as saved:
        header = json.loads(saved["header"].tobytes())
        version = header["format_version"]
        if header["format"] != FORMAT or version not in (1, FORMAT_VERSION):
            raise ValueError(f"it has format version {version}, not 1 or {FORMAT_VERSION}")
        arrays = {name: saved[name] for name in names if name in saved or name not in _OPTIONAL}
        shape = header["settings"]["tasks"], header["settings"]["queries"]
        if any(
            arrays[name].shape != shape for name in arrays.keys() & {*_AT_QUERIES, *_UNDER_SHIFT, _LOG_PROB}
        ):
            raise ValueError("its arrays do not have the shapes that it records")
        return header, arrays


def _verify(path: Path, settings: dict[str, Any], code: str, cell: Cell) -> None:
    """Refuse a finished file unless it is the one that this call would write."""
    advice = "choose another name, or remove it"
    header, _ = _read(path)
    if any(header["settings"].get(name) != value for name, value in settings.items()):
        raise ValueError(f"{path} holds other prompts; {advice}")
    if code and not (header.get("user_code", code) == code and _holds_prompts_of(path, cell)):
        raise ValueError(f"{path} holds other prompts, from before the prior's code changed; {advice}")


def _holds_prompts_of(path: Path, cell: Cell) -> bool:
    _, saved = _read(path, "x", "y", "x_query", "truth")
    start = 0
    for shard in cell.shards():
        tasks = shard.sample()
        rows = slice(start, start + shard.count)
        if not all(np.array_equal(values[rows], getattr(tasks, name)) for name, values in saved.items()):
            return False
        start = rows.stop
    return True


def score(path: str | os.PathLike[str], predictions: Any, *, force: bool = False) -> pd.DataFrame:
    """Score predictions for the prompts of a file that `export` wrote.

    Args:
        path: The exported file.
        predictions: An array [tasks, queries], a dict of such arrays by name, the path of an .npy, .npz or
            CSV file, or a list of paths.
        force: Whether to score predictions that seem to be for other prompts, in another order, or the truth
            itself. By default they are refused.

    Returns:
        The table of `evaluate`, with a row for the oracle and one for each set of predictions. For binary
        labels, predictions are the probabilities of label 1, and the table has their log loss.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Linear, export, score
        >>> export(Linear(dim=2, noise=1), "tasks.npz", n=8, tasks=200)
        >>> with np.load("tasks.npz") as saved:
        ...     weights = np.linalg.pinv(saved["x"]) @ saved["y"][..., None]
        ...     predictions = (saved["x_query"] @ weights)[..., 0]
        >>> score("tasks.npz", {"least squares": predictions})[["predictor", "bayes_ratio"]].round(1)
               predictor  bayes_ratio
        0         oracle          1.0
        1  least squares          1.2
    """
    from .mixups import likely_mixup  # scipy.stats is slow to import, and only this needs it

    header, exported = _read(path, "y", "x_query", *_AT_QUERIES, *_OPTIONAL)
    settings = header["settings"]
    truth = exported["truth"]
    converged = exported.get(_CONVERGED, np.ones(len(truth), dtype=bool))
    oracle = Attempt(exported["oracle_mean"], exported["oracle_std"], exported["oracle_mc_error"], converged)
    filled = exported | {"oracle_mean": np.nan_to_num(oracle.mean)}
    responses = Responses.BINARY if _LOG_PROB in exported else Responses.CONTINUOUS
    answers: dict[str, Attempt | np.ndarray] = {ORACLE: oracle}
    for name, given in _named(predictions, truth.shape).items():
        if name == ORACLE:
            raise ValueError(f"the name {ORACLE!r} belongs to the file's own answers; choose another")
        answers[name] = prediction = checked_answer(name, given, truth.shape)
        if not force and (mixup := likely_mixup(prediction, filled, responses)):
            raise ValueError(f"{name!r} {mixup}. To score it as it is, pass --force, or force=True in Python")
    test_name, beta, shift = settings["labels"]
    case = Case(test_name, beta, shift, from_description(settings["test"]))
    is_shifted = not is_prior(case, from_description(settings["prior"]))
    reference = Reference.of(oracle, _under_shift(exported) if is_shifted else oracle, truth, responses)
    scores = {name: reference.score(answer, truth, np.inf) for name, answer in answers.items()}
    for name, answer in answers.items() if responses is Responses.BINARY else ():
        log_probs = (
            exported[_LOG_PROB]
            if isinstance(answer, Attempt)
            else label_log_probs(answer, exported["y_query"])
        )
        scores[name]["log_loss"] = -log_probs.mean(axis=1)
    samples = [Sample(case, settings["n"], [(1.0, scores)])]
    return risk_table(samples, from_prior=[] if is_shifted else samples)


def _named(predictions: Any, shape: tuple[int, int]) -> Mapping[str, Any]:
    paths: Iterable[Any] = predictions if isinstance(predictions, list | tuple) else [predictions]
    if all(isinstance(each, str | os.PathLike) for each in paths):
        predictions = read_predictions(map(Path, paths), shape)
    named = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    if not named:
        raise ValueError("the predictions are empty")
    return named


def _under_shift(exported: Arrays) -> Attempt | None:
    """Return the posterior under the test distribution, if the file has it for any prompt."""
    mean, std = (exported.get(name) for name in _UNDER_SHIFT)
    if mean is None or std is None or np.isnan(mean).all():
        return None
    return Attempt(mean, std, np.zeros_like(mean), ~np.isnan(mean[:, 0]))
