"""A finite pool of linear tasks, whose posterior weighs every one of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..batching import slices
from ..checks import whole
from ..errors import LimitError
from ..inference import Batch, Conditioned, GaussianMixture, Particles, uniforms
from ..prompts import as_finite
from ..streams import generator
from .coefficients import QR_EXAMPLES, CoefficientPrior, WeightSolver
from .inputs import Recorded

MAX_POOL_VALUES = 2**27

_USUAL_DIM = 8  # that of Raventós et al.
_TASKS_A_JOB = 2**17  # so that a large pool keeps every thread busy, even for one prompt
_TASKS_IN_CACHE = 2**12


@dataclass(frozen=True)
class TaskPool(CoefficientPrior):
    """Linear functions g(x) = wᵀx with w uniform on a finite pool, as in Raventós et al. (arXiv:2306.15063).

    Args:
        tasks: The pool itself, [K, dim], or a number K of vectors to draw from N(0, I).
        dim: The dimension of x. By default it is that of the given pool, or 8.
        noise: The standard deviation of y - g(x), which is Gaussian.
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
    noise: float = 0.5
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

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return self.pool[(uniforms(keys, 1)[:, 0] * len(self.pool)).astype(int)]

    def solver(self, tolerance: float) -> "PoolSolver":
        return PoolSolver(self, tolerance)

    @cached_property
    def _description(self) -> dict[str, Any]:
        return super().describe()

    def describe(self) -> dict[str, Any]:
        return dict(self._description)  # kept, since the fingerprint of a large pool takes a second


class PoolSolver(WeightSolver):
    """The likelihood-weighted moments of the whole pool."""

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        jobs = 1 + len(self.prior.pool) // _TASKS_A_JOB
        return (self.prior.dim + 1) * (min(n, QR_EXAMPLES) + self.prior.dim * jobs)

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        xp = backend.xp
        _, n, dim = batch.x.shape
        pool = backend.constant(self.prior.pool)
        square = self.residual_factors(batch)
        factors = square[:, : min(n, dim)]  # the other rows do not depend on the task
        log_scale = n * self.prior.likelihood.log_peak - math.log(len(pool)) - 0.5 * square[:, -1, -1] ** 2

        jobs = slices(len(pool), _TASKS_A_JOB)
        parts = backend.map_jobs(lambda part: backend.pool_moments(pool[part], factors), jobs)
        references, sums = (xp.stack(each, axis=1) for each in zip(*parts, strict=True))
        by_job = Particles(references)
        upper = (by_job.weights[..., None, None] * sums).sum(1)
        mass = upper[:, -1, -1]
        products = (upper + xp.triu(upper, k=1).mT) / mass[:, None, None]  # the mean of vvᵀ, for v = (w, -1)
        mean = -products[:, -1, :-1]
        covariance = products[:, :-1, :-1] - mean[..., None] * mean[:, None]

        def distribution(row: int) -> list[GaussianMixture]:
            log_weights = float(log_scale[row]) - 0.5 * self._squared_residuals(backend.get(factors[row]))
            return [GaussianMixture(log_weights, lambda chosen, x: (self.prior.pool[chosen] @ x.T, 0.0))]

        log_evidence = by_job.log_total + xp.log(mass) + log_scale
        g_mean, g_variance = self.moments(batch, mean, covariance)
        return Conditioned.exact(log_evidence, g_mean, g_variance, distribution)

    def _squared_residuals(self, factor: np.ndarray) -> np.ndarray:
        squares = np.empty(len(self.prior.pool))
        for part in slices(len(squares), _TASKS_IN_CACHE):
            residuals = factor[:, :-1] @ self.prior.pool[part].T - factor[:, -1:]
            squares[part] = np.einsum("ik,ik->k", residuals, residuals)
        return squares
