"""The exact posterior under a finite pool of linear tasks, with noise and without."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..batching import slices
from ..inference import Batch, Conditioned, Diagnostics, GaussianMixture, Particles
from ..kernels import Array, Backend
from .exact_fits import TIED_UNITS, exact_fits, most_units
from .weights import QR_EXAMPLES, WeightSolver, triangular_factors

_TASKS_A_JOB = 2**17  # so that a large pool keeps every thread busy, even for one prompt
_TASKS_IN_CACHE = 2**12
_NO_RIVAL = 1e-12  # the weight of all the other tasks, beside one that is found alone


class PoolSolver(WeightSolver):
    """The likelihood-weighted moments of the whole pool."""

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        jobs = 1 + len(self.prior.pool) // _TASKS_A_JOB
        return (self.prior.dim + 1) * (min(n, QR_EXAMPLES) + self.prior.dim * jobs)

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        _, n, dim = batch.x.shape
        square = self.residual_factors(batch)
        factors = square[:, : min(n, dim)]  # the other rows do not depend on the task
        log_scale = n * self.prior.likelihood.log_peak - math.log(len(self.prior.pool))
        log_scale = log_scale - 0.5 * square[:, -1, -1] ** 2
        by_job, mass, mean, covariance = self._weigh(backend, factors)

        def distribution(row: int) -> list[GaussianMixture]:
            squares = self._squared_residuals(backend.get(factors[row]))
            return _point_masses(float(log_scale[row]) - 0.5 * squares, self.prior.pool)

        log_evidence = by_job.log_total + backend.xp.log(mass) + log_scale
        g_mean, g_variance = self.moments(batch, mean, covariance)
        return Conditioned.exact(log_evidence, g_mean, g_variance, distribution)

    def _weigh(self, backend: Backend, factors: Array) -> tuple[Particles, Array, Array, Array]:
        """Weigh each task w by exp(-‖R (w, -1)‖² / 2), for the `factors` R.

        Returns the heaviest weight in each part of the pool [B, parts], the total weight over the sum of
        those [B], and the mean [B, d] and covariance [B, d, d] of w.
        """
        xp = backend.xp
        pool = backend.constant(self.prior.pool)
        jobs = slices(len(pool), _TASKS_A_JOB)
        parts = backend.map_jobs(lambda part: backend.pool_moments(pool[part], factors), jobs)
        references, sums = (xp.stack(each, axis=1) for each in zip(*parts, strict=True))
        by_job = Particles(references)
        upper = (by_job.weights[..., None, None] * sums).sum(1)
        mass = upper[:, -1, -1]
        products = (upper + xp.triu(upper, k=1).mT) / mass[:, None, None]  # the mean of vvᵀ, for v = (w, -1)
        mean = -products[:, -1, :-1]
        return by_job, mass, mean, products[:, :-1, :-1] - mean[..., None] * mean[:, None]

    def _squared_residuals(self, factor: np.ndarray) -> np.ndarray:
        squares = np.empty(len(self.prior.pool))
        for part in slices(len(squares), _TASKS_IN_CACHE):
            residuals = factor[:, :-1] @ self.prior.pool[part].T - factor[:, -1:]
            squares[part] = np.einsum("ik,ik->k", residuals, residuals)
        return squares


class MatchingSolver(PoolSolver):
    """Without noise, the tasks that fit a prompt exactly share its posterior equally.

    Weighing the pool under noise as small as the rounding finds the best task, and shows whether another
    comes close. Only then is the pool searched again, on the host.
    """

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        count, n, dim = batch.x.shape
        factors = triangular_factors(batch.x, batch.y)[:, :n]
        rounding = np.full(count, batch.rounding)
        largest_units = _units(factors, np.full((count, 1, dim), self.prior.largest_weight), rounding)[:, 0]

        def matches(row: int) -> np.ndarray:
            """Return all the tasks that fit a prompt, [K, d]."""
            squares = self._squared_residuals(factors[row])
            (close,) = (squares <= (most_units(dim) * largest_units[row]) ** 2).nonzero()
            tasks = self.prior.pool[close]
            # The responses have the rounding errors of whichever of them is the true one.
            unit = _units(factors[row], tasks, rounding[row]).max(initial=0)
            return tasks[exact_fits(np.sqrt(squares[close]), unit, n, n, dim)] if len(tasks) else tasks

        mean = np.zeros((count, dim))
        covariance = np.zeros((count, dim, dim))
        fitting = np.zeros(count)  # how many tasks
        is_alone = np.zeros(count, dtype=bool)
        if n:
            noise = np.where(largest_units > 0, TIED_UNITS * largest_units, 1.0)
            mean, is_alone = self._best_tasks(backend, factors, noise)
            residuals = np.linalg.norm(factors[..., :-1] @ mean[..., None] - factors[..., -1:], axis=1)
            fitting[:] = exact_fits(residuals, _units(factors, mean[:, None], rounding), n, n, dim)[:, 0]
        # Prompts with no examples are all alike.
        for rows in np.flatnonzero(~is_alone)[:, None] if n else [np.arange(count)]:
            tasks = matches(rows[0])
            fitting[rows] = len(tasks)
            if len(tasks):
                mean[rows] = centre = tasks[0] + (tasks - tasks[0]).mean(axis=0)
                tasks -= centre
                covariance[rows] = tasks.T @ tasks / len(tasks)

        def distribution(row: int) -> list[GaussianMixture]:
            tasks = mean[row, None] if is_alone[row] else matches(row)
            return _point_masses(np.full(len(tasks), -math.log(len(self.prior.pool))), tasks)

        with np.errstate(divide="ignore"):
            log_evidence = np.log(fitting / len(self.prior.pool))
        g_moments = self.moments(batch, backend.put(mean), backend.put(covariance), may_be_certain=True)
        answer = Conditioned.exact(log_evidence, *g_moments, distribution)  # type: ignore[call-arg]
        return replace(answer, diagnostics=Diagnostics(surplus=n))

    def _best_tasks(
        self, backend: Backend, factors: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean task [B, d] under this `noise` [B], and whether one task has all the weight [B]."""
        whitened = backend.put(factors[:, : self.prior.dim] / noise[:, None, None])
        by_job, mass, mean, _ = self._weigh(backend, whitened)
        is_alone = mass < (1 + _NO_RIVAL) * backend.xp.max(by_job.weights, axis=1)
        return backend.get(mean), backend.get(is_alone)


def _units(factors: np.ndarray, tasks: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Return the unit [..., K] in which `exact_fits` measures the residual of each task [..., K, d]."""
    lengths = (factors**2).sum(axis=-2)
    return rounding[..., None] * np.sqrt((tasks**2 @ lengths[..., :-1, None])[..., 0] + lengths[..., -1:])


def _point_masses(log_weights: np.ndarray, tasks: np.ndarray) -> list[GaussianMixture]:
    return [GaussianMixture(log_weights, lambda chosen, x: (tasks[chosen] @ x.T, 0.0))]
