"""The solver for priors that are linear in independent uniform coefficients, under Gaussian noise."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..batching import map_points
from ..kernels import Array
from ..kernels.lanes import WIDTH
from .failures import Failure
from .smc import Particles, log_sum_exp
from .solver import NEGLIGIBLE_EVIDENCE, REPLICATES, Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from .uniform_regression import ExpectationPropagation, Regression, lack_of_fit

_FIRST_DRAWS = 1.6  # times 1 / tolerance², which allows for weights that are a little uneven
_DRAWS_GROWTH = 4
_MAX_DRAWN_VALUES = 2**26
# The goal and the iterations of expectation propagation. Each refinement fits more closely.
_MISMATCH, _MISMATCH_DECAY = 0.2, 3
_ITERATIONS, _MORE_ITERATIONS = 30, 70


class UniformSolver(Solver):
    """A subclass gives each component as a `Regression`. One that cannot compete is not sampled."""

    is_exact = False

    @abstractmethod
    def regressions(self, batch: Batch) -> Sequence[Regression]:
        """Return one for each component."""

    @abstractmethod
    def terms(self, plan: Any) -> int:
        """Return the most coefficients that any component has."""

    def draws(self, refinement: int) -> int:
        unit = WIDTH * REPLICATES
        return unit * math.ceil(_FIRST_DRAWS / self.tolerance**2 / unit) * _DRAWS_GROWTH**refinement

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        return self.draws(refinement) * self.terms(plan)

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return refinement == 0 or self.draws(refinement) * self.terms(plan) <= _MAX_DRAWN_VALUES

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        fits = [ExpectationPropagation(each) for each in self.regressions(batch)]
        log_weights = np.log(self.prior.weights)
        ceilings = (
            backend.get(backend.xp.stack([fit.evidence_ceiling() for fit in fits], axis=1)) + log_weights
        )
        if np.isnan(ceilings).any():
            raise Failure.SINGULAR.error()

        shape = ceilings.shape
        points = batch.x_query.shape[1]
        log_evidence = backend.full((*shape, REPLICATES), -math.inf)
        mean = backend.full((*shape, REPLICATES, points), 0.0)
        variance = backend.full((*shape, points), 0.0)
        ess, squared_residual = backend.full((2, *shape), 1.0)
        outputs = log_evidence, mean, variance, ess, squared_residual
        is_sampled = np.zeros(shape, dtype=bool)

        def sample_rivals_of(best: np.ndarray) -> None:
            floor = np.maximum(best, batch.rival_log_evidence)[:, None] - NEGLIGIBLE_EVIDENCE
            for component, is_wanted in enumerate((~is_sampled & (ceilings > floor)).T):
                if len(rows := np.flatnonzero(is_wanted)):
                    is_sampled[rows, component] = True
                    answers = self._sample(fits[component], batch, rows, component, refinement)
                    for output, answer in zip(outputs, answers, strict=True):
                        output[rows, component] = answer

        sample_rivals_of(ceilings.max(axis=1))
        if not is_sampled.all():  # the favourite may have fallen short of its ceiling, which lets others in
            sample_rivals_of(log_sum_exp(backend.get(Particles(log_evidence).log_mean) + log_weights))

        def distribution(row: int) -> list[GaussianMixture]:
            components = np.flatnonzero(is_sampled[row]).tolist()
            return [self._mixture(fits[each], batch, row, each, refinement) for each in components]

        diagnostics = Diagnostics(ess, lack_of_fit=lack_of_fit(squared_residual, batch.y.shape[1]))
        return Conditioned(log_evidence, mean, variance, diagnostics, distribution)

    def _draw(
        self, fit: ExpectationPropagation, batch: Batch, rows: np.ndarray, component: int, refinement: int
    ) -> Particles:
        backend = batch.backend
        keys = backend.derive(backend.derive(backend.put(batch.keys[rows]), component), refinement)
        return fit.sample(backend.put(rows), keys, REPLICATES, self.draws(refinement) // REPLICATES)

    def _sample(
        self, fit: ExpectationPropagation, batch: Batch, rows: np.ndarray, component: int, refinement: int
    ) -> tuple[Array, ...]:
        """Return one component's log evidence, mean, variance, effective size and squared residual."""
        backend = batch.backend
        here = backend.put(rows)
        for level in range(refinement + 1):
            fit.refine(
                here, _MISMATCH / (1 + _MISMATCH_DECAY * level), _ITERATIONS + _MORE_ITERATIONS * level
            )
        particles = self._draw(fit, batch, rows, component, refinement)
        pooled = particles.in_runs(1)

        offsets = particles.state["offsets"]
        by_run = offsets.reshape(*offsets.shape[:2], REPLICATES, -1)
        run_means = (by_run.swapaxes(1, 2) @ particles.weights[..., None])[..., 0].mT
        by_run -= run_means[..., None]  # in place, since the draws are the largest array
        offsets *= backend.xp.sqrt(pooled.weights)
        coefficients = fit.mean[here][..., None] + run_means
        at_points = partial(_moments, fit.regression, here, coefficients, offsets @ offsets.mT)
        points = backend.put(batch.x_query[rows])
        mean, variance = map_points(at_points, points, fit.regression.values_per_point, backend.budget)

        log_likelihood, squared_residual = fit.log_likelihood(here)
        return (
            particles.log_mean + log_likelihood[:, None],
            mean,
            variance,
            pooled.ess[:, 0],
            squared_residual,
        )

    def _mixture(
        self, fit: ExpectationPropagation, batch: Batch, row: int, component: int, refinement: int
    ) -> GaussianMixture:
        """Return one prompt's draws. They are made again, since those of a batch would take much memory."""
        backend = batch.backend
        here = backend.put(np.array([row]))
        particles = self._draw(fit, batch, np.array([row]), component, refinement)
        coefficients = fit.mean[row][:, None] + particles.state["offsets"][0]
        log_weights = backend.get(particles.log_weights.reshape(-1) + fit.log_likelihood(here)[0])

        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            features, offset, variance = fit.regression.predictive(here, backend.put(x[None]))
            means = features @ coefficients[:, backend.put(chosen)] + offset
            return backend.get(means[0].mT), backend.get(variance)

        def root(group: int, x: np.ndarray) -> np.ndarray:
            return fit.regression.root(here, backend.put(x[None]))

        count = len(log_weights)
        return GaussianMixture(log_weights - math.log(count), moments, root, count, component)


def _moments(
    regression: Regression, rows: Array, means: Array, covariance: Array, points: Array
) -> tuple[Array, Array]:
    """Return the moments of g from the runs' mean coefficients [b, K, R] and their covariance [b, K, K]."""
    features, offset, variance = regression.predictive(rows, points)
    within = regression.backend.xp.vecdot(features @ covariance, features)
    return (features @ means + offset).mT, within + variance
