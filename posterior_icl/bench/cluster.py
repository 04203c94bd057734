"""The command's side of a run on Dask. Results come back to it, so the workers need no shared folder."""

import queue
import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

from .parcel import pack
from .shards import Shard
from .work import Finished, Loader, Work

try:
    from distributed import Client, KilledWorker
except ImportError as error:
    raise ValueError("a scheduler needs Dask: install this package with its [dask] extra") from error

_IN_FLIGHT = 1024  # shards that the scheduler knows of at once
_POLL_SECONDS = 2.0
_PATIENCE_SECONDS = 30.0  # for a worker to come back after the last one has gone


def on_cluster(work: Work, shards: list[Shard], load: Loader, address: str) -> Finished:
    """Yield the position and the outcome of each shard, as the workers finish them."""
    with _connect(address) as client:
        # A task and not scattered data, which would be lost with the worker that holds it.
        parcel = client.submit(bytes, pack((work, shards)), pure=False)
        entry = _entry_point()
        waiting = enumerate(shards)
        running: dict[str, tuple[int, Any]] = {}
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        watch = _WorkerWatch(client)
        while True:
            for position, shard in islice(waiting, _IN_FLIGHT - len(running)):
                future = client.submit(entry, parcel, position, load(shard), pure=False, priority=-position)
                running[future.key] = position, future
                future.add_done_callback(done.put)
            if not running:
                return
            position, future = running.pop(watch.next_of(done).key)
            yield position, _outcome(future, shards[position])
            future.release()


def _connect(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (TypeError, RuntimeError) as error:  # how Dask reports missing or wrong credentials
        raise ValueError(f"cannot connect to {address}: {error}") from error


def _entry_point() -> Callable[..., Any]:
    """Return a local function, which travels by value and so loads whatever version a worker has."""

    def shard(parcel: bytes, position: int, saved: Any) -> Any:
        try:
            from posterior_icl.bench.parcel import unpack
        except ImportError as error:
            raise ValueError(f"a worker lacks this version of posterior-icl ({error})") from error
        work, shards = unpack(parcel)
        return work(shards[position], saved)

    return shard


def _outcome(future: Any, shard: Shard) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        raise ValueError(
            f"every worker that took {shard} died; it may need more memory, or a model may crash on it"
        ) from error
    except CancelledError as error:
        raise ConnectionError("the scheduler dropped the job; the same command resumes it") from error


class _WorkerWatch:
    """A watch waits for results, but not for workers that have all died."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # Until the first worker joins there is no deadline, since it may be in a batch queue.
        self._last_seen = time.monotonic() if client.nthreads() else None
        if self._last_seen is None:
            print("Waiting for the first Dask worker", file=sys.stderr, flush=True)

    def next_of(self, done: "queue.SimpleQueue[Any]") -> Any:
        while True:
            try:
                future = done.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._check()
            else:
                self._last_seen = time.monotonic()
                return future

    def _check(self) -> None:
        if self._client.nthreads():
            self._last_seen = time.monotonic()
        elif self._last_seen is not None and time.monotonic() - self._last_seen > _PATIENCE_SECONDS:
            raise ConnectionError(
                "all the workers have died or left; a shard may need more memory, or a model may crash on "
                "it. With new workers, the same command resumes"
            )
