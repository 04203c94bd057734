"""Prompts in a file, for models in another language or framework; and the scores of their predictions."""

import json
import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..errors import LimitError
from ..files import atomic_path, open_arrays
from ..oracle import PosteriorMean
from ..priors import Prior, from_description
from .cases import Case, cases_of
from .dispatch import Arrays, run_cells
from .folder import RunFolder
from .scoring import ORACLE, Reference, checked_answer
from .shards import Cell, Shard
from .summary import Sample, risk_table

FORMAT, FORMAT_VERSION = "posterior-icl tasks", 1
MAX_VALUES = 2**30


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
    """Write the prompts that `evaluate` would use, with the oracle's answers, to an .npz file.

    Finished shards are kept in a folder beside it, from which the same call resumes.
    """
    path, (case, *others) = Path(path), cases_of(prior, test)
    if path.suffix != ".npz" or others:
        raise ValueError(f"export writes one test distribution to one file that ends in .npz, not to {path}")
    cell, oracle = (
        Cell(case, n, tasks, queries, seed),
        PosteriorMean(prior, "auto", tolerance, device=device, seed=seed),
    )
    if tasks * (n + queries) * (prior.dim + 5) > MAX_VALUES:
        raise LimitError(
            f"a file holds at most {MAX_VALUES:,} values; export fewer tasks, under several seeds"
        )
    oracle.check(n)
    settings = {
        "prior": prior.describe(),
        "test": case.prior.describe(),
        "labels": [case.name, case.beta, case.shift],
        **{name: int(getattr(cell, name)) for name in ("n", "tasks", "queries", "seed")},
        "tolerance": float(tolerance),
        "device": str(device),
    }
    if path.exists():
        if _read(path)[0] != settings:
            raise ValueError(f"{path} holds other prompts; choose another name, or remove it")
        return
    folder = RunFolder(path.with_suffix(".shards"))
    folder.claim(settings, [])
    arrays: dict[str, Any] = run_cells([cell], partial(_answered, oracle), progress, folder, scheduler)[cell]
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "settings": settings,
    }
    with atomic_path(path) as unfinished:
        # As bytes, since the readers of other languages seldom take NumPy's strings.
        np.savez(unfinished, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    shutil.rmtree(folder.path)


def _answered(oracle: PosteriorMean, shard: Shard) -> Arrays:
    tasks = shard.sample()
    posterior = oracle.posterior(tasks.x, tasks.y, tasks.x_query)
    return vars(tasks) | {f"oracle_{name}": getattr(posterior, name) for name in ("mean", "std", "mc_error")}


def _read(path: str | os.PathLike[str], *names: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The settings, and the named arrays of shape [tasks, queries]."""
    with open_arrays(path, "a file from posterior-icl export") as saved:
        header = json.loads(saved["header"].tobytes())
        if (header["format"], header["format_version"]) != (FORMAT, FORMAT_VERSION):
            raise ValueError(f"it has format version {header['format_version']}, not {FORMAT_VERSION}")
        settings, arrays = header["settings"], [saved[name] for name in names]
        if any(each.shape != (settings["tasks"], settings["queries"]) for each in arrays):
            raise ValueError("its arrays do not have the shapes that it records")
        return settings, arrays


def score(path: str | os.PathLike[str], predictions: Any) -> pd.DataFrame:
    """The table of `evaluate`, for predictions [tasks, queries] on an exported file, or a dict of them."""
    settings, (truth, mean, mc_error) = _read(path, "truth", "oracle_mean", "oracle_mc_error")
    named = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    if ORACLE in named:
        raise ValueError(f"the name {ORACLE!r} belongs to the file's own answers; choose another")
    reference = Reference(truth, mean, mc_error, np.inf)
    scores = {
        name: reference.score(checked_answer(name, answer, truth.shape))
        for name, answer in {ORACLE: mean, **named}.items()
    }
    name, beta, shift = settings["labels"]
    case = Case(name, beta, shift, from_description(settings["test"]))
    return risk_table([Sample(case, settings["n"], [(1.0, scores)])])


def read_predictions(paths: list[Path]) -> Arrays:
    """An .npy file is one predictor, named after it. An .npz file has one for each of its arrays."""
    named: Arrays = {}
    for path in paths:
        with open_arrays(path, "an .npy or .npz file of predictions") as saved:
            found = dict(saved)
        if repeated := named.keys() & found.keys():
            raise ValueError(f"two sets of predictions are both named {repeated.pop()!r}")
        named |= found
    return named
