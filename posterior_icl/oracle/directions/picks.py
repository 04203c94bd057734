"""Weighted pairs of a frame and a component, and their exact posteriors given the frame."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from ...kernels import Kernels
from ...priors.besov import MAX_INDEX_DIM
from ...priors.functions import project
from ...threads import slices
from ..cut import Cut
from ..proposal import Proposal
from ..regression import regressions, values_per_prompt, values_per_query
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


def given_frames(
    kernels: Kernels,
    cut: Cut,
    frames: np.ndarray,
    prompts: tuple[np.ndarray, np.ndarray, np.ndarray],
    keys: np.ndarray,
    draws: int,
    refine_from: float,
) -> GivenFrames:
    """Each frame makes its prompt (x, y, points) a Besov regression, sampled here with a few draws.

    A proposal is refined if some coefficient lies `refine_from` of the way to the end of its range.
    """
    put, get, (x, y, points) = kernels.put, kernels.get, prompts
    frames, rows = frames[..., : cut.series.basis.dim], put(np.arange(len(frames)))
    (regression,) = regressions(kernels, [cut], put(project(x, frames)), put(y))
    proposal = Proposal(regression)
    reach = kernels.xp.max(abs(proposal.mean - proposal.middle) * 2 / proposal.width, axis=1)
    if (reach >= refine_from).any():
        proposal.refine(rows[reach >= refine_from], 0.5, 40)
    log_likelihood, squares = proposal.log_likelihood(rows)
    offsets, log_weights = sweep(proposal, slice(None), put(keys), 1, draws)
    weights, coefficients = Weights.from_log(log_weights[:, 0]), proposal.mean[..., None] + offsets[:, :, 0]
    shares = weights.normalised[..., None]

    mean, variance = np.empty((2, *points.shape[:2]))
    step = kernels.job_values // (len(frames) * (values_per_query(cut, y.shape[1]) + draws))
    for part in slices(points.shape[1], max(step, 256)):
        values, rest = regression.values(put(project(points[:, part], frames)), coefficients)
        centre = values @ shares
        values -= centre
        mean[:, part], variance[:, part] = get(centre[..., 0]), get((values**2 @ shares)[..., 0] + rest)
    return GivenFrames(
        get(log_likelihood + weights.log_total) - math.log(draws), get(squares), mean, variance
    )
