"""The modes of the posterior over frames on a long prompt, by Gauss-Newton on ever more of its examples.

This runs on the host: modes only shape a proposal, and their matrices are few.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...batching import CPU_BUDGET, slices
from ...inference.uniform_regression import ExpectationPropagation
from ...kernels import HOST
from ..wavelet import WaveletPrior
from ..wavelet.features import project
from ..wavelet.prior import SeriesDraws
from ..wavelet.regression import WhiteTail
from ..wavelet.truncation import Truncation, resolved_truncation
from .chart import Chart, with_swapped_columns
from .frames import log_volume

_GROWTH = 4  # of the examples, from one stage to the next
_LAST_GROWTH = 6  # the most by which the last stage may grow, to save one that is nearly as long
_GAIN_ON_THE_WAY, _FINAL_GAIN = 1.0, 0.05  # in log evidence; a step that promises less is the last
_HOPELESS = 30.0  # in log evidence behind the best; on part of the data the truth trails so with odds e^-30
_LONGEST_STEP = 0.25  # in radians; the linear model of the link does not hold further
_DIFFERENCE_STEP = 1 / 8  # of the finest cell, for a link's slope
_NEAR = 0.2  # the loss of overlap between two frames, up to which their angles are good to first order
_SAME_MODE = 2.0  # standard deviations
_BUDGET = 8 * CPU_BUDGET  # few modes are left once the prompts are long, and they should go together


@dataclass(frozen=True)
class Modes:
    """J modes of one component."""

    frames: np.ndarray  # [J, d, p]
    precision: np.ndarray  # [J, D, D], in the angles of `Chart`
    log_mass: np.ndarray  # [J], a generous estimate
    gain: np.ndarray  # [J], in log evidence, expected of the latest step
    links: SeriesDraws | None = None  # the link function that was fitted at each

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Any) -> "Modes":
        links = None if self.links is None else self.links[rows]
        return Modes(self.frames[rows], self.precision[rows], self.log_mass[rows], self.gain[rows], links)

    @property
    def log_share(self) -> np.ndarray:
        """The log of the share of all frames that a mode covers, with its copy with swapped columns."""
        _, dim, index_dim = self.frames.shape
        angles = self.precision.shape[1]
        gaussian = (angles * math.log(math.tau) - np.linalg.slogdet(self.precision)[1]) / 2
        return gaussian + math.log(index_dim) - log_volume(dim, index_dim)


def starting_frames(frames: np.ndarray, count: int) -> np.ndarray:
    """Return far-apart ones of `frames` [N, d, p], sorted best first, with every choice of signs."""
    chosen = [0]
    closeness = np.zeros(len(frames))
    for _ in range(count - 1):
        for centre in with_swapped_columns(frames[chosen[-1:]]):
            closeness = np.maximum(closeness, np.abs((frames * centre).sum(axis=1)).sum(axis=1))
        chosen.append(int(closeness.argmin()))
    signs = np.array(list(itertools.product([1, -1], repeat=frames.shape[2])))
    return (frames[chosen, None] * signs[:, None]).reshape(-1, *frames.shape[1:])


def find_modes(
    prior: Any, starts: Sequence[np.ndarray], x: np.ndarray, y: np.ndarray, seen: int, most_steps: int
) -> dict[int, Modes]:
    """Return the modes of the components that stay in contention.

    `starts` has frames for each component, which came from the first `seen` examples.
    """
    modes = {index: Modes(frames, *np.zeros((3, len(frames)))) for index, frames in enumerate(starts)}
    # The first step has no link to take a Jacobian from, so it only fits one.
    idle_steps = 1
    while True:
        seen = len(y) if _LAST_GROWTH * seen > len(y) else _GROWTH * seen
        goal = _FINAL_GAIN if seen == len(y) else _GAIN_ON_THE_WAY
        moving = list(modes)
        for step in range(most_steps):
            for index in moving:
                modes[index] = _step(prior.components[index], modes[index], x[:seen], y[:seen])
            if step < idle_steps:
                continue
            modes = _in_contention(modes, prior.weights)
            moving = [index for index, each in modes.items() if each.gain.max() > goal]
            if not moving:
                break
        if seen == len(y):
            return modes
        idle_steps = 0


def _in_contention(modes: dict[int, Modes], weights: Sequence[float]) -> dict[int, Modes]:
    floor = best_log_mass(modes, weights) - _HOPELESS
    kept = {}
    for index, each in modes.items():
        distinct = _distinct(each)
        is_hopeful = distinct.log_mass + 2 * distinct.gain + math.log(weights[index]) > floor
        if is_hopeful.any():
            kept[index] = distinct[is_hopeful]
    return kept


def best_log_mass(modes: dict[int, Modes], weights: Sequence[float]) -> float:
    """Return the highest log mass that has been reached, as opposed to expected."""
    return max((each.log_mass - each.gain).max() + math.log(weights[index]) for index, each in modes.items())


def united(searches: list[dict[int, Modes]]) -> dict[int, Modes]:
    """Return the distinct modes of several searches."""
    indices = sorted({index for modes in searches for index in modes})
    return {index: _distinct(_joined([it[index] for it in searches if index in it])) for index in indices}


def _joined(parts: list[Modes]) -> Modes:
    """Return the modes of all the parts, without their links."""
    fields = ((part.frames, part.precision, part.log_mass, part.gain) for part in parts)
    return Modes(*map(np.concatenate, zip(*fields, strict=True)))  # type: ignore[arg-type]


def _step(prior: WaveletPrior, modes: Modes, x: np.ndarray, y: np.ndarray) -> Modes:
    truncation = resolved_truncation(prior.series, prior.noise, len(y))
    size = len(truncation.drawn) ** 2 + len(y) * prior.dim * prior.index_dim
    steps = [_gauss_newton(truncation, modes[part], x, y) for part in slices(len(modes), _BUDGET // size)]
    moved = _joined([part for part, _ in steps])
    coefficients = np.concatenate([links for _, links in steps])
    links = SeriesDraws(prior, prior.series.basis, truncation.depth, coefficients, None)
    return replace(moved, log_mass=moved.log_mass + moved.log_share, links=links)


def _gauss_newton(
    truncation: Truncation, modes: Modes, x: np.ndarray, y: np.ndarray
) -> tuple[Modes, np.ndarray]:
    """Fit the links, and move each frame along the Jacobian of the link that was fitted before.

    Returns:
        The moved modes with their log evidence, and the coefficients of their links' translates.
    """
    chart = Chart(modes.frames)
    t = project(x, modes.frames)
    jacobian = chart.jacobian(x, _slopes(modes.links, t) / 2)
    responses = np.broadcast_to(y, t.shape[:2]).copy()
    targets = np.concatenate([responses[..., None], jacobian], axis=2)
    gram, moments = truncation.terms.sums_of_products(HOST, t, targets)
    regression = WhiteTail(HOST, truncation, t, responses, gram, moments[..., 0])
    fit = ExpectationPropagation(regression)

    coupling = moments[..., 1:].mT * (regression.amplitudes / regression.variance)
    absorbed = HOST.solve(fit.factor, np.ascontiguousarray(coupling))  # by refitting the link
    products = jacobian.mT @ targets / regression.variance
    gradient = products[..., :1] - coupling @ fit.mean[..., None]
    precision = products[..., 1:] - absorbed @ coupling.mT + chart.dim * np.eye(chart.angle_count)
    angles = np.linalg.solve(precision, gradient)[..., 0]
    gain = (angles * gradient[..., 0]).sum(axis=1) / 2
    angles /= np.maximum(1, np.linalg.norm(angles, axis=1, keepdims=True) / _LONGEST_STEP)

    basis = truncation.series.basis
    terms = np.zeros((basis.count(truncation.depth), len(modes)))
    terms[truncation.drawn] = ((fit.mean - (angles[:, None] @ absorbed)[:, 0]) * regression.amplitudes).T
    moved = Modes(chart.frames(angles)[0], precision, fit.evidence_ceiling() + gain, gain)
    return moved, basis.synthesise(terms, truncation.depth).T


def _slopes(links: SeriesDraws | None, t: np.ndarray) -> np.ndarray:
    if links is None:
        return np.zeros_like(t)
    step = _DIFFERENCE_STEP * 2.0**-links.depth
    differences = [
        links(np.minimum(t + shift, 1)) - links(np.maximum(t - shift, 0))
        for shift in step * np.eye(t.shape[2])
    ]
    return np.stack(differences, axis=-1) / (2 * step)


def _distinct(modes: Modes) -> Modes:
    """Return the modes, best first, without those that lie within a better one."""
    modes = modes[np.argsort(modes.gain - modes.log_mass, kind="stable")]
    index_dim = modes.frames.shape[2]
    others = with_swapped_columns(modes.frames)
    angles = Chart(modes.frames).angles(others)
    is_near = np.einsum("jdp,mdp->jm", modes.frames, others) > index_dim - _NEAR
    is_same = is_near & (((angles @ modes.precision) * angles).sum(axis=-1) < _SAME_MODE**2)
    return modes[~np.triu(is_same.reshape(len(modes), index_dim, -1).any(axis=1), 1).any(axis=0)]
