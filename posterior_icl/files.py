"""Writing files so that an interruption never leaves half of one, and reading arrays without running code."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it onto `path` once the block succeeds."""
    path = Path(path)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed `atomic_path` left in a folder, which no other process may be writing to."""
    for path in (*folder.glob(".partial-[0-9]*-*"), *folder.glob("shards/.partial-[0-9]*-*")):
        path.unlink()


@contextmanager
def open_arrays(path: str | os.PathLike[str], expected: str) -> Iterator[Mapping[str, np.ndarray]]:
    """Yield the arrays of an .npz file, or that of an .npy under its stem. Faults in the block name it."""
    with open(path, "rb") as file:
        try:
            saved = np.load(file, allow_pickle=False)
            yield {Path(path).stem: saved} if isinstance(saved, np.ndarray) else saved
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            cause = "it is not plain arrays" if "pickle" in str(error) else error
            raise ValueError(f"{path} is damaged or is not {expected} ({cause})") from error
