"""Expectation propagation: a Gaussian fit to the posterior, in which a *site* replaces each likelihood."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...errors import LimitError
from ...kernels import Array, Backend

_MOST_SWEEPS = 200
_CLOSE_ENOUGH = 0.03  # about the variance that stopping early adds to a log weight
_LEAST_DAMPING = 0.02
_RECOVERY = 1.25  # of the damping, after a sweep that helped
_MOST_ROUNDING = 3e-3  # in a log weight

Rows = TypeVar("Rows", bound=tuple[Any, ...])


class Regression(NamedTuple):
    """B prompts whose responses depend on f = `offsets` + `features` · z, for standard normal z."""

    features: Array  # [B, n, r]
    offsets: Array  # [B, n]
    y: Array  # [B, n]


class Fit(NamedTuple):
    """The Gaussian z = `mean` + `root` u, for standard normal u. It is the prior times the sites."""

    mean: Array  # [B, r]
    root: Array  # [B, r, r], triangular
    centres: Array  # [B, n], the mean of f at the examples
    loadings: Array  # [B, n, r], which take u to f less its mean
    slopes: Array  # [B, n], of the log of each site at its centre
    precisions: Array  # [B, n], of the sites


def rows_of(arrays: Rows, rows: Any) -> Rows:
    """Return some of the prompts of a `Regression` or a `Fit`."""
    return type(arrays)(*(each[rows] for each in arrays))


def fit_gaussian(backend: Backend, link: int, regression: Regression) -> Fit:
    """Update all the sites at once, until each prompt's have settled.

    A fit that has not settled is still a valid proposal, whose weights will show how poor it is.
    """
    xp = backend.xp
    features, offsets, y = regression
    prompts, _, size = features.shape
    identity = backend.put(np.eye(size)) + backend.full((prompts, 1, 1), 0.0)
    fit = Fit(backend.full((prompts, size), 0.0), identity, offsets, features, 0 * offsets, 0 * offsets)
    settled = Fit(*map(xp.empty_like, fit))
    rows = np.arange(prompts)
    damping = np.ones(prompts)
    last_mismatch = np.full(prompts, np.inf)
    for sweep in range(_MOST_SWEEPS + 1):
        variances = xp.vecdot(fit.loadings, fit.loadings)
        matched = backend.labels.match_sites(link, y, fit.centres, variances, fit.slopes, fit.precisions)
        slope_steps = matched[0] - fit.slopes
        precision_steps = matched[1] - fit.precisions
        shift = (slope_steps[:, None] @ fit.loadings)[:, 0]
        stretch = xp.vecdot(abs(precision_steps), variances)
        mismatch = backend.get(xp.vecdot(shift, shift) + stretch * stretch / max(size, 1))

        # Sites that overlap overshoot together, which shows as a mismatch that grows.
        damping = np.where(mismatch < last_mismatch, _RECOVERY * damping, damping / 2).clip(_LEAST_DAMPING, 1)
        last_mismatch = mismatch if sweep else last_mismatch
        is_open = (mismatch > _CLOSE_ENOUGH) & (sweep < _MOST_SWEEPS)
        if not is_open.all():
            done = np.flatnonzero(~is_open)
            for whole, part in zip(settled, fit, strict=True):
                whole[rows[done]] = part[done]
            if not is_open.any():
                break
            kept = np.flatnonzero(is_open)
            fit = rows_of(fit, kept)
            working = rows, damping, last_mismatch, features, y, slope_steps, precision_steps
            rows, damping, last_mismatch, features, y, slope_steps, precision_steps = (
                each[kept] for each in working
            )
        step = backend.put(damping[:, None])
        fit = _refit(
            backend, features, fit, fit.slopes + step * slope_steps, fit.precisions + step * precision_steps
        )
    _check_rounding(backend, settled)
    return settled


def _refit(backend: Backend, features: Array, fit: Fit, slopes: Array, precisions: Array) -> Fit:
    """Return the fit for new sites, whose `slopes` are at the old centres."""
    information = features.mT @ (precisions[..., None] * features)
    root = backend.invert_upper(backend.cholesky(information, backend.full(fit.mean.shape, 1.0)))
    loadings = features @ root
    # A step from the old mean corrects the rounding of earlier ones.
    step = ((slopes[:, None] @ features - fit.mean[:, None]) @ root).mT
    moves = (loadings @ step)[..., 0]
    mean = fit.mean + (root @ step)[..., 0]
    return Fit(mean, root, fit.centres + moves, loadings, slopes - precisions * moves, precisions)


def _check_rounding(backend: Backend, fit: Fit) -> None:
    """The weights rely on the fit being the prior times the sites, so their precisions must add up."""
    xp = backend.xp
    of_prior = xp.vecdot(fit.root, fit.root).sum(1)
    of_sites = xp.vecdot(fit.precisions, xp.vecdot(fit.loadings, fit.loadings))
    if not (abs(backend.get(of_prior + of_sites) - fit.mean.shape[1]) < _MOST_ROUNDING).all():
        raise LimitError(
            "the examples pin the function down past what float64 resolves beside the prior; standardise x, "
            "or lower scale"
        )
