"""A small Gaussian surrogate of the link function, whose evidence ranks frames cheaply.

It keeps the leading principal components of the priors and counts the rest as noise. It only steers
the search: each frame that is kept is weighed again under the true prior.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...inference.uniform_regression import UNIFORM_VARIANCE
from ...kernels import HOST
from ...kernels.lanes import ACROSS
from ..wavelet.features import TermValues
from ..wavelet.series import Series
from ..wavelet.truncation import Truncation
from .frames import angle_count

MAX_FEATURES = 127

_CELLS_PER_ROOT = 8  # times √(scale / noise), so that linear interpolation errs by well under the noise
_FEWEST_CELLS = 64
_MOST_CELLS = {1: 4096, 2: 128}  # on each axis, by index_dim
_TERMS_LOG2 = 8  # of each series, from which the principal components are taken
_EDGE_DENSITY = 0.02  # added to that of the projections, so that the ends of their range count too
_JITTER = 1e-4  # of a feature's posterior variance, added to its prior's to keep that invertible

_SIGNAL_ON_THE_WAY, _LAST_SIGNAL_ON_THE_WAY = 1.0, 0.4  # the signal-to-noise ratio of the last feature
_HEAT = 12  # sets the first noise, under which uniform frames keep most of their effective size
_COOLING = 4.4  # over the angles: the relative fall in the noise's variance from one step to the next


@dataclass(frozen=True)
class Links:
    """The components of a prior that have one `index_dim`, and so can share their frames."""

    positions: tuple[int, ...]  # among the prior's components
    weights: tuple[float, ...]
    series: tuple[Series, ...]
    noises: tuple[float, ...]
    dim: int
    index_dim: int


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The model for prompts of one length, at the priors' noise plus some more.

    Its fields are the arguments of `Backend.direction_evidence`.
    """

    table: np.ndarray
    priors: np.ndarray  # [C, m + 1, m + 1]: the quadratic form of the prior, bordered by its mean
    precisions: np.ndarray  # [C]
    constants: np.ndarray  # [C], with the log of each component's weight


@lru_cache(maxsize=256)
def cooling_schedule(
    links: Links, n: int, least_signal: float, fineness: float = 1.0
) -> tuple[Surrogate, ...]:
    """Return surrogates whose noise falls to the true one, which keeps the features above `least_signal`.

    `fineness` multiplies their number.
    """
    noise_variance = min(links.noises) ** 2
    angles = max(angle_count(links.dim, links.index_dim), 2)
    first_noise = _principal_components(links).variances.max() * n / (_HEAT * math.sqrt(angles))
    hottest = max(first_noise, noise_variance)
    fall = math.log1p(_COOLING / max(angles, 2 * math.sqrt(angles))) / fineness
    steps = math.ceil(math.log(hottest / noise_variance) / fall)
    variances = np.geomspace(hottest, noise_variance, 1 + steps)[:-1]
    # Features that matter only near the true noise come in by degrees.
    signals = np.clip(_LAST_SIGNAL_ON_THE_WAY * variances / noise_variance, least_signal, _SIGNAL_ON_THE_WAY)
    pairs = zip(variances - noise_variance, signals, strict=True)
    on_the_way = (_surrogate(links, n, extra_variance, signal) for extra_variance, signal in pairs)
    return (*on_the_way, _surrogate(links, n, 0, least_signal))


def _surrogate(links: Links, n: int, extra_variance: float, least_signal: float) -> Surrogate:
    principal = _principal_components(links)
    noise_variances = np.square(links.noises) + extra_variance
    by_feature = np.diagonal(principal.covariances, axis1=1, axis2=2)
    unexplained = np.maximum(principal.variances[:, None] - np.cumsum(by_feature, axis=1), 0)
    signals = (n * by_feature / (noise_variances[:, None] + unexplained)).max(axis=0)
    count = 1 + np.flatnonzero(np.append(True, signals[1:] > least_signal))[-1]
    # The kernel takes an odd number. Well past n features, the examples cannot tell the rest from noise.
    count = min(count | 1, 2 * n + 3, len(signals) - 1 + len(signals) % 2)

    variances = noise_variances + unexplained[:, count - 1]
    jitter = (_JITTER * variances / max(n, 1))[:, None, None] * np.eye(count)
    covariances = principal.covariances[:, :count, :count] + jitter
    identities = np.broadcast_to(np.eye(count), covariances.shape)
    border = np.concatenate([identities, principal.means[:, :count, None]], axis=2)
    quadratic = border.mT @ np.linalg.solve(covariances, border)
    constants = -0.5 * (np.linalg.slogdet(covariances)[1] + n * np.log(math.tau * variances))
    constants += np.log(links.weights)
    return Surrogate(principal.table, np.ascontiguousarray(quadratic), 1 / variances, constants)


@dataclass(frozen=True)
class _PrincipalComponents:
    """Orthonormal features on a grid, and each prior's mean and covariance in them."""

    table: np.ndarray  # as `Backend.direction_evidence` reads it
    means: np.ndarray  # [C, features]
    covariances: np.ndarray  # [C, features, features]
    variances: np.ndarray  # [C], of the whole function


@lru_cache(maxsize=16)
def _principal_components(links: Links) -> _PrincipalComponents:
    index_dim = links.index_dim
    ratio = max(series.scale / noise for series, noise in zip(links.series, links.noises, strict=True))
    fine_enough = 2 ** math.ceil(math.log2(_CELLS_PER_ROOT * math.sqrt(ratio)))
    cells = min(max(fine_enough, _FEWEST_CELLS), _MOST_CELLS[index_dim])
    grid = np.indices((cells + 1,) * index_dim).reshape(index_dim, -1).T / cells
    inside = 1 - ((2 * grid - 1) ** 2).sum(axis=1)
    density = np.where(inside >= 0, np.abs(inside) ** ((links.dim - index_dim) / 2) + _EDGE_DENSITY, 0)
    density /= density.sum()

    means, roots, tails = zip(*(_on_grid(series, grid) for series in links.series), strict=True)
    columns = np.column_stack([*means, *roots])
    values, vectors = np.linalg.eigh(columns.T @ (columns * density[:, None]))
    kept = np.flatnonzero(values > 1e-14 * values[-1])[::-1][:MAX_FEATURES]
    table = columns @ (vectors[:, kept] / np.sqrt(values[kept]))
    projector = table.T * density
    covariances = np.stack([(projector @ root) @ (projector @ root).T for root in roots])
    variances = np.array([(density @ root**2).sum() for root in roots]) + tails
    table = np.pad(table, [(0, 0), (0, -len(kept) % ACROSS)]).reshape(*[cells + 1] * index_dim, -1, ACROSS)
    table = np.ascontiguousarray(np.moveaxis(table, -2, 0))
    return _PrincipalComponents(table, np.array(means) @ projector.T, covariances, variances)


def _on_grid(series: Series, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the mean [G], a square root of the covariance [G, K], and the variance that it leaves out."""
    truncation = Truncation(series, 0.0, max(series.basis.least_depth, _TERMS_LOG2 // series.basis.dim))
    functions = TermValues(HOST, truncation.terms, grid[None]).functions()[0]
    low, high = truncation.ranges * truncation.amplitudes
    deviations = (high - low) * math.sqrt(UNIFORM_VARIANCE)
    return functions @ (low + high) / 2, functions * deviations, truncation.tail_variance
