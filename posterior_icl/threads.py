"""Threading for the CPU kernels.

The kernels release the GIL and run on plain Python threads. numba's own layers are either unsafe
after a fork or unsafe from two threads, and starting the OpenMP one resets torch's thread count.
"""

import os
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


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside, so results do not depend on its pool."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock, self.callers, self.limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.callers:
                self.limit.enter_context(_blas().limit(limits=1))
            self.callers += 1
        try:
            yield
        finally:
            with self.lock:
                self.callers -= 1
                if not self.callers:
                    self.limit.close()


serial_blas = _SerialBlas()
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
