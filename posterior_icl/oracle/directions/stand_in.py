"""A small Gaussian model of the link function, whose evidence ranks directions cheaply.

It keeps the leading principal components of the priors and counts the rest as noise. It only steers
the search: each direction that is kept is weighed again under the true prior.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...kernels import Array, Backend, select_backend
from ...priors import WaveletPrior
from ..features import BasisValues

MAX_FEATURES = 127


@dataclass(frozen=True)
class Components:
    """Orthonormal features on a grid, and each prior's mean and covariance in them."""

    table: np.ndarray  # [cells + 1] * p + [features]
    means: np.ndarray  # [C, features]
    covariances: np.ndarray  # [C, features, features]
    variances: np.ndarray  # [C], of the whole function


@lru_cache(maxsize=16)
def principal_components(priors: tuple[WaveletPrior, ...]) -> Components:
    dim, index_dim = priors[0].dim, priors[0].index_dim
    # Linear interpolation should err by well under the noise.
    fine_enough = 2 ** math.ceil(math.log2(max(8 * math.sqrt(each.scale / each.noise) for each in priors)))
    cells = min(max(fine_enough, 64), 4096 if index_dim == 1 else 128)
    grid = np.indices((cells + 1,) * index_dim).reshape(index_dim, -1).T / cells
    inside = 1 - ((2 * grid - 1) ** 2).sum(axis=1)
    density = np.where(inside >= 0, np.abs(inside) ** ((dim - index_dim) / 2) + 0.02, 0)
    density /= density.sum()

    means, spreads, tails = zip(*(_on_grid(each, grid) for each in priors), strict=True)
    columns = np.column_stack([*means, *spreads])
    values, vectors = np.linalg.eigh(columns.T @ (columns * density[:, None]))
    kept = np.flatnonzero(values > 1e-14 * values[-1])[::-1][:MAX_FEATURES]
    table = columns @ (vectors[:, kept] / np.sqrt(values[kept]))
    projector = table.T * density
    covariances = np.stack([(projector @ each) @ (projector @ each).T for each in spreads])
    variances = np.array([(density @ each**2).sum() for each in spreads]) + tails
    table = np.ascontiguousarray(table.reshape((cells + 1,) * index_dim + (-1,)))
    return Components(table, np.array(means) @ projector.T, covariances, variances)


def _on_grid(prior: WaveletPrior, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean [G], a square root of the covariance [G, K], and the variance that it leaves out."""
    series = prior.series
    depth = max(series.basis.least_depth, 8 // prior.index_dim)
    drawn, tail = series.leading_terms(depth)
    functions = BasisValues(select_backend("numba", "cpu"), series.basis, depth, grid[None]).functions(
        depth, drawn
    )[0]
    low, high = (series.ranges(depth) * series.amplitudes(depth))[:, drawn]
    return functions @ (low + high) / 2, functions * ((high - low) / math.sqrt(12)), tail


@dataclass(frozen=True, eq=False)
class StandIn:
    """The model for prompts of one length, at the priors' noise plus some more."""

    table: np.ndarray
    priors: np.ndarray  # [C, m + 1, m + 1]: the quadratic form of the prior, bordered by its mean
    precisions: np.ndarray  # [C]
    constants: np.ndarray  # [C, 1]

    def log_evidence(self, kernels: Backend, frames: Array, x: Array, y: Array) -> Array:
        """[B, C, N]."""
        table, priors, precisions, constants = map(kernels.constant, vars(self).values())
        return kernels.direction_evidence(frames, x, y, table, priors, precisions) + constants


@lru_cache(maxsize=4096)
def stand_in(priors: tuple[WaveletPrior, ...], n: int, extra_variance: float, faintest: float) -> StandIn:
    """Keeps the features whose signal-to-noise ratio is above `faintest`."""
    found = principal_components(priors)
    noises = np.array([each.noise**2 for each in priors]) + extra_variance
    explained = np.cumsum(np.diagonal(found.covariances, axis1=1, axis2=2), axis=1)
    rests = np.maximum(found.variances[:, None] - explained, 0)
    signals = (n * np.diagonal(found.covariances, axis1=1, axis2=2) / (noises[:, None] + rests)).max(axis=0)
    count = 1 + np.flatnonzero(np.append(True, signals[1:] > faintest))[-1]
    # Well past n features, the examples cannot tell the rest from noise.
    count = min(count | 1, 2 * n + 3, len(signals) - 1 + len(signals) % 2)

    variances = noises + rests[:, count - 1]
    covariances = found.covariances[:, :count, :count] + (1e-4 * variances / max(n, 1))[
        :, None, None
    ] * np.eye(count)
    border = np.concatenate(
        [np.broadcast_to(np.eye(count), covariances.shape), found.means[:, :count, None]], axis=2
    )
    quadratic = border.mT @ np.linalg.solve(covariances, border)
    constants = -0.5 * (np.linalg.slogdet(covariances)[1] + n * np.log(2 * math.pi * variances))
    return StandIn(found.table, np.ascontiguousarray(quadratic), 1 / variances, constants[:, None])
