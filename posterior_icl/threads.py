"""Threading for the CPU kernels.

The kernels release the GIL and run on plain Python threads. numba's own layers are either unsafe
after a fork or unsafe from two threads, and starting the OpenMP one resets torch's thread count.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SCANNED_AT_ONCE = 2**19


def thread_count() -> int:
    """What `NUMBA_NUM_THREADS` or `numba.set_num_threads` asks for, without starting numba's own pool."""
    try:
        numba.threading_layer()
    except ValueError:
        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return numba.get_num_threads()


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since the jobs already fill the cores.

    The setting is process-wide, so only the first of several callers changes and restores it.
    """
    if not _blas_owner.acquire(blocking=False):
        yield
        return
    settings = [(library, library.get_num_threads()) for library in _blas()]
    try:
        for library, _ in settings:
            library.set_num_threads(1)
        yield
    finally:
        for library, threads in settings:
            library.set_num_threads(threads)
        _blas_owner.release()


_blas_owner = threading.Lock()
_worker = threading.local()


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], small: bool = False
) -> list[Result]:
    """`[function(item) for item in items]` on every core. Nested calls stay on their worker.

    Work that is `small` in all, under a millisecond or so, is done before threads could start.
    """
    workers = 1 if small or getattr(_worker, "busy", False) else min(thread_count(), len(items))
    with serial_blas():
        if workers <= 1:
            return [function(item) for item in items]
        pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "busy", True))
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)


def slices(count: int, largest: int) -> list[slice]:
    """Split `range(count)` into near-equal runs of at most `largest` (and at least one) items."""
    parts = -(-count // max(largest, 1))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def tapering_slices(count: int, largest: int, workers: int, fewest: int) -> list[slice]:
    """Like `slices`, but ever shorter towards the end, so that the workers finish together.

    They stay above `fewest` items, unless that would leave a worker with none.
    """
    if workers == 1:
        return slices(count, largest)
    parts, start, shortest = [], 0, max(1, min(fewest, -(-count // workers)))
    while start < count:
        size = max(shortest, min(largest, (count - start) // (workers + 1)))
        parts.append(slice(start, start := min(start + size, count)))
    return parts


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, which are NaN if any is, and 0 if there is none."""
    flat = values.reshape(-1)
    if len(flat) <= _SCANNED_AT_ONCE:
        return (flat.min(), flat.max()) if len(flat) else (0.0, 0.0)
    parts = map_threads(lambda part: extremes(flat[part]), slices(len(flat), _SCANNED_AT_ONCE))
    return extremes(np.array(parts))
