"""Weighted pairs of a frame and a component, and their exact posteriors given the frame."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from ...batching import slices
from ...kernels import Array, Backend
from ...priors.besov import MAX_INDEX_DIM
from ...priors.functions import project
from ..atoms import Atoms
from ..cut import Cut
from ..proposal import Proposal
from ..regression import SeriesRegression, regressions, values_per_prompt
from ..sweep import sweep
from ..weights import Weights


@dataclass(frozen=True)
class Picks:
    """Within one prompt, component and replicate, Σ weight × evidence(frame) estimates the evidence."""

    prompt: np.ndarray  # [S]
    component: np.ndarray  # [S]
    replicate: np.ndarray  # [S]
    position: np.ndarray  # [S], among the picks of its prompt
    log_weight: np.ndarray  # [S]
    frames: np.ndarray  # [S, d, MAX_INDEX_DIM]; columns that the component lacks are ignored

    def __getitem__(self, rows: np.ndarray) -> "Picks":
        return Picks(*(getattr(self, field.name)[rows] for field in fields(self)))

    def renumbered(self, prompts: np.ndarray) -> "Picks":
        return replace(self, prompt=prompts[self.prompt])

    @classmethod
    def join(cls, parts: list["Picks"]) -> "Picks":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def padded(frames: np.ndarray) -> np.ndarray:
    """[..., d, p] to [..., d, MAX_INDEX_DIM]."""
    return frames[..., np.minimum(np.arange(MAX_INDEX_DIM), frames.shape[-1] - 1)]


@dataclass(frozen=True)
class GivenFrames:
    log_evidence: np.ndarray  # [S]
    squared_residual: np.ndarray  # [S]
    mean: np.ndarray  # [S, P]
    variance: np.ndarray  # [S, P]


def values_per_frame(cut: Cut, n: int, points: int, draws: int) -> int:
    return values_per_prompt(cut, n, points) + draws * (len(cut.drawn) + points)


@dataclass(frozen=True)
class FrameDraws:
    """A few weighted draws of the coefficients for each of S frames."""

    regression: SeriesRegression
    frames: np.ndarray  # [S, d, p]
    coefficients: Array  # [S, K, draws]
    log_weights: Array  # [S, draws]; their sum estimates the frame's evidence
    squared_residual: Array  # [S]

    def summary(self, points: np.ndarray) -> GivenFrames:
        regression, kernels, weights = (
            self.regression,
            self.regression.kernels,
            Weights.from_log(self.log_weights),
        )
        get, shares = kernels.get, weights.normalised[..., None]
        mean, variance = np.empty((2, *points.shape[:2]))
        step = kernels.budget // (len(points) * (regression.values_per_point + shares.shape[1]))
        for part in slices(points.shape[1], max(step, 256)):
            values, rest = regression.values(
                kernels.put(project(points[:, part], self.frames)), self.coefficients
            )
            centre = values @ shares
            values -= centre
            mean[:, part], variance[:, part] = get(centre[..., 0]), get((values**2 @ shares)[..., 0] + rest)
        return GivenFrames(get(weights.log_total), get(self.squared_residual), mean, variance)

    def atoms(self, x: np.ndarray, y: np.ndarray, log_weights: np.ndarray, member: int) -> Atoms:
        """For frames of the one prompt x [n, d], y [n], which have these weights as picks."""
        kernels, cut, frames, coefficients = (
            self.regression.kernels,
            self.regression.cut,
            self.frames,
            self.coefficients,
        )
        put, get, draws = kernels.put, kernels.get, coefficients.shape[2]
        seen = slice(None if cut.tail_depth else 0)  # a white tail does not depend on the examples

        # Built anew, since the matrices of all the frames would not fit in memory together.
        def regression_of(some: np.ndarray) -> SeriesRegression:
            return regressions(
                kernels, [cut], put(project(x[seen], some)), put(np.tile(y[seen], (len(some), 1)))
            )[0]

        def moments(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, rest = regression_of(frames).values(put(project(points, frames)), coefficients)
            return get(values)[chosen // draws, :, chosen % draws], get(rest + 0 * values[..., 0])[
                chosen // draws
            ]

        def root(frame: int, points: np.ndarray) -> np.ndarray:
            return regression_of(frames[frame, None]).root(
                slice(None), put(project(points, frames[frame, None]))
            )

        return Atoms((get(self.log_weights) + log_weights[:, None]).ravel(), moments, root, draws, member)


def draw_given_frames(
    kernels: Backend,
    cut: Cut,
    frames: np.ndarray,
    prompts: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    draws: int,
    refine_from: float,
) -> FrameDraws:
    """Each frame makes its prompt (x, y) a Besov regression, sampled here with a few draws.

    A proposal is refined if some coefficient lies `refine_from` of the way to the end of its range.
    """
    put, (x, y) = kernels.put, prompts
    frames, rows = frames[..., : cut.series.basis.dim], put(np.arange(len(frames)))
    (regression,) = regressions(kernels, [cut], put(project(x, frames)), put(y))
    proposal = Proposal(regression)
    reach = kernels.xp.max(abs(proposal.mean - proposal.middle) * 2 / proposal.width, axis=1)
    if (reach >= refine_from).any():
        proposal.refine(rows[reach >= refine_from], 0.5, 40)
    log_likelihood, squares = proposal.log_likelihood(rows)
    offsets, log_weights = sweep(proposal, slice(None), put(keys), 1, draws)
    log_weights = log_weights[:, 0] + (log_likelihood[:, None] - math.log(draws))
    return FrameDraws(regression, frames, proposal.mean[..., None] + offsets[:, :, 0], log_weights, squares)
