"""A prompt under a prior with finitely many features, where nothing has to be cut."""

from typing import Any

import numpy as np

from ..batching import slices
from ..kernels import Array, Backend
from ..priors import Barron
from .cut import check_precision
from .linear import LinearSampler
from .regression import Regression
from .rounds import Batch


class FiniteRegression(Regression):
    def __init__(self, kernels: Backend, prior: Barron, x: np.ndarray, y: np.ndarray) -> None:
        self.kernels, self.prior, self.x, self.y = kernels, prior, x, kernels.put(y)
        self.values_per_point = terms = prior.size(0)
        self.ranges = kernels.put(np.repeat([[-1.0], [1.0]], terms, axis=1))
        self._parts = slices(y.shape[1], max(512, kernels.budget // (len(y) * terms)))
        self.gram, self.moment = (kernels.put(np.zeros((len(y), *(terms,) * axes))) for axes in (2, 1))
        for part in self._parts:
            features = kernels.put(prior.features(x[:, part]) / prior.noise)
            self.gram += features.mT @ features
            self.moment += (self.y[:, None, part] @ features)[:, 0] / prior.noise
        self.log_scale = kernels.put(np.full(len(y), y.shape[1] * prior.noise_law.log_peak))

    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        squares, x, y = 0 * coefficients[:, 0], self.x[self.kernels.get(rows)], self.y[rows]
        for part in self._parts:
            fitted = (self.kernels.put(self.prior.features(x[:, part])) @ coefficients[..., None])[..., 0]
            squares += ((y[:, part] - fitted) ** 2).sum(-1) / self.prior.noise**2
        return squares

    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        return self.kernels.put(self.prior.features(self.kernels.get(points))), 0.0, 0.0

    def root(self, row: Array, points: Array) -> np.ndarray:
        return np.zeros((points.shape[1], 0))


class FiniteSampler(LinearSampler):
    def __init__(self, prior: Barron, batch: Batch) -> None:
        super().__init__(FiniteRegression(batch.kernels, prior, batch.x, batch.y), batch)

    @staticmethod
    def check(prior: Barron, n: int) -> None:
        check_precision(n, prior.scale, prior.noise)

    @staticmethod
    def values_per_prompt(prior: Barron, n: int, points: int, tolerance: float) -> int:
        return prior.size(0) * (prior.size(0) + n + min(points, 64))
