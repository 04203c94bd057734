"""The output folder of one run: whose it is, its finished shards, and its tables."""

import json
import os
import platform
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from llvmlite import binding as llvm

from .. import __version__
from ..files import atomic_path
from ..threads import thread_count
from .scoring import SCORE, Scores, Shard, digest

FORMAT = 1

_LIBRARIES = ("numpy", "scipy", "numba", "torch", "pandas", "PyWavelets")
_FORMULA_START = r"^(?=\s*[=+\-@])"


class RunFolder:
    """Holds one run, which the `settings` in its run.json identify."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = path / "run.json"

    def check(self, settings: dict[str, Any]) -> None:
        """Refuse unless the folder is empty or holds a run that agrees with every key of `settings`."""
        advice = "choose another --out, or remove the folder"
        if not self._record.exists():
            if self.path.exists() and any(not it.name.startswith(".") for it in self.path.iterdir()):
                raise ValueError(f"{self.path} holds files that are not from this run; {advice}")
            return
        try:
            record = json.loads(self._record.read_text(encoding="utf-8"))
            saved = {**record["settings"], "format": record["format"], "version": record["version"]}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self._record} is not the record of a run of bench; {advice}") from error
        wanted = json.loads(json.dumps({**settings, "format": FORMAT, "version": __version__}))
        if differing := [key for key in wanted if saved.get(key) != wanted[key]]:
            raise ValueError(f"{self.path} holds a run that differs in {', '.join(differing)}; {advice}")

    def claim(self, settings: dict[str, Any], notes: list[str]) -> None:
        """Write run.json, unless this is the same run resuming."""
        self.check(settings)
        if not self._record.exists():
            record = {"format": FORMAT, "version": __version__, "settings": settings, "notes": notes}
            self.path.mkdir(parents=True, exist_ok=True)
            with atomic_path(self._record) as partial:
                partial.write_text(json.dumps(record | _environment(), indent=2) + "\n", encoding="utf-8")

    def score_once(self, shard: Shard, score: Callable[[Shard], Scores]) -> Scores:
        """The saved scores of a shard, which are computed and saved first if need be."""
        cell = shard.cell
        path = self.path / "shards" / f"{digest(cell.case.name)}-{cell.n}-{shard.position}.npz"
        if not path.exists():
            scores = score(shard)
            path.parent.mkdir(exist_ok=True)
            with atomic_path(path) as partial:
                np.savez(partial, format=FORMAT, predictors=list(scores), scores=list(scores.values()))
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                if (saved["format"], saved["scores"].dtype, saved["scores"].shape[1:]) != (
                    FORMAT,
                    SCORE,
                    (shard.count,),
                ):
                    raise ValueError("it has another format or size")
                return dict(zip(saved["predictors"].tolist(), saved["scores"], strict=True))
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is damaged; delete it and run the same command again") from error

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        table = table.assign(format=FORMAT)
        for column in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
            # A spreadsheet would run text that starts like a formula.
            table[column] = table[column].astype(str).str.replace(_FORMULA_START, "'", regex=True)
        with atomic_path(self.path / name) as partial:
            table.to_csv(partial, index=False)


def _environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES}
    hardware = {
        "platform": platform.platform(),
        "processor": llvm.get_host_cpu_name(),
        "cores": os.cpu_count(),
        "threads": thread_count(),
    }
    return {"versions": versions, "hardware": hardware}
