"""Running the shards of a job: here or on a Dask cluster, and only those that are not yet saved."""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .. import __version__
from .folder import RunFolder
from .shards import Cell, Shard

Arrays = dict[str, np.ndarray]  # each with one row a prompt
Work = Callable[[Shard], Arrays]

_IN_FLIGHT = 4096  # shards that the scheduler knows of at once


def run_cells(
    cells: Sequence[Cell],
    work: Work,
    progress: bool = False,
    folder: RunFolder | None = None,
    scheduler: str | None = None,
) -> dict[Cell, Arrays]:
    """Apply `work` to every shard, and join the shards of each cell."""
    by_cell = [list(cell.shards()) for cell in cells]
    shards = [shard for each in by_cell for shard in each]
    results = [folder.load_shard(shard) if folder else None for shard in shards]
    missing = [index for index, saved in enumerate(results) if saved is None]
    job = work, [shards[index] for index in missing]
    finished = _on_cluster(job, scheduler) if scheduler and missing else _here(job)
    bar = tqdm(
        total=sum(map(_effort, job[1])),
        disable=None if progress else True,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    )
    with bar, closing(finished):
        for position, arrays in finished:
            shard, results[missing[position]] = job[1][position], arrays
            if folder:
                folder.save_shard(shard, arrays)
            bar.set_description(f"{shard.cell.case.name}, n={shard.cell.n}", refresh=False)
            bar.update(_effort(shard))
    joined, remaining = {}, iter(results)
    for cell, each in zip(cells, by_cell, strict=True):
        parts: list[Any] = list(islice(remaining, len(each)))
        joined[cell] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return joined


def _effort(shard: Shard) -> int:
    """A rough cost, so that the progress bar moves evenly."""
    return shard.count * (shard.cell.n + 10_000)


def _run(job: tuple[Work, list[Shard]], position: int) -> tuple[int, Arrays]:
    work, shard = job[0], job[1][position]
    try:
        return position, work(shard)
    except Exception as error:
        error.add_note(
            f"on the prompts of {shard.cell.case.name} at n = {shard.cell.n}, shard {shard.position}"
        )
        raise


def _here(job: tuple[Work, list[Shard]]) -> Generator[tuple[int, Arrays], None, None]:
    for position in range(len(job[1])):
        yield _run(job, position)


def _on_cluster(job: tuple[Work, list[Shard]], address: str) -> Generator[tuple[int, Arrays], None, None]:
    """Results come back to this process, so the workers need no shared folder."""
    try:
        import cloudpickle
        from distributed import Client, as_completed
    except ImportError as error:
        raise ValueError("a scheduler needs Dask: pip install 'posterior-icl[dask]'") from error

    with Client(address, set_as_default=False) as client:
        # A task and not scattered data, which would be lost with the worker that holds it.
        shared = client.submit(_unpack, cloudpickle.dumps(job), __version__, os.getcwd(), pure=False)
        positions = iter(range(len(job[1])))

        def submit(count: int) -> list[Any]:
            return [
                client.submit(_run, shared, it, pure=False, priority=-it) for it in islice(positions, count)
            ]

        pending = as_completed(submit(_IN_FLIGHT), loop=client.loop)
        for future in pending:
            yield future.result()
            future.release()
            pending.update(submit(1))


def _unpack(payload: bytes, version: str, folder: str) -> Any:
    if version != __version__:
        raise ValueError(f"a worker has posterior-icl {__version__}, and this command is from {version}")
    if folder not in sys.path:
        sys.path.append(folder)  # where the command found the user's own modules
    try:
        return pickle.loads(payload)
    except ImportError as error:
        raise ValueError(f"a worker cannot import what the job needs ({error}); install it there") from error
