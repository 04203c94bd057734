"""A multi-index estimator: a polynomial of one or two fitted projections of x."""

from dataclasses import dataclass

import numpy as np

from .base import Baseline
from .grid import to_unit_box
from .polynomials import (
    clip_to_responses,
    features,
    fit_polynomial,
    regularised,
    term_count,
)
from .series import candidate_terms

_STEPS = 6
_SEARCH_DEGREE = 8
_FINAL_TERMS = 231


@dataclass(frozen=True)
class ProjectionPursuit(Baseline):
    """This baseline fits a polynomial of one or two linear projections of the input.

    It suits functions that vary along few directions. The projections start from moments of the data, and
    Gauss-Newton steps improve them. Generalised cross-validation chooses their number and the polynomial's
    terms. It maps x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q].

    Args:
        dim: The dimension d of the inputs.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.bench.baselines import ProjectionPursuit
        >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 3))
        >>> y = (x[:, 0] + x[:, 1]) ** 2
        >>> ProjectionPursuit(dim=3)(x, y, x_query=[[0.2, 0.3, 0.9]]).round(2)
        array([0.25])
    """

    dim: int = 5

    def _floats_per_prompt(self, n: int, queries: int) -> int:
        return (n + queries) * (min(candidate_terms(n, 2), _FINAL_TERMS) + 2 * self.dim)

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        count, n = y.shape
        centre = x.mean(axis=1, keepdims=True)
        x = x - centre
        x_query = x_query - centre
        start = _moment_directions(x, y)
        prediction = np.zeros(x_query.shape[:2])
        best_score = np.full(count, np.inf)
        for index_dim in range(1, min(2, self.dim) + 1):
            spent = index_dim * (self.dim - index_dim)
            directions = start[..., :index_dim]
            search_terms = min(term_count(index_dim, _SEARCH_DEGREE), n // 4)
            for _ in range(_STEPS if n >= 2 * spent and search_terms > index_dim else 0):
                directions = _improve(directions, x, y, search_terms)
            index, query_index = to_unit_box(x @ directions, x_query @ directions)
            terms = min(candidate_terms(n, index_dim), _FINAL_TERMS)
            link = fit_polynomial(index, y, terms, spent=spent)
            better = link.score < best_score
            prediction[better] = link(query_index)[better]
            best_score[better] = link.score[better]
        return clip_to_responses(prediction, y)


def _least_squares(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Map [B, k, n] and [B, n] to coefficients [B, k]."""
    return np.linalg.solve(regularised(design @ design.mT), design @ y[..., None])[..., 0]


def _moment_directions(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return directions [B, d, d] in order of the linear and quadratic trend of y along them."""
    slope = _least_squares(x.mT, y)[..., None]
    residual = y[..., None] - x @ slope
    variance = np.maximum(x.var(axis=1).mean(axis=1), 1e-30)[:, None, None]
    # Stein's identity, on the scale of the slope. It finds even links, which have no slope.
    curvature = x.mT @ (residual * x) / (y.shape[1] * variance**1.5)
    return np.linalg.eigh(slope @ slope.mT + curvature @ curvature).eigenvectors[..., ::-1]


def _improve(directions: np.ndarray, x: np.ndarray, y: np.ndarray, terms: int) -> np.ndarray:
    """Take one Gauss-Newton step in the directions [B, d, p] and the link together."""
    count, _, index_dim = directions.shape
    projected = x @ directions
    index, _ = to_unit_box(projected, projected)
    link = fit_polynomial(index, y, terms, select=False)
    fitted = link(index)
    nudge = 1e-6
    slopes = np.stack([link(index + nudge * axis) - fitted for axis in np.eye(index_dim)], axis=1)
    slopes /= nudge * np.maximum(np.ptp(projected, axis=1), 1e-12)[..., None]
    # Turning within the current span changes nothing that the link cannot undo.
    others = np.linalg.qr(directions, mode="complete").Q[..., index_dim:]
    turns = ((x @ others).mT[:, :, None] * slopes[:, None]).reshape(count, -1, y.shape[1])
    step = _least_squares(np.concatenate([features(index, terms), turns], axis=1), y)[:, terms:]
    turned = directions + others @ step.reshape(count, others.shape[-1], index_dim)
    return np.linalg.qr(turned).Q
