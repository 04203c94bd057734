"""The folder of one run of `bench`, `export`, `train` or `construct`, and its lock."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from .files import remove_partial_files

LOCK_FILE = ".lock"
ADVICE = "choose another --out, or remove the folder"


class RunFolder:
    """This folder belongs to one run. The file `record` says which run, once it has begun."""

    def __init__(self, path: Path, record: str) -> None:
        self.path = path
        self.record = path / record

    def refuse_foreign_files(self) -> None:
        """Raise an error if the folder holds no run, but holds something other than dotfiles."""
        others = sorted(self.path.glob("[!.]*"))
        if others and not self.record.exists():
            raise ValueError(f"{self.path} holds {others[0].name} and no run to resume; {ADVICE}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep every other process out of it. The lock ends with this process."""
        self.refuse_foreign_files()
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.path / LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise ValueError(
                    f"another process is running in {self.path}; wait for it, or choose another --out"
                ) from None
            if self.record.exists():
                remove_partial_files(self.path)
            yield
