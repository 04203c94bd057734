"""The output folder of a run that writes tables: whose it is, its finished shards, and its results."""

import itertools
import json
import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from llvmlite import binding as llvm

from ..digests import digest
from ..files import atomic_path, open_arrays
from ..run_folder import ADVICE, LOCK_FILE, RunFolder
from ..threads import thread_count
from ..version import __version__
from .shards import Shard
from .work import Saved, library_versions

FOLDER_FORMAT = 2  # of run.json and the shards
TABLE_FORMAT = 1

_FIGURES = (
    "risk",
    "ratio",
    "adaptation",
    "figure2",
    "figure3",
    "prompt",
    "smoothness",
    "construction",
    "audit",
)
_FORMULA_START = r"^(?=\s*[=+\-@])"


class ResultFolder(RunFolder):
    """This folder holds one run, which the `settings` in its run.json identify."""

    def __init__(self, path: Path, settings: dict[str, Any], notes: list[str] | None = None) -> None:
        super().__init__(path, "run.json")
        self._settings = json.loads(json.dumps(settings))
        self._notes = notes or []

    def check(self) -> None:
        """Refuse unless the folder is empty or holds a run that agrees with every one of the settings."""
        self.refuse_foreign_files()
        if not self.record.exists():
            return
        try:
            record = json.loads(self.record.read_text(encoding="utf-8"))
            saved = _migrated(record["format"], dict(record["settings"]), self._settings)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.record} is not the record of a run ({error}); {ADVICE}") from error
        if differing := [key for key, wanted in self._settings.items() if saved.get(key) != wanted]:
            raise ValueError(f"{self.path} holds a run that differs in {', '.join(differing)}; {ADVICE}")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the folder for this run, and write run.json unless the run is resuming."""
        self.check()  # a folder that is refused does not even get a lock file
        with self.locked():
            self.check()
            if not self.record.exists():
                self._write_record()
            yield

    def publish(self, tables: Mapping[str, pd.DataFrame]) -> Path | None:
        """Write the tables. If the folder has others, move them to a new subfolder and return its path."""
        texts = {self.path / f"{name}.csv": _as_csv(table) for name, table in tables.items()}
        changed = any(path.exists() and path.read_bytes() != text for path, text in texts.items())
        earlier = self._set_aside(list(texts)) if changed else None
        self._write_record()
        for path, text in texts.items():
            _write(path, text)
        return earlier

    def _set_aside(self, tables: list[Path]) -> Path:
        candidates = (self.path / "earlier" / str(number) for number in itertools.count(1))
        earlier = next(path for path in candidates if not path.exists())
        earlier.mkdir(parents=True)
        shutil.copy(self.record, earlier)
        figures = [self.path / f"{stem}.{suffix}" for stem in _FIGURES for suffix in ("png", "pdf")]
        for path in filter(Path.exists, [*figures, *tables]):
            path.replace(earlier / path.name)
        return earlier

    def discard(self) -> None:
        """Delete what the run wrote, and the folder too if it holds nothing else. Call it while locked."""
        shutil.rmtree(self.path / "shards", ignore_errors=True)
        self.record.unlink()
        with suppress(OSError):
            (self.path / LOCK_FILE).unlink()
            self.path.rmdir()

    def _write_record(self) -> None:
        record = {"format": FOLDER_FORMAT, "version": __version__, "settings": self._settings}
        record |= {"notes": self._notes, **_environment()}
        _write(self.record, (json.dumps(record, indent=2) + "\n").encode())

    def _shard_path(self, shard: Shard) -> Path:
        return self.path / "shards" / f"{digest(shard.cell.case.name)}-{shard.cell.n}-{shard.position}.npz"

    def save_shard(self, shard: Shard, saved: Saved) -> None:
        stamp, arrays = saved
        path = self._shard_path(shard)
        path.parent.mkdir(exist_ok=True)
        with atomic_path(path) as partial:
            np.savez(partial, *arrays.values(), format=FOLDER_FORMAT, stamp=stamp, names=list(arrays))

    def load_shard(self, shard: Shard) -> Saved | None:
        path = self._shard_path(shard)
        if not path.exists():
            return None
        with open_arrays(path, "a shard of this run; delete it and run the same command again") as saved:
            if saved["format"] != FOLDER_FORMAT:  # format 1 has no stamp to verify it by
                return None
            arrays = {name: saved[f"arr_{index}"] for index, name in enumerate(saved["names"].tolist())}
            return str(saved["stamp"]), arrays


def _migrated(version: int, saved: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a run.json as the present format has them."""
    if version not in (1, FOLDER_FORMAT):
        raise ValueError(f"it has format {version}, and this release reads up to {FOLDER_FORMAT}")
    if version == 1 and "predictors" in saved:
        # It kept a fingerprint beside each predictor's name, and fingerprints in the names of tests.
        saved["predictors"] = list(saved["predictors"])
        if len(saved["tests"]) == len(wanted.get("tests", ())):
            for key in ("tests", "prompts"):
                saved[key] = dict(zip(wanted[key], saved[key].values(), strict=True))
    return saved


def write_table(path: Path, table: pd.DataFrame) -> None:
    _write(path, _as_csv(table))


def _as_csv(table: pd.DataFrame) -> bytes:
    table = table.assign(format=TABLE_FORMAT)
    for column in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
        # A spreadsheet would run text that starts like a formula.
        table[column] = table[column].astype(str).str.replace(_FORMULA_START, "'", regex=True)
    return table.to_csv(index=False).encode()


def _write(path: Path, contents: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(contents)


def _environment() -> dict[str, Any]:
    hardware = {
        "platform": platform.platform(),
        "processor": llvm.get_host_cpu_name(),
        "cores": os.cpu_count(),
        "threads": thread_count(),
    }
    return {"versions": library_versions(), "hardware": hardware}
