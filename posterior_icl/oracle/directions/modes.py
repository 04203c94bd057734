"""The modes of the posterior over frames on a long prompt, by Gauss-Newton on ever more of its examples."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ...batching import slices
from ...kernels import select_backend
from ...priors import WaveletPrior
from ...priors.functions import Draws, project
from ..cut import resolved_cut
from ..features import sums_of_products
from ..proposal import Proposal
from ..regression import WhiteTail
from .chart import Chart, with_swapped_columns
from .frames import log_volume

_HOST = select_backend("numba", "cpu")  # modes only shape a proposal, and their matrices are few
_GROWTH = 4
_HOPELESS = 30.0  # in log evidence behind the best; on part of the data the truth trails so with odds e^-30
_LONGEST_STEP = 0.25


@dataclass(frozen=True)
class Modes:
    """Of one component."""

    frames: np.ndarray  # [J, d, p]
    precision: np.ndarray  # [J, D, D], in the angles of `Chart`
    log_mass: np.ndarray  # [J], a generous estimate
    gain: np.ndarray  # [J], in log evidence, expected of the latest step
    links: Draws | None = None

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: np.ndarray) -> "Modes":
        links = None if self.links is None else self.links[rows]
        return Modes(self.frames[rows], self.precision[rows], self.log_mass[rows], self.gain[rows], links)

    @property
    def log_share(self) -> np.ndarray:
        """Of all frames, that the mode and its copy with swapped columns cover in effect."""
        (_, dim, index_dim), freedom = self.frames.shape, self.precision.shape[1]
        gaussian = (freedom * math.log(2 * math.pi) - np.linalg.slogdet(self.precision)[1]) / 2
        return gaussian + math.log(index_dim) - log_volume(dim, index_dim)


def starting_frames(cloud: np.ndarray, count: int) -> np.ndarray:
    """Far-apart members of a cloud [N, d, p] that is sorted best first, each with every choice of signs."""
    index_dim, chosen, closeness = cloud.shape[2], [0], np.zeros(len(cloud))
    for _ in range(count - 1):
        for centre in with_swapped_columns(cloud[chosen[-1:]]):
            closeness = np.maximum(closeness, np.abs((cloud * centre).sum(axis=1)).sum(axis=1))
        chosen.append(int(closeness.argmin()))
    signs = np.array(list(itertools.product([1, -1], repeat=index_dim)))
    return (cloud[chosen, None] * signs[:, None]).reshape(-1, *cloud.shape[1:])


def find_modes(
    priors: tuple[WaveletPrior, ...],
    weights: np.ndarray,
    starts: list[np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    seen: int,
    patience: int,
) -> dict[int, Modes]:
    """For the components that stay in contention. `starts` came from the first `seen` examples."""
    modes = {index: Modes(each, *np.zeros((3, len(each)))) for index, each in enumerate(starts)}
    while True:
        seen = len(y) if 1.5 * _GROWTH * seen > len(y) else _GROWTH * seen
        goal, moving, fresh = (0.05 if seen == len(y) else 1.0), list(modes), True
        for _ in range(patience):
            for index in moving:
                fitted = modes[index].links is not None
                modes[index], fresh = _step(priors[index], modes[index], x[:seen], y[:seen]), not fitted
            if fresh:
                continue
            best = best_log_mass(modes, weights)
            for index in modes:
                each = _distinct(modes[index])
                modes[index] = each[
                    each.log_mass + 2 * each.gain + math.log(weights[index]) > best - _HOPELESS
                ]
            modes = {index: each for index, each in modes.items() if len(each)}
            moving = [index for index, each in modes.items() if each.gain.max() > goal]
            if not moving:
                break
        if seen == len(y):
            return modes


def best_log_mass(modes: dict[int, Modes], weights: np.ndarray) -> float:
    return max((each.log_mass - each.gain).max() + math.log(weights[index]) for index, each in modes.items())


def united(searches: list[dict[int, Modes]]) -> dict[int, Modes]:
    """The distinct modes of several searches."""

    def join(parts: list[Modes]) -> Modes:
        fields = ((part.frames, part.precision, part.log_mass, part.gain) for part in parts)
        return _distinct(Modes(*map(np.concatenate, zip(*fields, strict=True))))  # type: ignore[arg-type]

    indices = sorted({index for modes in searches for index in modes})
    return {index: join([modes[index] for modes in searches if index in modes]) for index in indices}


def _step(prior: WaveletPrior, modes: Modes, x: np.ndarray, y: np.ndarray) -> Modes:
    """Fit the link, and move each frame along the Jacobian of the link fitted before."""
    cut, index_dim = resolved_cut(prior, len(y)), prior.index_dim
    size = len(cut.drawn) ** 2 + len(y) * prior.dim * index_dim
    parts = slices(len(modes), 8 * _HOST.budget // size)
    basis, moved = cut.series.basis, []
    for part in (modes[np.arange(part.start, part.stop)] for part in parts):
        chart, t = Chart(part.frames), project(x, part.frames)
        jacobian = chart.jacobian(x, _slopes(part.links, t) / 2)
        responses = np.broadcast_to(y, t.shape[:2]).copy()
        targets = np.concatenate([responses[..., None], jacobian], axis=2)
        gram, moments = sums_of_products(_HOST, basis, cut.depth, cut.drawn, t, targets)
        regression = WhiteTail(_HOST, cut, t, responses, gram, moments[..., 0])
        proposal = Proposal(regression)

        coupling = moments[..., 1:].mT * (regression.amplitudes / regression.variance)
        absorbed = _HOST.solve(proposal.factor, np.ascontiguousarray(coupling))  # by refitting the link
        products = jacobian.mT @ targets / regression.variance
        gradient = products[..., :1] - coupling @ proposal.mean[..., None]
        precision = products[..., 1:] - absorbed @ coupling.mT + prior.dim * np.eye(chart.freedom)
        angles = np.linalg.solve(precision, gradient)[..., 0]
        gain = (angles * gradient[..., 0]).sum(axis=1) / 2
        angles /= np.maximum(1, np.linalg.norm(angles, axis=1, keepdims=True) / _LONGEST_STEP)

        terms = np.zeros((basis.count(cut.depth), len(part)))
        terms[cut.drawn] = ((proposal.mean - (angles[:, None] @ absorbed)[:, 0]) * regression.amplitudes).T
        log_mass = proposal.evidence_ceiling(np.arange(len(part))) + gain
        moved.append(
            (chart.frames(angles)[0], precision, log_mass, gain, basis.synthesise(terms, cut.depth).T)
        )
    frames, precision, log_mass, gain, links = map(np.concatenate, zip(*moved, strict=True))
    modes = Modes(frames, precision, log_mass, gain, Draws(basis, cut.depth, links, None))
    return replace(modes, log_mass=log_mass + modes.log_share)


def _slopes(links: Draws | None, t: np.ndarray) -> np.ndarray:
    if links is None:
        return np.zeros_like(t)
    step = 2.0**-links.depth / 8
    differences = [
        links(np.minimum(t + shift, 1)) - links(np.maximum(t - shift, 0))
        for shift in step * np.eye(t.shape[2])
    ]
    return np.stack(differences, axis=-1) / (2 * step)


def _distinct(modes: Modes) -> Modes:
    """Best first, without those within about two standard deviations of a better one."""
    modes = modes[np.argsort(modes.gain - modes.log_mass, kind="stable")]
    others, index_dim = with_swapped_columns(modes.frames), modes.frames.shape[2]
    angles = Chart(modes.frames).angles(others)
    near = np.einsum("jdp,mdp->jm", modes.frames, others) > index_dim - 0.2
    same = near & (((angles @ modes.precision) * angles).sum(axis=-1) < 4)
    return modes[~np.triu(same.reshape(len(modes), index_dim, -1).any(axis=1), 1).any(axis=0)]
