"""The threads that run the CPU kernels, each with a BLAS of one thread.

The kernels release the GIL and run on plain Python threads. numba's own layers are either unsafe
after a fork or unsafe from two threads, and starting the OpenMP one resets torch's thread count.
"""

import ctypes
import os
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

from .batching import slices
from .cgroups import cpu_quota

Item = TypeVar("Item")
Result = TypeVar("Result")
BlasThreads = dict[Any, int]  # the number of threads of each library

_SCANNED_AT_ONCE = 2**19
_worker = threading.local()


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _apply(settings: BlasThreads) -> None:
    for library, threads in settings.items():
        library.set_num_threads(threads)
        # From threadpoolctl 3.8, OpenBLAS ignores other threads until the one that set it lets go.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _BlasLimit:
    """The state that the threads inside `serial_blas` share.

    MKL and OpenMP keep a setting for each thread, which that thread must change and restore. Other
    libraries have one for the whole process, which only the last thread to leave may restore.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.per_thread: set[Any] = set()
        self.deferred: BlasThreads = {}

    def enter(self) -> BlasThreads:
        with self.lock:
            found = {library: library.get_num_threads() for library in _blas_libraries()}
            before = {library: threads for library, threads in found.items() if threads != 1}
            if self.holders:  # a setting for the whole process would already be 1
                self.per_thread.update(before)
            _apply(dict.fromkeys(before, 1))
            self.holders += 1
        return before

    def leave(self, before: BlasThreads) -> None:
        with self.lock:
            self.holders -= 1
            _apply({library: before[library] for library in before.keys() & self.per_thread})
            self.deferred |= {library: before[library] for library in before.keys() - self.per_thread}
            if not self.holders:
                _apply(self.deferred)
                self.deferred = {}


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):  # the thread that holds the lock would not exist in the child
    os.register_at_fork(after_in_child=lambda: setattr(_blas_limit, "lock", threading.Lock()))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Give the calling thread a BLAS of one thread, and restore the setting afterwards."""
    before = _blas_limit.enter()
    try:
        yield
    finally:
        _blas_limit.leave(before)


def thread_count() -> int:
    """Return what `NUMBA_NUM_THREADS` or `numba.set_num_threads` asks for, within the process's CPU quota."""
    try:
        numba.threading_layer()
    except ValueError:  # asking numba would start its own pool
        wanted = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    else:
        wanted = numba.get_num_threads()
    return int(min(wanted, cpu_quota()))


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], small: bool = False
) -> list[Result]:
    """Compute `[function(item) for item in items]` on every core. Nested calls stay on their worker.

    Work that is `small` in all, under a millisecond or so, is done before threads could start.
    """
    if getattr(_worker, "busy", False):
        return [function(item) for item in items]
    workers = 1 if small else min(thread_count(), len(items))
    with serial_blas():
        if workers <= 1:
            return [function(item) for item in items]
        return _map_on_workers(function, items, workers)


def _map_on_workers(function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    running: set[int] = set()

    def run(item: Item) -> Result:
        with serial_blas():
            try:
                running.add(threading.get_ident())
                return function(item)
            finally:
                running.discard(threading.get_ident())

    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "busy", True))
    try:
        return list(pool.map(run, items))
    except KeyboardInterrupt:
        # Python delivers Ctrl-C to the main thread alone, and one job can take minutes.
        pool.shutdown(wait=False, cancel_futures=True)
        for thread in map(ctypes.c_ulong, running.copy()):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def extremes(values: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest value, which are NaN if any is, and 0 if there is none."""
    flat = values.reshape(-1)
    if len(flat) <= _SCANNED_AT_ONCE:
        return (flat.min(), flat.max()) if len(flat) else (0.0, 0.0)
    parts = map_threads(lambda part: extremes(flat[part]), slices(len(flat), _SCANNED_AT_ONCE))
    return extremes(np.array(parts))
