"""Running the shards of a job, here or on a Dask cluster, and saving each as it finishes."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice

import numpy as np

from ..progress import progress_bar
from .folder import ResultFolder
from .shards import Cell, Shard
from .work import Arrays, Loader, Work


def run_cells(
    cells: Sequence[Cell],
    work: Work,
    progress: bool = False,
    folder: ResultFolder | None = None,
    scheduler: str | None = None,
) -> dict[Cell, Arrays]:
    """Apply `work` to every shard, and join the shards of each cell."""
    by_cell = [list(cell.shards()) for cell in cells]
    shards = [shard for each in by_cell for shard in each]
    load: Loader = folder.load_shard if folder else lambda _: None
    if scheduler:
        from .cluster import on_cluster

        finished = on_cluster(work, shards, load, scheduler)
    else:
        finished = ((position, work(shard, load(shard))) for position, shard in enumerate(shards))

    results: list[Arrays] = [{}] * len(shards)
    look = {"leave": False, "bar_format": "{l_bar}{bar}| {elapsed}<{remaining}"}
    with progress_bar(progress, total=sum(map(_effort, shards)), **look) as bar, closing(finished):
        for position, (result, fresh) in finished:
            shard = shards[position]
            results[position] = result
            if folder and fresh:
                folder.save_shard(shard, fresh)
            bar.set_description(f"{shard.cell.case.name}, n={shard.cell.n}", refresh=False)
            bar.update(_effort(shard))

    remaining = iter(results)
    return {
        cell: _joined(list(islice(remaining, len(its)))) for cell, its in zip(cells, by_cell, strict=True)
    }


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _effort(shard: Shard) -> int:
    """Return a rough cost, so that the progress bar moves evenly."""
    return shard.count * (shard.cell.n + 10_000)
