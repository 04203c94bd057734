"""A prompt under one truncation, as a Gaussian likelihood in the drawn coefficients c."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...inference.gaussian import MAX_EXPANDED, covariance_root
from ...inference.uniform_regression import UNIFORM_VARIANCE, Regression
from ...kernels import Array, Backend
from ...kernels.numba_backend import series_values
from .features import Terms, TermValues, terms_of
from .truncation import Truncation


class SeriesRegression(Regression):
    """The regressions of y [B, n] on a series at the points t [B, n, p]."""

    energy: Array  # [B], the squared residual at c = 0

    def __init__(self, backend: Backend, truncation: Truncation, t: Array, y: Array) -> None:
        self.backend = backend
        self.truncation = truncation
        self.t = t
        self.y = y
        self.amplitudes = backend.constant(truncation.amplitudes)
        self.ranges = backend.constant(truncation.ranges)
        self.values_per_point = _values_per_query(truncation, y.shape[1])

    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        return self.energy[rows] - (coefficients * (self.moment[rows] + slope)).sum(-1)

    def values(self, points: Array, coefficients: Array) -> tuple[Array, Any]:
        """Return the mean of g [B, P, M] under coefficients [B, K, M], and the variance around it."""
        features, offset, variance = self.predictive(slice(None), points)
        return features @ coefficients + offset, variance

    def _term_values(self, points: Array) -> TermValues:
        return TermValues(self.backend, self.truncation.terms, points)

    def _tent(self, s: Array, t: Array, depth: int) -> Array:
        """Return a short-range correlation that stands for that of the levels from `depth` on."""
        tent = 1.0
        for axis in range(s.shape[2]):
            gaps = abs(s[:, :, None, axis] - t[:, None, :, axis]) * 2.0 ** (depth + 1)
            tent = tent * self.backend.xp.clip(1 - gaps, 0.0, None)
        return tent


class WhiteTail(SeriesRegression):
    """The terms that are not drawn count as more noise."""

    def __init__(
        self, backend: Backend, truncation: Truncation, t: Array, y: Array, gram: Array, moment: Array
    ) -> None:
        super().__init__(backend, truncation, t, y)
        self.variance = truncation.noise**2 + truncation.tail_variance
        self.gram = gram * (self.amplitudes[:, None] * self.amplitudes / self.variance)
        self.moment = moment * (self.amplitudes / self.variance)
        self.energy = (y[:, None] @ y[..., None])[:, 0, 0] / self.variance
        self.log_scale = backend.full((len(y),), -0.5 * y.shape[1] * math.log(math.tau * self.variance))

    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        squares = super().squared_residual(rows, coefficients, slope)
        is_delicate = self.energy[rows] > MAX_EXPANDED
        if is_delicate.any():
            squares[is_delicate] = self._unexpanded_squares(rows[is_delicate], coefficients[is_delicate])
        return squares

    def _unexpanded_squares(self, rows: Array, coefficients: Array) -> Array:
        get = self.backend.get
        basis = self.truncation.series.basis
        depth = self.truncation.depth
        terms = np.zeros((basis.count(depth), len(rows)))
        terms[self.truncation.drawn] = get(coefficients * self.amplitudes).T
        fitted = series_values(basis.synthesise(terms, depth).T, get(self.t[rows]), basis.axis.table, depth)
        return self.backend.put(((get(self.y[rows]) - fitted) ** 2).sum(axis=1) / self.variance)

    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        return self._term_values(points).functions() * self.amplitudes, 0.0, self.truncation.tail_variance

    def values(self, points: Array, coefficients: Array) -> tuple[Array, Any]:
        scaled = coefficients * self.amplitudes[:, None]
        return self._term_values(points).combinations(scaled), self.truncation.tail_variance

    def root(self, row: Array, points: Array) -> np.ndarray:
        tent = self._tent(points, points, self.truncation.depth)
        return covariance_root(self.truncation.tail_variance * self.backend.get(tent[0]))


class _Points(NamedTuple):
    t: Array
    values: TermValues
    features: Array


class GaussianTail(SeriesRegression):
    """The terms that are not drawn are a Gaussian process, which is integrated out."""

    def __init__(self, backend: Backend, truncation: Truncation, t: Array, y: Array) -> None:
        super().__init__(backend, truncation, t, y)
        xp = backend.xp
        examples = self._at(t)
        covariance = self._covariance(examples, examples, _all_pairs)
        factor = backend.cholesky(covariance, xp.full_like(y, truncation.noise**2))
        self.whitener = backend.invert_upper(factor)
        self.features = self.whitener.mT @ examples.features
        self.targets = self.whitener.mT @ y[..., None]
        self.gram = self.features.mT @ self.features
        self.moment = (self.features.mT @ self.targets)[..., 0]
        self.energy = (self.targets**2).sum((1, 2))
        self.log_scale = -xp.log(xp.linalg.diagonal(factor) * math.sqrt(math.tau)).sum(-1)

    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        queries = self._at(points)
        gain = self._gain(rows, queries)
        variance = self._covariance(queries, queries, _same_point)[..., 0] - (gain * gain).sum(-1)
        return queries.features - gain @ self.features[rows], gain @ self.targets[rows], variance

    def root(self, row: Array, points: Array) -> np.ndarray:
        queries = self._at(points)
        gain = self._gain(row, queries)
        covariance = self._covariance(queries, queries, _all_pairs) - gain @ gain.mT
        return covariance_root(self.backend.get(covariance[0]))

    def _gain(self, rows: Array, queries: _Points) -> Array:
        return self._covariance(queries, self._at(self.t[rows]), _all_pairs) @ self.whitener[rows]

    def _at(self, t: Array) -> _Points:
        values = self._term_values(t)
        return _Points(t, values, values.functions() * self.amplitudes)

    def _covariance(self, left: _Points, right: _Points, inner: Callable[[Array, Array], Array]) -> Array:
        """Return the tail's covariance: that of the whole series, less that of the drawn terms."""
        series = self.truncation.series
        axis = series.basis.axis
        depth = self.truncation.terms.fine_depth
        variances = UNIFORM_VARIANCE * (self.ranges[1] - self.ranges[0]) ** 2
        covariance = -inner(left.features * variances, right.features)
        for level in range(axis.coarsest, depth):
            scaling, wavelets = left.values.level_sums(right.values, level, inner)
            if level == axis.coarsest:
                covariance += series.coarse_variance * scaling
            if level >= axis.first_detail:
                covariance += series.amplitude(level) ** 2 / 3 * wavelets
        # The deepest levels matter only between points that all but coincide.
        tent = self._tent(left.t, right.t, depth) if inner is _all_pairs else 1.0
        return covariance + series.tail_variance(depth) * tent


def _all_pairs(left: Array, right: Array) -> Array:
    return left @ right.mT


def _same_point(left: Array, right: Array) -> Array:
    return (left * right).sum(-1)[..., None]


def series_regressions(
    backend: Backend, truncations: Sequence[Truncation], t: Array, y: Array
) -> list[SeriesRegression]:
    """Return one for each truncation. Those with white tails on one basis share a pass over the examples."""
    built: dict[Truncation, SeriesRegression] = {}
    by_basis = defaultdict(list)
    for truncation in truncations:
        if truncation.tail_depth is None:
            by_basis[truncation.series.basis].append(truncation)
        else:
            built[truncation] = GaussianTail(backend, truncation, t, y)
    for group in by_basis.values():
        terms = _union(tuple(each.terms for each in group))
        gram, moment = terms.sums_of_products(backend, t, y[..., None])
        for truncation in group:
            own = np.searchsorted(terms.positions, truncation.drawn)
            at = slice(len(own)) if own[-1] == len(own) - 1 else backend.put(own)
            built[truncation] = WhiteTail(backend, truncation, t, y, gram[:, at][:, :, at], moment[:, at, 0])
    return [built[each] for each in truncations]


@lru_cache(maxsize=256)
def _union(group: tuple[Terms, ...]) -> Terms:
    positions = np.unique(np.concatenate([each.positions for each in group]))
    return terms_of(group[0].basis, max(each.depth for each in group), tuple(positions.tolist()), None)


def _values_per_query(truncation: Truncation, n: int) -> int:
    return truncation.terms.values_per_point + (0 if truncation.tail_depth is None else n)


def values_per_regression(truncation: Truncation, n: int, queries: int) -> int:
    """Return about how many numbers one regression holds, while it answers so many queries at once."""
    per_point = _values_per_query(truncation, n)
    if truncation.tail_depth is not None:
        for_examples = n * per_point
    else:
        for_examples = n * (1 if truncation.terms.is_sparse(n) else per_point) // 2
    return len(truncation.drawn) ** 2 + for_examples + queries * per_point
