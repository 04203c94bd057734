"""The sampler for multi-index components: pick frames, then treat each as a Besov regression."""

import math

import numpy as np

from ..kernels import Kernels
from ..kernels.counter import derive
from ..priors import Prior, WaveletPrior
from ..threads import slices
from .cut import Cut
from .directions.clouds import annealed_picks
from .directions.peaks import peak_picks, pilot_length
from .directions.picks import GivenFrames, Picks, given_frames, values_per_frame
from .estimate import REPLICATES, Pooled
from .regression import ordinary_residual
from .weights import Weights

_LAST_PEAK_EFFORT = 2  # before annealing takes over, on prompts that are short enough for it
_MAX_ANNEALED_N = 4096
_MAX_WORK = 2**34  # values handled for one prompt in a round: some minutes
_JOBS_AT_ONCE = 64


class IndexSampler:
    """All components at once, since they share the search. It keeps moments, and no draws."""

    slack = 2.0  # each draw is a frame, with the coefficients all but integrated out

    def __init__(
        self,
        kernels: Kernels,
        priors: tuple[WaveletPrior, ...],
        weights: np.ndarray,
        cuts: tuple[Cut, ...],
        prompts: tuple[np.ndarray, np.ndarray, np.ndarray],
        keys: np.ndarray,
        tolerance: float,
    ) -> None:
        self.kernels, self.priors, self.weights, self.cuts, self.keys = kernels, priors, weights, cuts, keys
        (self.x, self.y, self.points), shape = prompts, (len(keys), len(priors))
        self.n, self.values_per_point = self.y.shape[1], 1
        self.pooled = Pooled((*shape, REPLICATES), self.points.shape[1])
        self.ceiling, self.log_evidence = np.zeros(len(keys)), self.pooled.log_mass
        self.ess, self.squared_residual = np.ones(shape), np.zeros(shape)
        self.first_picks = math.ceil(FIRST / tolerance**2 / REPLICATES)

    @staticmethod
    def values_per_prompt(prior: Prior, n: int, points: int, tolerance: float) -> int:
        return (
            round(200 * prior.dim / tolerance**2 / SEARCH)
            + 8 * n * prior.dim
            + len(prior.weights) * REPLICATES * points
        )

    def draws(self, effort: int) -> int:
        return REPLICATES * self.first_picks * 3**effort

    def can_afford(self, effort: int) -> bool:
        work = min(values_per_frame(cut, self.n, 0, _coefficient_draws(cut, effort)) for cut in self.cuts)
        return effort == 0 or self.draws(effort) * work <= _MAX_WORK

    def sample(self, rows: np.ndarray, effort: int) -> None:
        picks, source_ess = self._pick(rows, effort)
        self.pooled.clear(rows)
        self.squared_residual[rows] = np.inf
        log_weights = np.empty(len(picks.prompt))
        for index, cut in enumerate(self.cuts):
            own = np.flatnonzero(picks.component == index)
            own = own[np.lexsort((picks.replicate[own], picks.prompt[own]))]
            size = values_per_frame(
                cut, self.n, min(self.points.shape[1], 256), _coefficient_draws(cut, effort)
            )
            chunks = [own[part] for part in slices(len(own), JOB * self.kernels.job_values // size)]
            for wave in slices(len(chunks), _JOBS_AT_ONCE):
                jobs = [(picks[chunk], effort) for chunk in chunks[wave]]
                for chunk, given in zip(chunks[wave], self.kernels.map_jobs(self._weigh, jobs), strict=True):
                    log_weights[chunk] = picks.log_weight[chunk] + given.log_evidence
                    cells = picks.prompt[chunk], picks.component[chunk], picks.replicate[chunk]
                    self.pooled.add(cells, log_weights[chunk], given.mean, given.variance)
                    np.minimum.at(self.squared_residual, cells[:2], given.squared_residual)
        self._judge(rows, picks, log_weights, source_ess, effort)

    def _pick(self, rows: np.ndarray, effort: int) -> tuple[Picks, np.ndarray]:
        """The picks, and a cap on each prompt's effective sample size."""
        each_replicate, keys = self.draws(effort) // REPLICATES, derive(self.keys, effort)
        parts, blunt, source_ess = [], rows, np.full(len(self.keys), np.inf)
        is_long = self.n > 2 * pilot_length(self.priors, 0)
        if is_long and (effort <= _LAST_PEAK_EFFORT or self.n > _MAX_ANNEALED_N):
            prompts, pairs = (self.x[rows], self.y[rows]), math.ceil(each_replicate / PAIRS)
            found = peak_picks(
                self.kernels, self.priors, self.weights, self.cuts, prompts, keys[rows], effort, pairs
            )
            parts = [each.renumbered(rows) for each in found if each is not None]
            blunt = rows[[each is None for each in found]]
        if len(blunt):
            picks, source_ess[blunt] = annealed_picks(
                self.kernels,
                self.priors,
                self.weights,
                (self.x[blunt], self.y[blunt]),
                keys[blunt],
                effort,
                each_replicate,
            )
            parts.append(picks.renumbered(blunt))
        return Picks.join(parts), source_ess[rows]

    def _weigh(self, job: tuple[Picks, int]) -> GivenFrames:
        picks, effort = job
        cut, prompts = (
            self.cuts[picks.component[0]],
            (each[picks.prompt] for each in (self.x, self.y, self.points)),
        )
        keys = derive(derive(self.keys[picks.prompt], -1 - effort), picks.position)
        goal = GOAL / 4**effort if effort or len(cut.drawn) > EPK else math.inf
        return given_frames(
            self.kernels, cut, picks.frames, tuple(prompts), keys, _coefficient_draws(cut, effort), goal
        )

    def _judge(
        self, rows: np.ndarray, picks: Picks, log_weights: np.ndarray, source_ess: np.ndarray, effort: int
    ) -> None:
        log_weights = log_weights + np.log(self.weights)[picks.component]
        totals = np.full((2, len(self.keys)), -np.inf)
        for power, total in enumerate(totals, 1):
            np.logaddexp.at(total, picks.prompt, power * log_weights)
        ess = np.minimum(np.exp(2 * totals[0, rows] - totals[1, rows]), source_ess)
        if effort < 2:  # a poor fit more likely means a missed mode than data from outside the prior
            ess[self.squared_residual[rows].min(axis=1) > ordinary_residual(self.n)] = 1
        masses = np.exp(self.log_evidence[rows] + np.log(self.weights)[:, None] - totals[0, rows, None, None])
        self.ess[rows] = ess[:, None] * masses.sum(axis=2)

    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        in_component = Weights.from_log(self.log_evidence[rows]).normalised
        return self.pooled.mean[rows, ..., part], (
            in_component[:, :, None] @ self.pooled.variance[rows, ..., part]
        )[:, :, 0]


def _coefficient_draws(cut: Cut, effort: int) -> int:
    return (DRAWS if len(cut.drawn) <= 128 else 64) << (effort + 1) // 2


SEARCH = 4
FIRST = 1.28
JOB = 2
PAIRS = 4
GOAL = 1.0
EPK = 128
DRAWS = 16
