"""The general solver: tempered particles, a witness of plain draws, and the modes that either finds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..batching import CALL_BUDGET, map_points
from ..errors import LimitError
from ..kernels import Backend
from ..threads import map_threads
from .fits import PromptLikelihood
from .sample import Sample
from .search import Found, search, search_start
from .smc import TINY, Particles
from .solver import PROBES, REPLICATES, Batch, Conditioned, Diagnostics, GaussianMixture, Solver

MAX_EXAMPLES = 100_000

_FIRST_PARTICLES = 1.28  # in a replicate, times 1 / tolerance²; the evidence needs more than the mean does
_FEWEST_PARTICLES = 32
_PARTICLES_PER_LATENT = 4  # so that half of them can fit a covariance
_MAX_HELD_VALUES = 2**24
_KEPT_PER_PARTICLE = 4  # draws in the final sample, roughly


class _Answer(NamedTuple):
    """What is known of one prompt."""

    log_evidence: np.ndarray  # [R]
    mean: np.ndarray  # [R, P]
    variance: np.ndarray  # [P]
    ess: float
    missed_mode: float


class TemperingSolver(Solver):
    """The solver of `LatentPrior`, which serves any prior that is a function of standard normal latents.

    Args:
        prior: A prior with a number `latents`, and a method `evaluate` from z [M, latents] and x [P, dim]
            to the values f [M, P].
        tolerance: The Monte Carlo error that the oracle will accept, over the posterior's `std`.

    Example:
        >>> from posterior_icl import LatentPrior
        >>> from posterior_icl.inference import TemperingSolver
        >>> TemperingSolver(LatentPrior(lambda z, x: z @ x.T, latents=1), tolerance=0.1).draws(0)
        2048
    """

    is_exact = False
    evidence_slack = 2.0
    prompts_per_thread = 1

    def check(self, n: int) -> None:
        if n > MAX_EXAMPLES:
            raise LimitError(
                f"a {type(self.prior).__name__} takes at most {MAX_EXAMPLES:,} examples, which take minutes; "
                f"not {n:,}"
            )

    def draws(self, refinement: int) -> int:
        wanted = math.ceil(_FIRST_PARTICLES / self.tolerance**2)
        first = max(_FEWEST_PARTICLES, wanted, _PARTICLES_PER_LATENT * self.prior.latents)
        return REPLICATES * first * 2 ** (refinement // 2)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        return _KEPT_PER_PARTICLE * self.draws(refinement) * self.prior.latents

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return refinement <= 1 or self.draws(refinement) * self.prior.latents <= _MAX_HELD_VALUES

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        solved = map_threads(partial(self._condition_one, batch, refinement), range(len(batch.y)))
        samples, answers = zip(*solved, strict=True)
        log_evidence, mean, variance, ess, missed_mode = (
            np.stack(each)[:, None] for each in zip(*answers, strict=True)
        )

        def distribution(row: int) -> list[GaussianMixture]:
            z = samples[row].z
            log_weights = samples[row].log_weights
            return [GaussianMixture(log_weights, lambda chosen, x: (self.prior.evaluate(z[chosen], x), 0.0))]

        return Conditioned(log_evidence, mean, variance, Diagnostics(ess, missed_mode), distribution)

    def search(
        self, fit: PromptLikelihood, refinement: int, key: int, rng: np.random.Generator, backend: Backend
    ) -> Found:
        """Sample one prompt's posterior. The `key` is for the witness, and is the same at each refinement."""
        return search(fit, self.draws(refinement), refinement, key, rng)

    def _condition_one(self, batch: Batch, refinement: int, row: int) -> tuple[Sample, _Answer]:
        prompt, witness_key, rng = search_start(batch, row, refinement)
        fit = PromptLikelihood(self.prior, prompt.x[0], prompt.y[0])
        sample, missed_share = self.search(fit, refinement, witness_key, rng, batch.backend)
        if not len(sample):
            zeros = np.zeros((REPLICATES, batch.x_query.shape[1]))
            return sample, _Answer(np.full(REPLICATES, -np.inf), zeros, zeros[0], 1.0, 0.0)

        runs = sample.by_replicate()
        log_evidence = np.array([each.log_total for each in runs]) + math.log(REPLICATES)

        def at_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return _moments(runs, lambda z: self.prior.likelihood.mean(self.prior.evaluate(z, points[0])))

        mean, variance = map_points(at_points, batch.x_query[row, None], max(map(len, runs)), CALL_BUDGET)
        # Where the probes see nothing uncertain, a query still may, so the latents themselves are judged.
        is_blind = not variance[:PROBES].any()
        judged = _moments(runs, np.asarray) if is_blind else (mean[:, :PROBES], variance[:PROBES])
        ess = min(float(Particles(sample.log_weights).ess), _worth(*judged))
        return sample, _Answer(log_evidence, mean, variance, ess, missed_share)


def _moments(
    runs: list[Sample], values_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each replicate's mean [R, P] of some values, and their variance [P] within a replicate."""
    shares = Particles(np.array([each.log_total for each in runs])).weights
    heaviest = runs[shares.argmax()]
    # Offsets from one draw are exactly 0 where all the draws agree, however the weights round.
    origin = values_of(heaviest.z[heaviest.log_weights.argmax(), None])[0]
    offsets = np.zeros((len(runs), len(origin)))
    variances = np.zeros_like(offsets)
    for run, own in enumerate(runs):
        if len(own):
            weights = Particles(own.log_weights).weights
            values = values_of(own.z) - origin
            offsets[run] = weights @ values
            variances[run] = weights @ (values - offsets[run]) ** 2
    return origin + offsets, shares @ variances


def _worth(means: np.ndarray, variance: np.ndarray) -> float:
    """Return how many independent draws would give means [R, P] that differ as little as these."""
    between = (means - means[0]).var(axis=0, ddof=1).sum()
    return REPLICATES * (1 + variance.sum() / between) if between > TINY else math.inf
