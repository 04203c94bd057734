"""The general solver: tempered particles, a witness of plain draws, and the modes that either finds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..batching import CALL_BUDGET, map_points, sum_blocks
from ..errors import LimitError
from ..kernels.numba_backend import derive, example_order
from ..threads import map_threads
from .envelope import Pooled, pool, typical_log_evidence
from .failures import Failure
from .modes import find_modes
from .sample import IMPOSSIBLE, LogLikelihood, Sample, joined
from .smc import TINY, Particles, smc
from .solver import (
    PROBES,
    REPLICATES,
    WARY_REFINEMENTS,
    Batch,
    Conditioned,
    Diagnostics,
    GaussianMixture,
    Solver,
)
from .tempering import Tempering, as_sample
from .witness import witness

MAX_EXAMPLES = 100_000

_FIRST_PARTICLES = 1.28  # in a replicate, times 1 / tolerance²; the evidence needs more than the mean does
_FEWEST_PARTICLES = 32
_PARTICLES_PER_LATENT = 4  # so that half of them can fit a covariance
_FIRST_MOVES = 24  # at one temperature
_MOVES_GROWTH = 2.3  # slow mixing, more than a lack of particles, is what makes the replicates disagree
_MAX_HELD_VALUES = 2**24

_WITNESS_DRAWS = 2**20, 2**22, 2**23, 2**24, 2**25, 2**26, 2**26  # at each refinement
_FEWEST_WITNESS_DRAWS = 2**16
_CLIMBING_LATENTS = 384  # that the finds of one replicate have between them, at the first attempt
_SCOUTS = 16  # one in so many tempered particles climbs with the finds, and gives up its weight
_MOST_MODES = 24
_MODE_LATENTS = 128  # that the modes have between them; past this, a Gaussian would fit none of them
_KEPT_PER_PARTICLE = 4  # draws in the final sample, each of which costs a call at every query
_NEGLIGIBLE = 45.0  # a draw whose log share is this far below 0 cannot change a mean in float64

_SIMULATED_RESPONSES = 4096  # enough to give the mean and spread of a log-likelihood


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

    def _condition_one(self, batch: Batch, refinement: int, row: int) -> tuple[Sample, _Answer]:
        key, witness_key = derive(batch.keys[row : row + 1], np.arange(2))
        rng = np.random.Generator(np.random.SFC64([int(key) % 2**64, refinement]))
        order = example_order(batch.x[row], batch.y[row], key)
        x = batch.x[row, order]
        log_likelihood = partial(self._log_likelihood, x, batch.y[row, order])
        sample, lone_share = self._sample(log_likelihood, len(x), refinement, witness_key, rng)
        if not len(sample):
            zeros = np.zeros((REPLICATES, batch.x_query.shape[1]))
            return sample, _Answer(np.full(REPLICATES, -np.inf), zeros, zeros[0], 1.0, 0.0)

        kept = _KEPT_PER_PARTICLE * self.draws(refinement) // REPLICATES
        sample = sample[sample.log_weights > sample.log_total - _NEGLIGIBLE]
        runs = [sample[sample.runs == run].thinned(kept, rng) for run in range(REPLICATES)]
        sample = joined(runs)
        log_evidence = np.array([each.log_total for each in runs]) + math.log(REPLICATES)

        def at_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return _moments(runs, lambda z: self.prior.likelihood.mean(self.prior.evaluate(z, points[0])))

        mean, variance = map_points(at_points, batch.x_query[row, None], kept, CALL_BUDGET)
        # Where the probes see nothing uncertain, a query still may, so the latents themselves are judged.
        is_blind = not variance[:PROBES].any()
        judged = _moments(runs, np.asarray) if is_blind else (mean[:, :PROBES], variance[:PROBES])
        ess = min(float(Particles(sample.log_weights).ess), _worth(*judged))
        missed_mode = 1.0 if self._fits_poorly(sample, x, refinement, rng) else lone_share
        return sample, _Answer(log_evidence, mean, variance, ess, missed_mode)

    def _sample(
        self, log_likelihood: LogLikelihood, n: int, refinement: int, key: int, rng: np.random.Generator
    ) -> Pooled:
        """Temper, call the witness, climb to the modes of both, and pool the three."""
        latents = self.prior.latents
        size = self.draws(refinement) // REPLICATES
        targets = Tempering(log_likelihood, n, latents, round(_FIRST_MOVES * _MOVES_GROWTH**refinement), rng)
        tempered = as_sample(smc(targets.start(REPLICATES, size), targets))

        draws = self._witness_draws(n, refinement, typical_log_evidence(tempered))
        finds = math.ceil(_CLIMBING_LATENTS * (1 + refinement) / latents)
        seen = witness(log_likelihood, n, latents, key, draws, _KEPT_PER_PARTICLE * size, finds)

        def fit(z: np.ndarray) -> np.ndarray:
            return log_likelihood(z, slice(0, n))

        # A Gaussian that was fitted around a particle would favour it, so the scouts are held out.
        every = max(_SCOUTS, size // _SCOUTS)
        is_scout = np.arange(len(tempered)) % every == rng.integers(every)
        starts = joined([tempered[is_scout], seen.finds])
        modes = find_modes(fit, starts, min(_MOST_MODES, _MODE_LATENTS // latents), rng)
        return pool(fit, tempered[~is_scout].scaled(-math.log1p(-1 / every)), seen, modes, size, rng)

    def _witness_draws(self, n: int, refinement: int, log_evidence: float) -> int:
        """Return a power of two. It is smaller where no likelihood can be far above the evidence."""
        most = _WITNESS_DRAWS[refinement]
        # With this many, no draw can weigh more than one particle does.
        log_enough = (
            (n and n * self.prior.likelihood.log_peak) - log_evidence + math.log(self.draws(refinement))
        )
        if log_enough >= math.log(most):
            return most
        return max(_FEWEST_WITNESS_DRAWS, 2 ** math.ceil(log_enough / math.log(2)))

    def _log_likelihood(self, x: np.ndarray, y: np.ndarray, z: np.ndarray, examples: slice) -> np.ndarray:
        x = x[examples]
        y = y[examples]

        def of_block(draws: slice, part: slice) -> np.ndarray:
            return self.prior.likelihood.log_likelihood(y[part], self.prior.evaluate(z[draws], x[part]))

        total = sum_blocks(of_block, len(z), len(y))
        if not total.max(initial=0) < math.inf:
            raise Failure.NOT_FINITE.error()
        return np.maximum(total, IMPOSSIBLE)

    def _fits_poorly(self, sample: Sample, x: np.ndarray, refinement: int, rng: np.random.Generator) -> bool:
        """Tell whether the responses fit so much worse than simulated ones that a wider search is due."""
        if refinement >= WARY_REFINEMENTS or not len(x):
            return False
        f = self.prior.evaluate(sample.best(1).z, x)
        f = np.repeat(f, max(2, _SIMULATED_RESPONSES // len(x)), axis=0)
        terms = self.prior.likelihood.log_prob(self.prior.likelihood.sample(rng, f), f)
        usual = terms.mean(axis=0).sum()
        deviation = math.sqrt(terms.var(axis=0, ddof=1).sum())
        # The constants cover the skew of a sum of few terms. A second attempt is cheap, so it takes less.
        is_odd = Particles(sample.log_weights).weights @ sample.fits < usual - 1.5 * deviation - 1
        return (refinement == 0 and is_odd) or sample.fits.max() < usual - 3 * deviation - 4


def _moments(
    runs: list[Sample], values_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each replicate's mean [R, P] of some values, and their variance [P] within a replicate."""
    shares = Particles(np.array([each.log_total for each in runs])).weights
    heaviest = runs[shares.argmax()]
    # Offsets from one draw are exactly 0 where all the draws agree, however the weights round.
    origin = values_of(heaviest.z[heaviest.log_weights.argmax(), None])[0]
    offsets, variances = np.zeros((2, len(runs), len(origin)))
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
