"""The hot loops, once in numba and once in torch, behind one interface."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import numpy as np

from ..checks import one_of
from . import numba_backend

Array = Any  # a NumPy array or a tensor, as the backend has it


class Backend(Protocol):
    """The kernels of one backend, in float64. Their namesakes in `numba_backend` give the shapes."""

    xp: Any  # the namespace of its arrays
    budget: int  # how many values the arrays of one batch should hold

    # The kernels that serve one family are a module of the same name in each backend.
    labels: Any
    networks: Any
    trees: Any

    def put(self, array: np.ndarray) -> Array: ...
    def constant(self, array: np.ndarray) -> Array: ...  # `put`, for an array that never changes
    def get(self, array: Array) -> np.ndarray: ...
    def full(self, shape: tuple[int, ...], value: float) -> Array: ...
    def job_count(self) -> int: ...  # how many jobs run at once
    def map_jobs(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]: ...

    def derive(self, keys: Array, positions: Any) -> Array: ...
    def take(self, values: Array, positions: Array) -> Array: ...
    def uniforms(self, keys: Array, count: int) -> Array: ...
    def normals(self, keys: Array, count: int) -> Array: ...
    def translate_values(self, t: Array, table: Array, level: int) -> Array: ...
    def gram(self, t: Array, y: Array, table: Array, level: int, period: int) -> Array: ...
    def cholesky(self, matrices: Array, diagonal: Array) -> Array: ...
    def solve(self, factors: Array, vectors: Array) -> Array: ...
    def whiten(self, factors: Array, vectors: Array) -> Array: ...
    def scatter_sum(self, values: Array, cells: Array, size: int) -> Array: ...
    def invert_upper(self, factors: Array) -> Array: ...
    def match_sites(self, state: Array, ranges: Array) -> Array: ...
    def draw_block(
        self,
        factor: Array,
        coordinates: Array,
        start: int,
        stop: int,
        keys: Array,
        particles: int,
        draws: Array,
        log_weights: Array,
    ) -> None: ...
    def correlations(self, left: Array, right: Array, smoothness: float) -> Array: ...
    def pool_moments(self, pool: Array, factors: Array) -> tuple[Array, Array]: ...
    def locate(self, t: Array, table: Array, level: int) -> Any: ...
    def as_located(self, features: Array) -> Any: ...
    def weigh(
        self, coefficients: Array, examples: Any, y: Array, queries: Any, noise: float, best: Array
    ) -> Array: ...
    def weigh_projected(
        self, functions: Any, x: Array, y: Array, x_query: Array, noise: float, best: Array
    ) -> Array: ...
    def direction_evidence(
        self,
        frames: Array,
        x: Array,
        y: Array,
        table: Array,
        priors: Array,
        precisions: Array,
        constants: Array,
        with_force: bool,
    ) -> tuple[Array, Array]: ...


HOST = cast(Backend, numba_backend)


def select_backend(backend: str, device: object) -> Backend:
    """Return the backend of this name. "auto" is numba on the CPU and torch anywhere else."""
    on_cpu = str(device).partition(":")[0] == "cpu"
    if one_of("backend", backend, ("auto", "numba", "torch", "fused")) == "numba" and not on_cpu:
        raise ValueError(f'backend="numba" runs on the CPU only; use backend="torch" for device {device!r}')
    if on_cpu and backend in ("auto", "numba"):
        return HOST
    from .torch_backend import TorchBackend

    return TorchBackend(str(device), backend == "fused")
