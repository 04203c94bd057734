"""A finite pool of linear tasks, whose posterior weighs every one of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..checks import whole
from ..errors import LimitError
from ..inference import Solver, uniforms
from ..prompts import as_finite
from ..streams import generator
from .coefficients import CoefficientPrior
from .inputs import Recorded
from .pool_solvers import MatchingSolver, PoolSolver

MAX_POOL_VALUES = 2**27

_USUAL_DIM = 8  # that of Raventós et al.


@dataclass(frozen=True)
class TaskPool(CoefficientPrior):
    """Linear functions g(x) = wᵀx with w uniform on a finite pool, as in Raventós et al. (arXiv:2306.15063).

    Args:
        tasks: The pool itself, [K, dim], or a number K of vectors to draw from N(0, I).
        dim: The dimension of x. By default it is that of the given pool, or 8.
        noise: The standard deviation of y - g(x), which is Gaussian. It may be 0, or a SciPy distribution.
        scale: A factor on every vector of the pool.
        pool_seed: The seed of a drawn pool, which starts with every smaller pool of the same seed.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.

    Example:
        >>> from posterior_icl import PosteriorMean, TaskPool
        >>> oracle = PosteriorMean(TaskPool([[-1.0], [1.0]]))
        >>> oracle([2.0], [1.9], [3.0]).round(3)
        array([3.])
    """

    tasks: Any
    dim: int = None  # type: ignore[assignment]
    noise: Any = 0.5
    scale: float = 1.0
    pool_seed: int = 0
    inputs: Any = None

    def checked_settings(self) -> dict[str, Any]:
        tasks = self.tasks
        dim = _USUAL_DIM if self.dim is None else self.dim
        if not isinstance(tasks, Recorded):
            tasks = whole("tasks", tasks, 1) if np.ndim(tasks) == 0 else as_finite("tasks", tasks).copy()
        if isinstance(tasks, np.ndarray):
            if tasks.ndim != 2 or not tasks.size or self.dim not in (None, tasks.shape[1]):
                expected = f"[K, {self.dim or 'd'}]"
                raise ValueError(f"tasks must be a number or weights {expected}, not {list(tasks.shape)}")
            dim = tasks.shape[1]
        checked = self._checked_sizes(dim)
        if (tasks * dim if isinstance(tasks, int) else np.size(tasks)) > MAX_POOL_VALUES:
            raise LimitError(f"a pool holds at most {MAX_POOL_VALUES:,} weights: tasks times dim")
        return checked | {"tasks": tasks, "pool_seed": whole("pool_seed", self.pool_seed)}

    @cached_property
    def pool(self) -> np.ndarray:
        """The weight vectors, [K, dim]."""
        if isinstance(self.tasks, Recorded):
            return self.tasks()
        if isinstance(self.tasks, np.ndarray):
            return self.scale * self.tasks
        return self.scale * generator(self.pool_seed, "class").standard_normal((self.tasks, self.dim))

    @cached_property
    def largest_weight(self) -> float:
        """The largest absolute value in the pool."""
        return float(max(self.pool.max(), -self.pool.min()))

    def given(self, z: np.ndarray) -> Self:
        # The copies for all the noises share one pool, which may take a gigabyte.
        fixed = object.__new__(type(self))
        vars(fixed).update(
            self._uncached(), pool=self.pool, noise=self.hyperpriors.values("noise", z[None]).item()
        )
        return fixed

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return self.pool[(uniforms(keys, 1)[:, 0] * len(self.pool)).astype(int)]

    def solver(self, tolerance: float) -> Solver:
        return (PoolSolver if self.noise else MatchingSolver)(self, tolerance)

    @cached_property
    def _description(self) -> dict[str, Any]:
        return super().describe()

    def describe(self) -> dict[str, Any]:
        return dict(self._description)  # kept, since the fingerprint of a large pool takes a second
