"""Frames from around the modes, for prompts so long that the posterior over frames is a few sharp peaks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import gammaln

from ...inference import Batch, Particles, normals, uniforms
from ...inference.smc import systematic_ancestors
from ...inference.solver import REPLICATES
from ...inference.uniform_regression import ExpectationPropagation
from ...kernels.numba_backend import derive, example_order
from ..wavelet.features import project
from ..wavelet.regression import series_regressions
from ..wavelet.truncation import Truncation
from .annealing import Annealer, on_device
from .chart import Chart, with_swapped_columns
from .frames import MAX_INDEX_DIM, angle_count, log_volume, padded
from .modes import Modes, best_log_mass, find_modes, starting_frames, united
from .surrogate import Links, cooling_schedule

_SEARCHES = 6  # after which a prompt whose best mode was never reached twice is left to annealing
_AGREEMENT = 2.0  # in log evidence, within which two searches have reached the same mode
_SEARCH_STREAM = -10  # and downwards, apart from the keys of the draws

# A first search. Each level doubles the examples, particles and steps, cools more slowly and adds starts.
_PILOT_EXAMPLES, _EXAMPLES_PER_ANGLE = 32, 8  # enough to tell roughly where the modes are
_PILOT_PARTICLES = 128
_PILOT_SIGNAL = 1.0  # the signal-to-noise ratio of the surrogate's last feature
_STARTS = 4
_NEWTON_STEPS = 8

_WIDEST = 0.2  # root mean square angle; a wider peak is seldom alone or near a Gaussian
_WIDE_SHARE = 1e-3  # of the posterior, that such peaks may hold
_EVIDENCE_DRAWS = 64  # of the coefficients, for the mass of a mode
_EVIDENCE_FIT = 0.5, 40  # the goal and the iterations of expectation propagation there
_LEAST_DEGREES = 8  # of Student's t, plus two for each angle: heavy tails that cost little


def pilot_length(groups: Sequence[Links], level: int = 0) -> int:
    """Return how many examples a search for the modes starts from."""
    angles = max(angle_count(links.dim, links.index_dim) for links in groups)
    return (_PILOT_EXAMPLES + _EXAMPLES_PER_ANGLE * angles) * 2**level


def laplace_frames(
    prior: Any, groups: Sequence[Links], batch: Batch, refinement: int, count: int
) -> tuple[Particles, np.ndarray]:
    """Draw up to `count` pairs of a frame and a component for each replicate, in NumPy arrays.

    Returns:
        The pairs, as `MultiIndexSolver` takes them, and whether each prompt's posterior is sharp [B].
        The pairs of the other prompts have no weight.
    """
    prompts = len(batch.keys)
    log_weights = np.full((prompts, REPLICATES, count), -np.inf)
    frames = np.zeros((prompts, MAX_INDEX_DIM, prior.dim, REPLICATES * count))
    component = np.zeros((prompts, REPLICATES * count))
    is_sharp = np.zeros(prompts, dtype=bool)
    # Antithetic pairs around a peak mostly need half as many frames.
    pairs = count // 2 if refinement else math.ceil(count / 4)
    for row, modes in _confirmed_modes(prior, groups, batch, refinement).items():
        shares = _shares(prior, modes, batch[np.array([row])])
        variances = np.concatenate(
            [np.linalg.inv(it.precision).trace(axis1=1, axis2=2) for it in modes.values()]
        )
        is_sharp[row] = shares[variances > _WIDEST**2].sum() < _WIDE_SHARE
        if not is_sharp[row]:
            continue
        key = batch.keys[row : row + 1]
        by_replicate = np.broadcast_to(shares, (REPLICATES, len(shares)))
        chosen = systematic_ancestors(by_replicate, uniforms(derive(key, -1), REPLICATES)[0], pairs).ravel()
        start = 0
        for index, each in modes.items():
            own = np.flatnonzero((chosen >= start) & (chosen < start + len(each)))
            if len(own):
                drawn, log_ratios = _around_modes(
                    each, chosen[own] - start, derive(derive(key, -2), own), refinement
                )
                replicate, place = np.divmod((2 * own[:, None] + [0, 1]).ravel(), 2 * pairs)
                log_weights[row, replicate, place] = log_ratios - np.log(
                    2 * pairs * shares[chosen[own]]
                ).repeat(2)
                frames[row, ..., replicate * count + place] = padded(drawn.mT)
                component[row, replicate * count + place] = index
            start += len(each)
    return Particles(log_weights, {"frames": frames, "component": component}), is_sharp


def _confirmed_modes(
    prior: Any, groups: Sequence[Links], batch: Batch, refinement: int
) -> dict[int, dict[int, Modes]]:
    """Search again, from other examples, until the best mode has been reached twice. Return those prompts."""
    pending = list(range(len(batch.keys)))
    searches: dict[int, list[dict[int, Modes]]] = {row: [] for row in pending}
    for attempt in range(_SEARCHES):
        level = min(refinement, 1) + attempt // 2
        keys = derive(batch.keys[pending], _SEARCH_STREAM - attempt)
        orders = [
            example_order(batch.x[row], batch.y[row], key) for row, key in zip(pending, keys, strict=True)
        ]
        seen = min(pilot_length(groups, level), batch.y.shape[1])
        first = np.array(pending)[:, None], np.array([order[:seen] for order in orders])
        pilot = Batch(batch.x[first], batch.y[first], batch.x_query[pending, :0], keys, batch.backend)
        for row, order, starts in zip(pending, orders, _starts(groups, on_device(pilot), level), strict=True):
            x = batch.x[row, order]
            y = batch.y[row, order]
            searches[row].append(find_modes(prior, starts, x, y, seen, _NEWTON_STEPS * 2**level))
        pending = [row for row in pending if not _agree(searches[row], prior.weights)]
        if not pending:
            break
    return {row: united(each) for row, each in searches.items() if row not in pending}


def _agree(searches: list[dict[int, Modes]], weights: Sequence[float]) -> bool:
    best = sorted(best_log_mass(modes, weights) for modes in searches)
    return len(best) > 1 and best[-1] - best[-2] < _AGREEMENT


def _starts(groups: Sequence[Links], batch: Batch, level: int) -> list[tuple[np.ndarray, ...]]:
    """Return starting frames for each prompt and component, from annealing on a few examples."""
    backend = batch.backend
    by_component: dict[int, list[np.ndarray]] = {}
    for links in groups:
        annealer = Annealer(links, backend, batch.x, batch.y, backend.derive(batch.keys, links.positions[0]))
        schedule = cooling_schedule(links, batch.y.shape[1], _PILOT_SIGNAL, 1 + level / 2)
        state = annealer.anneal(schedule, 1, _PILOT_PARTICLES * 2**level).state
        frames = backend.get(state["frames"]).transpose(0, 3, 2, 1)
        best_first = (-backend.get(state["log_joint"]).max(axis=1)).argsort(kind="stable")
        starts = [
            starting_frames(it[order], _STARTS + 2 * level)
            for it, order in zip(frames, best_first, strict=True)
        ]
        by_component |= dict.fromkeys(links.positions, starts)
    return list(zip(*(by_component[index] for index in sorted(by_component)), strict=True))


def _shares(prior: Any, modes: dict[int, Modes], prompt: Batch) -> np.ndarray:
    """Return Laplace's approximation of each mode's probability.

    It is under the true prior, which may rule out what the Gaussian model of the search allows.
    """
    placed = on_device(prompt)
    log_masses = []
    for index, each in modes.items():
        log_evidence = [_log_evidence(prompt.plan[index], frame, placed) for frame in each.frames]
        log_masses.append(math.log(prior.weights[index]) + np.array(log_evidence) + each.log_share)
    return Particles(np.concatenate(log_masses)).weights


def _log_evidence(truncation: Truncation, frame: np.ndarray, prompt: Batch) -> float:
    backend = prompt.backend
    (regression,) = series_regressions(backend, [truncation], project(prompt.x, backend.put(frame)), prompt.y)
    fit = ExpectationPropagation(regression)
    rows = backend.put(np.arange(1))
    fit.refine(rows, *_EVIDENCE_FIT)
    draws = fit.sample(rows, prompt.keys, 1, _EVIDENCE_DRAWS)
    return float(draws.log_mean[0, 0] + fit.log_likelihood(rows)[0][0])


def _around_modes(
    modes: Modes, chosen: np.ndarray, keys: np.ndarray, refinement: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw an antithetic pair from Student's t around each of the S `chosen` modes.

    Returns:
        The frames [2S, d, p], and the log of the prior's density over the proposal's. That is -inf unless a
        draw's own mode is the nearest, so that no frame counts twice.
    """
    _, dim, index_dim = modes.frames.shape
    size = modes.precision.shape[1]
    degrees = _LEAST_DEGREES + 2 * size
    gaussians = normals(keys, size + degrees)
    standard = gaussians[:, :size] / np.sqrt((gaussians[:, size:] ** 2).mean(axis=1, keepdims=True))
    standard = np.stack([standard, -standard], axis=1).reshape(2 * len(chosen), size)
    mode = chosen.repeat(2)
    widening = 1 + min(refinement, 2) / (2 * size + 1)  # a refinement means that the first fit was poor
    roots = np.linalg.cholesky(modes.precision).mT / widening
    angles = (np.linalg.inv(roots)[mode] @ standard[..., None])[..., 0]

    log_constant = (
        gammaln((degrees + size) / 2) - gammaln(degrees / 2) - size / 2 * math.log(degrees * math.pi)
    )
    log_shape = -(degrees + size) / 2 * np.log1p((standard**2).sum(axis=1) / degrees)
    log_proposal = log_constant + np.linalg.slogdet(roots)[1][mode] + log_shape
    frames, log_jacobian = Chart(modes.frames[mode]).frames(angles)
    # The copy of a mode with swapped columns is not drawn, so the mode counts for both.
    log_prior = log_jacobian + math.log(index_dim) - log_volume(dim, index_dim)
    nearest = np.einsum("sdp,jdp->sj", frames, with_swapped_columns(modes.frames)).argmax(axis=1)
    return frames, np.where(nearest == mode, log_prior - log_proposal, -np.inf)
