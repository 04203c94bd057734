"""Quantiles and densities of a prompt whose solver has other Gaussians for each query."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..inference.pointwise import PointwiseMixture
from ..inference.smc import log_sum_exp
from .distribution import Distribution, Part


class PointwiseDistribution(Distribution):
    """Takes the queries one at a time if any part is a `PointwiseMixture`."""

    def __init__(self, parts: list[Part], x: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__(parts, x, rng)
        self._parts = parts
        self._is_pointwise = any(isinstance(part.mixture, PointwiseMixture) for part in self._parts)

    def quantiles(self, levels: np.ndarray, noise: bool, tolerance: float) -> np.ndarray:
        if not self._is_pointwise:
            return super().quantiles(levels, noise, tolerance)
        found = [each.quantiles(levels, noise, tolerance) for each in self._by_query()]
        return np.reshape(found, (len(self._x), len(levels)))

    def log_density(self, y: np.ndarray, tolerance: float) -> np.ndarray:
        if not self._is_pointwise:
            return super().log_density(y, tolerance)
        pairs = zip(self._by_query(), y[:, None], strict=True)
        return np.ravel([each.log_density(response, tolerance) for each, response in pairs])

    def _by_query(self) -> Iterator[Distribution]:
        log_totals = [float(log_sum_exp(part.mixture.log_weights)) for part in self._parts]
        for point in self._x:
            parts = [_at_point(*each, point) for each in zip(self._parts, log_totals, strict=True)]
            # Every query has the same random numbers, so that its answer does not depend on the others.
            yield Distribution(parts, point[None], deepcopy(self._rng))


def _at_point(part: Part, log_total: float, point: np.ndarray) -> Part:
    if not isinstance(part.mixture, PointwiseMixture):
        return part
    exact = part.mixture.at_point(point)
    return part._replace(mixture=replace(exact, log_weights=exact.log_weights + log_total))
