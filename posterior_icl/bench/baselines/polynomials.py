"""Least squares on Legendre polynomials, with the number of terms chosen by GCV."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

_GCV_PENALTY = 1.4  # plain GCV (1.0) now and then interpolates a short prompt
_ROWS_AT_ONCE = 4096


def term_count(dim: int, degree: int) -> int:
    """Return the number of polynomials in `dim` variables up to a total degree."""
    return math.comb(dim + degree, dim)


@functools.cache
def exponents(dim: int, terms: int) -> np.ndarray:
    """Return the degree along each axis of the first `terms` polynomials, lowest total first."""
    monomials = itertools.chain.from_iterable(
        itertools.combinations_with_replacement(range(dim), degree) for degree in itertools.count()
    )
    first = itertools.islice(monomials, terms)
    return np.array([[axes.count(axis) for axis in range(dim)] for axes in first])


def features(x: np.ndarray, terms: int) -> np.ndarray:
    """Evaluate products of Legendre polynomials on the unit box: [B, n, d] to [B, terms, n]."""
    factors = (
        np.moveaxis(legendre.legvander(2 * x[..., axis] - 1, degrees.max()), -1, 0)[degrees]
        for axis, degrees in enumerate(exponents(x.shape[-1], terms).T)
    )
    return functools.reduce(np.multiply, factors).swapaxes(0, 1)


def regularised(gram: np.ndarray) -> np.ndarray:
    """Return a batch of Gram matrices made just positive definite, for tied or clustered inputs."""
    diagonal = np.diagonal(gram, axis1=1, axis2=2)
    return gram + (1e-11 * diagonal + 1e-14)[:, None] * np.eye(gram.shape[-1])


def gcv(residual: np.ndarray, observations: np.ndarray | int, parameters: np.ndarray) -> np.ndarray:
    """Return the generalised cross-validation score; infinite where nothing is left to validate on."""
    spare = observations - _GCV_PENALTY * parameters
    return np.where(spare >= 1, residual / np.maximum(spare, 1) ** 2, np.inf)


@dataclass(frozen=True)
class PolynomialFit:
    """A fit holds one polynomial a prompt, with its GCV score."""

    coefficients: np.ndarray  # [B, terms]
    score: np.ndarray  # [B]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        terms = self.coefficients.shape[1]
        return np.einsum("bk,bkn->bn", self.coefficients, features(x, terms))


def fit_polynomial(
    x: np.ndarray,
    y: np.ndarray,
    terms: int,
    *,
    weights: np.ndarray | None = None,
    select: bool = True,
    spent: int = 0,
) -> PolynomialFit:
    """Fit `terms` terms, or with `select` as many of the leading ones as GCV prefers.

    `spent` counts the parameters that were already fitted to the same data.
    """
    weights = np.ones_like(y) if weights is None else weights
    gram = np.zeros((len(y), terms + 1, terms + 1))
    for start in range(0, y.shape[1], _ROWS_AT_ONCE):
        rows = np.s_[:, start : start + _ROWS_AT_ONCE]
        design = np.concatenate([features(x[rows], terms), y[rows][:, None]], axis=1)
        design *= np.sqrt(weights[rows])[:, None]
        gram += design @ design.mT
    # With y as the last column, the last row of the factor holds y in an orthonormalised basis,
    # so one factorisation gives the residual of every nested model.
    factor = np.linalg.cholesky(regularised(gram))
    rotated = factor[:, -1]
    residuals = np.cumsum(rotated[:, :0:-1] ** 2, axis=1)[:, ::-1]
    sizes = np.arange(1, terms + 1)
    scores = gcv(residuals, np.count_nonzero(weights, axis=1)[:, None], sizes + spent)
    last = scores.argmin(axis=1) if select else np.full(len(y), terms - 1)
    kept = rotated[:, :-1] * (sizes <= last[:, None] + 1)
    coefficients = np.linalg.solve(factor[:, :-1, :-1].mT, kept[..., None])[..., 0]
    return PolynomialFit(coefficients, scores[np.arange(len(y)), last])


def clip_to_responses(prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Keep a polynomial near the range of y, where it would otherwise explode between examples."""
    low = y.min(axis=1, keepdims=True)
    high = y.max(axis=1, keepdims=True)
    margin = (high - low) / 4
    return np.clip(prediction, low - margin, high + margin)
