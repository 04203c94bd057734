"""Priors that are linear in a few known features: ridge, sparse regression and a pool of tasks."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..checks import positive, whole
from ..errors import LimitError
from ..kernels.counter import derive
from ..kernels.numba_backend import normals, uniforms
from ..prompts import as_finite
from ..streams import generator
from .component import Component
from .inputs import Recorded, fingerprint

MAX_DIM, MAX_SUPPORTS = 1024, 2**18
MAX_POOL_VALUES = 2**27


class FeaturePrior(Component):
    """g(x) is `features(x)` times random coefficients."""

    def features(self, x: np.ndarray) -> np.ndarray:
        return x

    def size(self, depth: int) -> int:
        return self.dim

    @abstractmethod
    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        """[M, size]."""

    def draw(self, keys: np.ndarray, depth: int) -> "FeatureDraws":
        return FeatureDraws(self, self.coefficients(keys))


@dataclass(frozen=True)
class FeatureDraws:
    prior: FeaturePrior
    coefficients: np.ndarray  # [M, size]
    depth = 0

    def __len__(self) -> int:
        return len(self.coefficients)

    def __getitem__(self, rows: Any) -> "FeatureDraws":
        return FeatureDraws(self.prior, self.coefficients[rows])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Each function at its own points: [M, P, d] to [M, P]."""
        return (self.prior.features(x) @ self.coefficients[..., None])[..., 0]


def _checked_scales(prior: Any, dim: object) -> dict[str, Any]:
    if whole("dim", dim, 1) > MAX_DIM:
        raise LimitError(f"{type(prior).__name__} takes dim from 1 to {MAX_DIM}, not {dim}")
    scales = {name: positive(name, getattr(prior, name)) for name in ("noise", "scale")}
    return {"dim": whole("dim", dim), **scales}


@dataclass(frozen=True, eq=False)
class Linear(FeaturePrior):
    """g(x) = wᵀx with w ~ N(0, `scale`² I). Its posterior mean is ridge regression."""

    dim: int = 20
    noise: float = 0.1
    scale: float = 1.0
    inputs: Any = None

    def _checked_settings(self) -> dict[str, Any]:
        return _checked_scales(self, self.dim)

    @property
    def nonzeros(self) -> int:
        return self.dim

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return self.scale * normals(keys, self.dim)


@dataclass(frozen=True, eq=False)
class SparseLinear(FeaturePrior):
    """As `Linear`, but w is zero outside `nonzeros` coordinates, chosen uniformly."""

    dim: int = 20
    nonzeros: int = 3
    noise: float = 0.1
    scale: float = 1.0
    inputs: Any = None

    def _checked_settings(self) -> dict[str, Any]:
        checked = _checked_scales(self, self.dim) | {"nonzeros": whole("nonzeros", self.nonzeros, 1)}
        supports = math.comb(checked["dim"], checked["nonzeros"])
        if not supports:
            raise ValueError(f"nonzeros must be from 1 to dim = {self.dim}, not {self.nonzeros}")
        if supports > MAX_SUPPORTS or supports * checked["nonzeros"] ** 2 > 64 * MAX_SUPPORTS:
            raise LimitError(
                f"dim={self.dim} with nonzeros={self.nonzeros} has {supports:,} supports; the limit is "
                f"{MAX_SUPPORTS:,}, and {64 * MAX_SUPPORTS:,} for their number times nonzeros²"
            )
        return checked

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        scores = uniforms(derive(keys, -1), self.dim)
        kept = scores <= np.partition(scores, self.nonzeros - 1, axis=1)[:, self.nonzeros - 1, None]
        return self.scale * normals(keys, self.dim) * kept


@dataclass(frozen=True, eq=False)
class TaskPool(FeaturePrior):
    """g(x) = wᵀx with w uniform on a finite pool, as in Raventós et al. (arXiv:2306.15063).

    `tasks` is the pool itself, [K, d], or a number K of vectors that `pool_seed` draws from N(0, I).
    Either is multiplied by `scale`. A drawn pool starts with every smaller one of the same seed.
    """

    tasks: Any
    dim: int = None  # type: ignore[assignment]  # that of the given pool, or 8
    noise: float = 0.5
    scale: float = 1.0
    pool_seed: int = 0
    inputs: Any = None

    def _checked_settings(self) -> dict[str, Any]:
        tasks, dim = self.tasks, 8 if self.dim is None else self.dim
        if not isinstance(tasks, Recorded):
            tasks = whole("tasks", tasks, 1) if np.ndim(tasks) == 0 else as_finite("tasks", tasks).copy()
        if isinstance(tasks, np.ndarray):
            if tasks.ndim != 2 or not tasks.size or self.dim not in (None, tasks.shape[1]):
                expected = f"[K, {self.dim or 'd'}]"
                raise ValueError(f"tasks must be a number or weights {expected}, not {list(tasks.shape)}")
            dim = tasks.shape[1]
        checked = _checked_scales(self, dim)
        if (tasks * dim if isinstance(tasks, int) else np.size(tasks)) > MAX_POOL_VALUES:
            raise LimitError(f"a pool holds at most {MAX_POOL_VALUES:,} weights: tasks times dim")
        return checked | {"tasks": tasks, "pool_seed": whole("pool_seed", self.pool_seed)}

    @cached_property
    def pool(self) -> np.ndarray:
        """The weight vectors, [K, d]."""
        if isinstance(self.tasks, Recorded):
            self.tasks()
        if isinstance(self.tasks, np.ndarray):
            return self.scale * self.tasks
        return self.scale * generator(self.pool_seed, "class").standard_normal((self.tasks, self.dim))

    @cached_property
    def _described_tasks(self) -> int | str:
        if isinstance(self.tasks, np.ndarray):
            return fingerprint(self.tasks)
        return self.tasks.fingerprint if isinstance(self.tasks, Recorded) else self.tasks

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return self.pool[(uniforms(keys, 1)[:, 0] * len(self.pool)).astype(int)]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"tasks": self._described_tasks}
