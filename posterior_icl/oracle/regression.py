"""A prompt under one cut, as a Gaussian likelihood in the drawn coefficients c."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels import Array, Backend
from ..kernels.numba_backend import series_values
from ..priors.gaussian_process import covariance_root
from .cut import Cut
from .features import BasisValues, is_sparse, sums_of_products, values_per_point

EXPANDED_UP_TO = 1e10  # whitened yᵀy below which expanding the squared residual loses under 1e-5


class Regression(ABC):
    """The log-likelihood of c is `log_scale` - half the squared residual, which is quadratic in c."""

    gram: Array  # [B, K, K]
    moment: Array  # [B, K]
    log_scale: Array  # [B]
    ranges: Array  # [2, K], the ends of each coefficient's range
    kernels: Backend
    values_per_point: int  # that `predictive` holds

    @abstractmethod
    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        """In units of the noise, at `coefficients` [b, K], where the log-likelihood has this slope."""

    @abstractmethod
    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        """Given c, g at points [b, P, d] has mean `features` @ c + `offset`, and this `variance`."""

    @abstractmethod
    def root(self, row: Array, points: Array) -> np.ndarray:
        """For one prompt, a root [P, rank] of the covariance of g at points [1, P, d], given c."""


class SeriesRegression(Regression):
    energy: Array  # [B], the squared residual at c = 0

    def __init__(self, kernels: Backend, cut: Cut, t: Array, y: Array) -> None:
        self.kernels, self.cut, self.t, self.y = kernels, cut, t, y
        self.amplitudes, self.ranges = kernels.constant(cut.amplitudes), kernels.constant(cut.ranges)
        self.values_per_point = values_per_query(cut, y.shape[1])

    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        return self.energy[rows] - (coefficients * (self.moment[rows] + slope)).sum(-1)

    def values(self, points: Array, coefficients: Array) -> tuple[Array, Any]:
        """The mean of g [B, P, M] for each of the coefficients [B, K, M], and the variance around it."""
        features, offset, variance = self.predictive(slice(None), points)
        return features @ coefficients + offset, variance

    def _tent(self, s: Array, t: Array, depth: int) -> Array:
        """Stands for the covariance of the levels from `depth` on, over its value at zero."""
        tent = 1.0
        for axis in range(s.shape[2]):
            gaps = abs(s[:, :, None, axis] - t[:, None, :, axis]) * 2.0 ** (depth + 1)
            tent = tent * self.kernels.xp.clip(1 - gaps, 0.0, None)
        return tent

    def _features(self, values: BasisValues) -> Array:
        return values.functions(self.cut.depth, self.cut.drawn) * self.amplitudes


class WhiteTail(SeriesRegression):
    def __init__(self, kernels: Backend, cut: Cut, t: Array, y: Array, gram: Array, moment: Array) -> None:
        super().__init__(kernels, cut, t, y)
        self.variance = cut.noise**2 + cut.tail_variance
        self.gram = gram * (self.amplitudes[:, None] * self.amplitudes / self.variance)
        self.moment = moment * (self.amplitudes / self.variance)
        self.energy = (y[:, None] @ y[..., None])[:, 0, 0] / self.variance
        self.log_scale = kernels.put(
            np.full(len(y), -0.5 * y.shape[1] * math.log(2 * math.pi * self.variance))
        )

    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        squares, delicate = (
            super().squared_residual(rows, coefficients, slope),
            self.energy[rows] > EXPANDED_UP_TO,
        )
        if delicate.any():
            get, series, depth = self.kernels.get, self.cut.series, self.cut.depth
            terms = np.zeros((series.basis.count(depth), int(delicate.sum())))
            terms[self.cut.drawn] = get(coefficients[delicate] * self.amplitudes).T
            t, y = get(self.t[rows[delicate]]), get(self.y[rows[delicate]])
            fitted = series_values(series.basis.synthesise(terms, depth).T, t, series.basis.axis.table, depth)
            squares[delicate] = self.kernels.put(((y - fitted) ** 2).sum(axis=1) / self.variance)
        return squares

    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        values = BasisValues(self.kernels, self.cut.series.basis, self.cut.depth, points)
        return self._features(values), 0.0, self.cut.tail_variance

    def root(self, row: Array, points: Array) -> np.ndarray:
        tent = self._tent(points, points, self.cut.depth)
        return covariance_root(self.cut.tail_variance * self.kernels.get(tent[0]))

    def values(self, points: Array, coefficients: Array) -> tuple[Array, Any]:
        cut, scaled = self.cut, coefficients * self.amplitudes[:, None]
        functions = BasisValues(self.kernels, cut.series.basis, cut.depth, points)
        return functions.combinations(cut.depth, cut.drawn, scaled), cut.tail_variance


class GaussianTail(SeriesRegression):
    def __init__(self, kernels: Backend, cut: Cut, t: Array, y: Array) -> None:
        super().__init__(kernels, cut, t, y)
        xp, examples = kernels.xp, self._at(t)
        factor = kernels.cholesky(
            self._covariance(examples, examples, _all_pairs), xp.full_like(y, cut.noise**2)
        )
        self.whitener = kernels.invert_upper(factor)
        self.features, self.targets = self.whitener.mT @ examples[2], self.whitener.mT @ y[..., None]
        self.gram, self.moment = self.features.mT @ self.features, (self.features.mT @ self.targets)[..., 0]
        self.energy = (self.targets**2).sum((1, 2))
        self.log_scale = -xp.log(xp.linalg.diagonal(factor) * math.sqrt(2 * math.pi)).sum(-1)

    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        queries = self._at(points)
        gain = self._gain(rows, queries)
        variance = self._covariance(queries, queries, _same_point)[..., 0] - (gain * gain).sum(-1)
        return queries[2] - gain @ self.features[rows], gain @ self.targets[rows], variance

    def root(self, row: Array, points: Array) -> np.ndarray:
        queries = self._at(points)
        gain = self._gain(row, queries)
        covariance = self._covariance(queries, queries, _all_pairs) - gain @ gain.mT
        return covariance_root(self.kernels.get(covariance[0]))

    def _gain(self, rows: Array, queries: Any) -> Array:
        return self._covariance(queries, self._at(self.t[rows]), _all_pairs) @ self.whitener[rows]

    def _at(self, t: Array) -> tuple[Array, BasisValues, Array]:
        assert self.cut.tail_depth is not None
        values = BasisValues(self.kernels, self.cut.series.basis, self.cut.tail_depth, t)
        return t, values, self._features(values)

    def _covariance(self, left: Any, right: Any, inner: Callable[[Array, Array], Array]) -> Array:
        """Of the tail: that of the whole series, less that of the drawn terms."""
        series, axis = self.cut.series, self.cut.series.basis.axis
        (s, at_s, features_s), (t, at_t, features_t) = left, right
        covariance = -inner(features_s * ((self.ranges[1] - self.ranges[0]) ** 2 / 12), features_t)
        for level in range(axis.coarsest, at_s.depth):
            scaling, wavelets = at_s.level_sums(at_t, level, inner)
            if level == axis.coarsest:
                covariance += series.coarse_variance * scaling
            if level >= axis.first_detail:
                covariance += series.amplitude(level) ** 2 / 3 * wavelets
        # The deepest levels matter only between points that all but coincide.
        tent = self._tent(s, t, at_s.depth) if inner is _all_pairs else 1.0
        return covariance + series.tail_variance(at_s.depth) * tent


def _all_pairs(left: Array, right: Array) -> Array:
    return left @ right.mT


def _same_point(left: Array, right: Array) -> Array:
    return (left * right).sum(-1)[..., None]


def regressions(kernels: Backend, cuts: list[Cut], t: Array, y: Array) -> list[SeriesRegression]:
    """One for each cut. Those with white tails on one basis share a single pass over the examples."""
    built: dict[Cut, SeriesRegression] = {}
    sharing = defaultdict(list)
    for cut in cuts:
        if cut.tail_depth is None:
            sharing[cut.series.basis].append(cut)
        else:
            built[cut] = GaussianTail(kernels, cut, t, y)
    for basis, group in sharing.items():
        positions = np.unique(np.concatenate([cut.drawn for cut in group]))
        gram, moment = sums_of_products(
            kernels, basis, max(cut.depth for cut in group), positions, t, y[..., None]
        )
        for cut in group:
            own = np.searchsorted(positions, cut.drawn)
            at = slice(len(own)) if own[-1] == len(own) - 1 else kernels.put(own)
            built[cut] = WhiteTail(kernels, cut, t, y, gram[:, at][:, :, at], moment[:, at, 0])
    return [built[cut] for cut in cuts]


def values_per_query(cut: Cut, n: int) -> int:
    """About how many numbers `predictive` holds for one point."""
    per_point = values_per_point(cut.series.basis, cut.tail_depth or cut.depth, len(cut.drawn))
    return per_point + n * (cut.tail_depth is not None)


def values_per_prompt(cut: Cut, n: int, queries: int) -> int:
    terms, per_point = len(cut.drawn), values_per_query(cut, n)
    if cut.tail_depth is not None:
        return terms**2 + (n + queries) * per_point
    per_example = 1 if is_sparse(cut.series.basis, cut.depth, terms, n) else per_point
    return terms**2 + queries * per_point + n * per_example // 2
