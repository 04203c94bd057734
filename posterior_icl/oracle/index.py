"""The sampler for multi-index components: pick frames, then treat each as a Besov regression."""

import math

import numpy as np

from ..batching import slices
from ..kernels.counter import derive
from ..priors import Prior, WaveletPrior
from ..priors.noise import ordinary_residual
from .atoms import Atoms
from .cut import Cut
from .directions.clouds import annealed_picks
from .directions.peaks import peak_picks, pilot_length
from .directions.picks import FrameDraws, GivenFrames, Picks, draw_given_frames, values_per_frame
from .estimate import REPLICATES, Pooled
from .rounds import Batch
from .weights import Weights

_FIRST_PICKS = 1.28  # times 1 / tolerance²
_LAST_PEAK_EFFORT = 4  # before annealing takes over, on prompts that are short enough for it
_MAX_ANNEALED_N = 4096
_MAX_WORK = 2**33  # values handled for one prompt in a round: some minutes
_MANY_TERMS = 128  # past this, a few draws from an unrefined proposal no longer give a frame's evidence
_REFINE_FROM = 1.05, 0.9  # at the first two efforts
_JOBS_AT_ONCE = 64


class IndexSampler:
    """All components at once, since they share the search. It keeps moments, and no draws."""

    slack = 2.0  # each draw is a frame, with the coefficients all but integrated out
    runs, values_per_point = REPLICATES, 1

    def __init__(
        self, priors: tuple[WaveletPrior, ...], weights: np.ndarray, cuts: tuple[Cut, ...], batch: Batch
    ) -> None:
        self.kernels, self.priors, self.weights, self.cuts = batch.kernels, priors, weights, cuts
        self.x, self.y, self.points, self.keys = batch.x, batch.y, batch.points, batch.keys
        (count, self.n), self.picks = self.y.shape, dict[int, Picks]()
        self.pooled = Pooled((count, len(priors), REPLICATES), self.points.shape[1])
        self.ceiling = np.full(count, self.n * max(each.noise_law.log_peak for each in priors))
        self.log_evidence = self.pooled.log_mass
        self.ess, self.squared_residual = np.ones((count, len(priors))), np.zeros((count, len(priors)))
        self.first_picks = math.ceil(_FIRST_PICKS / batch.tolerance**2 / REPLICATES)

    @staticmethod
    def values_per_prompt(prior: Prior, n: int, points: int, tolerance: float) -> int:
        frames, moments = round(40 / tolerance**2), len(prior.weights) * REPLICATES * points
        return (frames + 8 * n) * prior.dim + moments

    def draws(self, effort: int) -> int:
        return REPLICATES * self.first_picks * 2**effort

    def can_afford(self, effort: int) -> bool:
        work = max(values_per_frame(cut, self.n, 0, _coefficient_draws(cut, effort)) for cut in self.cuts)
        return effort <= 1 or self.draws(effort) * work <= _MAX_WORK

    def sample(self, rows: np.ndarray, effort: int) -> None:
        picks, source_ess = self._pick(rows, effort)
        self.picks[effort] = Picks.join([self.picks[effort], picks]) if effort in self.picks else picks
        self.pooled.clear(rows)
        self.squared_residual[rows] = np.inf
        chunks, log_weights = self._chunks(picks, effort), np.empty(len(picks.prompt))
        for wave in slices(len(chunks), _JOBS_AT_ONCE):
            jobs = [(picks[chunk], effort) for chunk in chunks[wave]]
            for chunk, given in zip(chunks[wave], self.kernels.map_jobs(self._weigh, jobs), strict=True):
                log_weights[chunk] = picks.log_weight[chunk] + given.log_evidence
                cells = picks.prompt[chunk], picks.component[chunk], picks.replicate[chunk]
                self.pooled.add(cells, log_weights[chunk], given.mean, given.variance)
                np.minimum.at(self.squared_residual, cells[:2], given.squared_residual)
        self._record_ess(rows, picks, log_weights, source_ess)
        if effort < 2:  # so far a poor fit more likely means a missed mode than data from outside the prior
            self.ess[rows[self.squared_residual[rows].min(axis=1) > ordinary_residual(self.n)]] = 0

    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        in_component = Weights.from_log(self.log_evidence[rows]).normalised[:, :, None]
        within = in_component @ self.pooled.variance[rows, ..., part]
        return self.pooled.mean[rows, ..., part], within[:, :, 0]

    def _pick(self, rows: np.ndarray, effort: int) -> tuple[Picks, np.ndarray]:
        """The picks, and a cap on each prompt's effective sample size."""
        each_replicate, keys = self.draws(effort) // REPLICATES, derive(self.keys, effort)
        model = self.kernels, self.priors, self.weights
        parts, blunt, source_ess = [], rows, np.full(len(self.keys), np.inf)
        is_long = self.n > 2 * pilot_length(self.priors, 0)
        if is_long and (effort <= _LAST_PEAK_EFFORT or self.n > _MAX_ANNEALED_N):
            # Mirrored pairs around a peak mostly need half as many frames.
            prompts, pairs = (self.x[rows], self.y[rows]), math.ceil(each_replicate / (2 if effort else 4))
            found = peak_picks(*model, self.cuts, prompts, keys[rows], effort, pairs)
            parts = [each.renumbered(rows) for each in found if each is not None]
            blunt = rows[[each is None for each in found]]
        # Later efforts have larger clouds, so fewer prompts go together.
        for some in (blunt[part] for part in slices(len(blunt), self.kernels.budget >> (13 + 2 * effort))):
            prompts = self.x[some], self.y[some]
            picks, source_ess[some] = annealed_picks(*model, prompts, keys[some], effort, each_replicate)
            parts.append(picks.renumbered(some))
        return Picks.join(parts), source_ess[rows]

    def _chunks(self, picks: Picks, effort: int) -> list[np.ndarray]:
        """Positions in `picks`, each run of one component and sorted by prompt and replicate."""
        order, chunks = np.lexsort((picks.replicate, picks.prompt)), []
        for index, cut in enumerate(self.cuts):
            own, points = order[picks.component[order] == index], min(self.points.shape[1], 256)
            size = values_per_frame(cut, self.n, points, _coefficient_draws(cut, effort))
            chunks += [own[part] for part in slices(len(own), 2 * self.kernels.budget // size)]
        return chunks

    def _draw(self, picks: Picks, effort: int) -> FrameDraws:
        cut, rows = self.cuts[picks.component[0]], picks.prompt
        keys = derive(derive(self.keys[rows], -1 - effort), picks.position)
        refine_from = _REFINE_FROM[effort] if effort < 2 and len(cut.drawn) <= _MANY_TERMS else 0.0
        prompts, draws = (self.x[rows], self.y[rows]), _coefficient_draws(cut, effort)
        return draw_given_frames(self.kernels, cut, picks.frames, prompts, keys, draws, refine_from)

    def _weigh(self, job: tuple[Picks, int]) -> GivenFrames:
        return self._draw(*job).summary(self.points[job[0].prompt])

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        picks = self.picks[effort][self.picks[effort].prompt == row]
        return [
            self._draw(some, effort).atoms(
                self.x[row], self.y[row], some.log_weight - math.log(REPLICATES), some.component[0]
            )
            for some in (picks[chunk] for chunk in self._chunks(picks, effort))
        ]

    def _record_ess(self, rows: np.ndarray, picks: Picks, log_weights: np.ndarray, cap: np.ndarray) -> None:
        """That of each prompt's frames, divided among its components by their probabilities."""
        log_weights = log_weights + np.log(self.weights)[picks.component]
        log_sum, log_squares = np.full((2, len(self.keys)), -np.inf)
        np.logaddexp.at(log_sum, picks.prompt, log_weights)
        np.logaddexp.at(log_squares, picks.prompt, 2 * log_weights)
        ess = np.minimum(np.exp(2 * log_sum[rows] - log_squares[rows]), cap)
        by_component = Weights.from_log(self.log_evidence[rows]).log_total + np.log(self.weights)
        self.ess[rows] = ess[:, None] * Weights.from_log(by_component).normalised


def _coefficient_draws(cut: Cut, effort: int) -> int:
    return (16 if len(cut.drawn) <= _MANY_TERMS else 64) << (effort + 1) // 2
