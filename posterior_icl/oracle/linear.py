"""The sampler for a component that is linear in its coefficients: Besov or Barron."""

import math

import numpy as np

from ..batching import slices
from ..kernels import Array
from ..kernels.counter import derive
from .atoms import Atoms
from .estimate import REPLICATES
from .proposal import Proposal
from .regression import Regression
from .rounds import Batch
from .sweep import sweep
from .weights import Weights

_MAX_DRAWN_VALUES = 2**26


class LinearSampler:
    """Holds, for each prompt of a batch, what its latest call to `sample` found."""

    runs, slack = REPLICATES, 1.0

    def __init__(self, regression: Regression, batch: Batch) -> None:
        self.regression, self.kernels, self.points, self.keys = (
            regression,
            batch.kernels,
            batch.points,
            batch.keys,
        )
        self.proposal = Proposal(regression)
        xp, (prompts, terms) = self.kernels.xp, regression.moment.shape
        self.ceiling = self.kernels.get(self.proposal.evidence_ceiling(self.kernels.put(np.arange(prompts))))
        self.log_evidence = np.full((prompts, 1, REPLICATES), -np.inf)
        self.ess, self.squared_residual = np.ones((prompts, 1)), np.zeros((prompts, 1))
        self.means = xp.zeros((prompts, terms, REPLICATES), dtype=xp.float64, device=regression.gram.device)
        self.within = xp.empty_like(regression.gram)
        self.first_particles = 16 * math.ceil(1.6 / batch.tolerance**2 / (16 * REPLICATES))
        self.values_per_point = regression.values_per_point

    def draws(self, effort: int) -> int:
        return REPLICATES * self.first_particles * 4**effort

    def can_afford(self, effort: int) -> bool:
        return effort == 0 or self.draws(effort) * self.means.shape[1] <= _MAX_DRAWN_VALUES

    def sample(self, rows: np.ndarray, effort: int) -> None:
        put, get, xp = self.kernels.put, self.kernels.get, self.kernels.xp
        self.proposal.refine(put(rows), 0.2 / (1 + 3 * effort), 30 + 70 * effort)
        particles = self.draws(effort) // REPLICATES
        log_likelihood, squares = map(get, self.proposal.log_likelihood(put(rows)))
        self.squared_residual[rows, 0] = squares
        for part in slices(len(rows), self.kernels.budget // (2 * self.draws(effort) * self.means.shape[1])):
            here, (offsets, log_weights) = put(rows[part]), self._sweep(rows[part], effort)
            in_run = Weights.from_log(log_weights)
            overall = Weights.from_log(log_weights.reshape(len(here), -1))
            means = (offsets.swapaxes(1, 2) @ in_run.normalised[..., None])[..., 0].mT
            offsets -= means[..., None]
            spread = offsets.reshape(*offsets.shape[:2], -1)
            spread *= xp.sqrt(overall.normalised)[:, None]
            self.means[here], self.within[here] = (
                self.proposal.mean[here][..., None] + means,
                spread @ spread.mT,
            )
            self.log_evidence[rows[part], 0] = get(in_run.log_total) + (
                log_likelihood[part, None] - math.log(particles)
            )
            self.ess[rows[part], 0] = get(overall.ess)

    def _sweep(self, rows: np.ndarray, effort: int) -> tuple[Array, Array]:
        here, keys = self.kernels.put(rows), self.kernels.put(derive(self.keys[rows], effort))
        return sweep(self.proposal, here, keys, REPLICATES, self.draws(effort) // REPLICATES)

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        put, get, regression = self.kernels.put, self.kernels.get, self.regression
        here, (offsets, log_weights) = put(np.array([row])), self._sweep(np.array([row]), effort)
        coefficients = self.proposal.mean[row][:, None] + offsets.reshape(offsets.shape[1], -1)
        log_weights = get(log_weights.reshape(-1) + self.proposal.log_likelihood(here)[0])

        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            features, offset, variance = regression.predictive(here, put(x[None]))
            means = features @ coefficients[:, put(chosen)] + offset
            return get(means[0].mT), get(variance + 0 * means[..., 0])

        def root(run: int, x: np.ndarray) -> np.ndarray:
            return regression.root(here, put(x[None]))

        return [Atoms(log_weights - math.log(len(log_weights)), moments, root, len(log_weights))]

    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        here, points = self.kernels.put(rows), self.kernels.put(self.points[rows, part])
        features, offset, variance = self.regression.predictive(here, points)
        within = ((features @ self.within[here]) * features).sum(-1) + variance
        means = (features @ self.means[here] + offset).mT
        return self.kernels.get(means)[:, None], self.kernels.get(within)[:, None]
