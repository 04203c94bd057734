"""Threading for the CPU kernels.

The kernels release the GIL and run on plain Python threads. numba's own layers are either unsafe
after a fork or unsafe from two threads, and starting the OpenMP one resets torch's thread count.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import numba
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """What `NUMBA_NUM_THREADS` or `numba.set_num_threads` asks for, without starting numba's own pool."""
    try:
        numba.threading_layer()
    except ValueError:
        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return numba.get_num_threads()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since the jobs already fill the cores.

    The setting is process-wide, so only the first of several callers changes and restores it.
    """
    with ExitStack() as stack:
        if _blas_owner.acquire(blocking=False):
            stack.callback(_blas_owner.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


_blas_owner = threading.Lock()
_worker = threading.local()


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]` on every core. Nested calls stay on their worker."""
    workers = 1 if getattr(_worker, "busy", False) else min(thread_count(), len(items))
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
