"""Picks from around the modes, for prompts so long that the posterior over frames is a few sharp peaks."""

import math

import numpy as np
from scipy.special import gammaln

from ...kernels import Backend
from ...kernels.counter import derive
from ...kernels.numba_backend import example_order, normals, uniforms
from ...priors import WaveletPrior
from ..cut import Cut
from ..estimate import REPLICATES
from ..weights import Weights
from .annealing import Search, freedom_of
from .chart import Chart, with_swapped_columns
from .clouds import by_index_dim
from .frames import log_volume
from .modes import Modes, best_log_mass, find_modes, starting_frames, united
from .picks import Picks, draw_given_frames, padded

_SEARCHES = 6
_WIDEST = 0.2  # root mean square angle; a wider peak is seldom alone or near a Gaussian


def pilot_length(priors: tuple[WaveletPrior, ...], effort: int) -> int:
    """Examples that are enough to tell roughly where the modes are."""
    return max(32 + 8 * freedom_of(each.dim, each.index_dim) for each in priors) * 2**effort


def peak_picks(
    kernels: Backend,
    priors: tuple[WaveletPrior, ...],
    weights: np.ndarray,
    cuts: tuple[Cut, ...],
    prompts: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    effort: int,
    pairs: int,
) -> list[Picks | None]:
    """For each prompt, `pairs` mirrored pairs a replicate; or None if its posterior is not sharp."""
    x, y = prompts
    found: list[Picks | None] = []
    for row, modes in enumerate(_confirmed_modes(kernels, priors, weights, prompts, keys, effort)):
        if modes is None:
            found.append(None)
            continue
        log_masses = [
            math.log(weights[index]) + _log_masses(kernels, cuts[index], each, x[row], y[row], keys[row])
            for index, each in modes.items()
        ]
        shares = Weights.from_log(np.concatenate(log_masses)).normalised
        variances = [np.linalg.inv(each.precision).trace(axis1=1, axis2=2) for each in modes.values()]
        sharp = shares[np.concatenate(variances) > _WIDEST**2].sum() < 1e-3
        found.append(_draw(modes, shares, row, keys[row : row + 1], pairs, effort) if sharp else None)
    return found


def _confirmed_modes(
    kernels: Backend,
    priors: tuple[WaveletPrior, ...],
    weights: np.ndarray,
    prompts: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    effort: int,
) -> list[dict[int, Modes] | None]:
    """Search again, from other examples, until the best mode has been reached twice."""
    (x, y), pending = prompts, list(range(len(keys)))
    searches: list[list[dict[int, Modes]]] = [[] for _ in keys]
    for attempt in range(_SEARCHES):
        level, own_keys = min(effort, 1) + attempt // 2, derive(keys[pending], -10 - attempt)
        orders = [example_order(x[row], y[row], key) for row, key in zip(pending, own_keys, strict=True)]
        seen = min(pilot_length(priors, level), y.shape[1])
        first = np.array(pending)[:, None], np.array([order[:seen] for order in orders])
        starts = _pilot(kernels, priors, weights, x[first], y[first], own_keys, level)
        for row, order, frames in zip(pending, orders, starts, strict=True):
            searches[row].append(
                find_modes(priors, weights, frames, x[row, order], y[row, order], seen, 8 << level)
            )
        pending = [row for row in pending if not _agree(searches[row], weights)]
        if not pending:
            break
    return [None if row in pending else united(each) for row, each in enumerate(searches)]


def _agree(searches: list[dict[int, Modes]], weights: np.ndarray) -> bool:
    best = sorted(best_log_mass(modes, weights) for modes in searches)
    return len(best) > 1 and best[-1] - best[-2] < 2


def _pilot(
    kernels: Backend,
    priors: tuple[WaveletPrior, ...],
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    keys: np.ndarray,
    effort: int,
) -> list[list[np.ndarray]]:
    """Starting frames for each prompt and component."""
    starts: list[list[np.ndarray]] = [[np.empty(0)] * len(priors) for _ in y]
    for group in by_index_dim(priors):
        own = tuple(priors[index] for index in group)
        search = Search(kernels, own, weights[group], *map(kernels.put, (x, y, derive(keys, group[0]))))
        cloud = search.anneal(search.ladder(1.0), 1, 128 << effort, 2 + 2 * effort)
        frames = kernels.get(cloud.frames).transpose(0, 3, 2, 1)
        for row, order in enumerate((-kernels.get(cloud.by_component).max(axis=1)).argsort(kind="stable")):
            for index in group:
                starts[row][index] = starting_frames(frames[row, order], 4 + 2 * effort)
    return starts


def _log_masses(
    kernels: Backend, cut: Cut, modes: Modes, x: np.ndarray, y: np.ndarray, key: np.ndarray
) -> np.ndarray:
    """Laplace's approximation under the true prior, which may rule out what its Gaussian stand-in allows."""
    draws = (
        draw_given_frames(kernels, cut, it[None], (x[None], y[None]), key[None], 64, 0.0)
        for it in modes.frames
    )
    log_weights = np.concatenate([kernels.get(each.log_weights) for each in draws])
    return Weights.from_log(log_weights).log_total + modes.log_share


def _draw(
    modes: dict[int, Modes], shares: np.ndarray, row: int, key: np.ndarray, pairs: int, effort: int
) -> Picks:
    """Student's t around each mode. A draw counts only where its own mode is the nearest, so none twice."""
    chances = np.broadcast_to(shares, (REPLICATES, len(shares)))
    chosen = Weights(chances, None).resample(uniforms(derive(key, -1), REPLICATES)[0], pairs).ravel()
    parts, start = [], 0
    for index, each in modes.items():
        own = np.flatnonzero((chosen >= start) & (chosen < start + len(each)))
        mode, (_, dim, index_dim), freedom = (
            np.repeat(chosen[own] - start, 2),
            each.frames.shape,
            each.precision.shape[1],
        )
        chance, start = shares[start + mode], start + len(each)
        if not len(own):
            continue
        degrees = 2 * freedom + 8
        gaussians = normals(derive(derive(key, -2), own), freedom + degrees)
        standard = gaussians[:, :freedom] / np.sqrt((gaussians[:, freedom:] ** 2).mean(axis=1, keepdims=True))
        standard = np.stack([standard, -standard], axis=1).reshape(len(mode), freedom)
        roots = np.linalg.cholesky(each.precision).mT / (1 + min(effort, 2) / (2 * freedom + 1))
        angles = (np.linalg.inv(roots)[mode] @ standard[..., None])[..., 0]
        log_density = (
            gammaln((degrees + freedom) / 2)
            - gammaln(degrees / 2)
            - freedom / 2 * math.log(degrees * math.pi)
            + np.linalg.slogdet(roots)[1][mode]
            - (degrees + freedom) / 2 * np.log1p((standard**2).sum(axis=1) / degrees)
        )
        frames, log_weight = Chart(each.frames[mode]).frames(angles)
        log_weight += np.log(index_dim / (2 * pairs * chance)) - log_density - log_volume(dim, index_dim)
        kept = np.einsum("sdp,jdp->sj", frames, with_swapped_columns(each.frames)).argmax(axis=1) == mode
        position = (2 * own[:, None] + [0, 1]).ravel()
        picks = Picks(
            0 * mode + row, 0 * mode + index, position // (2 * pairs), position, log_weight, padded(frames)
        )
        parts.append(picks[kept & np.isfinite(log_weight)])
    return Picks.join(parts)
