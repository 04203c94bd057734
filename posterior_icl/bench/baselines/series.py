"""The truncated least-squares series estimator."""

from dataclasses import dataclass

import numpy as np

from .base import Baseline
from .grid import Grid, to_unit_box
from .polynomials import clip_to_responses, fit_polynomial, term_count

_BINS = {1: 512, 2: 64, 3: 24}
_MOST_TERMS = {1: 96, 2: 561, 3: 560}
_MOST_TERMS_UNBINNED = 252


def candidate_terms(n: int, dim: int) -> int:
    """Return how many terms to offer GCV: more than a function of smoothness 1 to 2 has use for."""
    degree = round(6 * n ** (1 / (dim + 3)))
    return max(1, min(n // 2, term_count(dim, degree), _MOST_TERMS.get(dim, _MOST_TERMS_UNBINNED)))


@dataclass(frozen=True)
class PolynomialSeries(Baseline):
    """This baseline fits a polynomial by least squares, taking terms in order of total degree.

    It maps x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q].

    Args:
        dim: The dimension d of the inputs.
        terms: The number of terms, from 1 to 1000. By default, generalised cross-validation chooses it for
            each prompt. A fixed number cannot follow any nonparametric rate, which makes it the control of
            the rate test.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.bench.baselines import PolynomialSeries
        >>> x = np.linspace(0, 1, 20)
        >>> PolynomialSeries(terms=3)(x, x**2, x_query=[0.3, 0.5]).round(2)
        array([0.09, 0.25])
    """

    terms: int | None = None

    def __post_init__(self) -> None:
        if self.terms is not None and not 1 <= self.terms <= 1000:
            raise ValueError(f"terms must be from 1 to 1000, got {self.terms}")

    def _terms(self, n: int) -> int:
        return candidate_terms(n, self.dim) if self.terms is None else min(self.terms, n)

    def _floats_per_prompt(self, n: int, queries: int) -> int:
        rows = min(n, _BINS.get(self.dim, n) ** self.dim)
        return self._terms(n) * (rows + queries) + 4 * n

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        x, x_query = to_unit_box(x, x_query)
        n = y.shape[1]
        points = x
        means = y
        weights = None
        if self.dim in _BINS and n > _BINS[self.dim] ** self.dim:
            points, means, weights = _centroids(x, y, _BINS[self.dim])
        select = self.terms is None
        fit = fit_polynomial(points, means, self._terms(n), weights=weights, select=select)
        return clip_to_responses(fit(x_query), y)


def _centroids(x: np.ndarray, y: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
    """Return the mean x, the mean y and the count of each bin, which lose nothing where g is linear."""
    # Narrower bins at the ends: on evenly spaced points a polynomial of high degree oscillates.
    grid = Grid(np.arccos(1 - 2 * x) / np.pi, bins)
    counts = grid.total().reshape(len(y), -1)
    means = [
        grid.total(values).reshape(counts.shape) / np.maximum(counts, 1)
        for values in (y, *np.moveaxis(x, -1, 0))
    ]
    return np.stack(means[1:], axis=-1), means[0], counts
