"""The general solver: tempered SMC, for any likelihood and any function of standard normal latents.

The particles are NumPy arrays on the host, where the user's function lives.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..batching import CALL_BUDGET, map_points, sum_blocks
from ..errors import LimitError
from ..kernels.numba_backend import derive, example_order
from ..threads import map_threads
from .failures import Failure
from .moves import AdaptiveMetropolis
from .smc import TINY, Particles, Targets, smc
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

MAX_EXAMPLES = 100_000
ESS_TARGET = 0.6  # the share of the particles that a rise in temperature leaves effective

_MAX_STEPS = 2000  # for one block of examples; ordinary prompts take tens
_FIRST_BLOCK = 32  # examples, or `_EXAMPLES_PER_LATENT` times the latents: enough to shape the posterior
_EXAMPLES_PER_LATENT = 8
_BLOCK_GROWTH = 3
_IMPOSSIBLE = -1e100  # stands for a log-likelihood of -inf, since its square has to stay finite

_FIRST_PARTICLES = 1.28  # in a replicate, times 1 / tolerance²; the evidence needs more than the mean does
_FEWEST_PARTICLES = 32
_PARTICLES_PER_LATENT = 4  # so that half of them can fit a covariance
_FIRST_MOVES = 24  # at one temperature
_MOVES_GROWTH = 2.3  # slow mixing, more than a lack of particles, is what makes the replicates disagree
_MAX_HELD_VALUES = 2**24
_SIMULATED_RESPONSES = 4096  # enough to give the mean and spread of a log-likelihood


class Tempering(Targets):
    """The targets from N(0, I) to a posterior, by raising the likelihood to ever higher powers.

    A long prompt enters in ever larger blocks, so that only the last few steps pay for all of it. The
    particles' state is "z" [1, latents, M], and the log-likelihood "terms" [1, 2, M] of the blocks that
    have entered and of the one that is entering.
    """

    def __init__(
        self,
        log_likelihood: Callable[[np.ndarray, slice], np.ndarray],
        n: int,
        latents: int,
        moves: int,
        rng: np.random.Generator,
    ) -> None:
        """`log_likelihood` gives [M] for z [M, latents] on some of the `n` examples."""
        self._log_likelihood = log_likelihood
        self._latents = latents
        self._rng = rng
        self._kernel = AdaptiveMetropolis(moves, rng)
        ends = [n]
        while ends[0] >= _BLOCK_GROWTH * max(_FIRST_BLOCK, _EXAMPLES_PER_LATENT * latents):
            ends.insert(0, ends[0] // _BLOCK_GROWTH)
        self._waiting = [slice(*each) for each in pairwise([0, *ends])]
        self._block = slice(0, 0)
        self._power = 1.0
        self._steps = 0
        self.is_finished = False

    def start(self, runs: int, size: int) -> Particles:
        """Return runs of particles from the prior."""
        z = self._rng.standard_normal((runs * size, self._latents))
        return Particles(np.zeros((1, runs, size)), {"z": z.T[None], "terms": np.zeros((1, 2, len(z)))})

    def reweight(self, particles: Particles) -> Particles:
        if self._power == 1:
            particles = self._enter_block(particles)
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Failure.TEMPERING_STALLED.error(
                f" in {_MAX_STEPS:,} steps: the data lie far outside the prior, or the noise is too small"
            )
        entering = particles.state["terms"][0, 1]
        remaining = 1 - self._power
        rise = next_rise(entering.reshape(particles.log_weights.shape[1:]), _run_shares(particles), remaining)
        self._power = 1.0 if rise == remaining else self._power + rise
        self.is_finished = self._power == 1 and not self._waiting
        return particles.updated(rise * entering)

    def _enter_block(self, particles: Particles) -> Particles:
        self._block = self._waiting.pop(0)
        self._power = 0.0
        self._steps = 0
        entered = particles.state["terms"][0].sum(axis=0)
        entering = self._log_likelihood(_latents(particles), self._block)
        return particles.updated(terms=np.stack([entered, entering])[None])

    def uniforms(self, runs: int) -> np.ndarray:
        return self._rng.random((1, runs))

    def move(self, particles: Particles) -> Particles:
        def terms_of(z: np.ndarray) -> np.ndarray:
            return np.stack(
                [self._log_likelihood(z, it) for it in (slice(0, self._block.start), self._block)]
            )

        importance = np.repeat(_run_shares(particles), particles.log_weights.shape[2])
        powers = np.array([1, self._power])
        z, terms = self._kernel.mix(
            _latents(particles), particles.state["terms"][0], terms_of, powers, importance
        )
        return particles.updated(z=z.T[None], terms=terms[None])


def _latents(particles: Particles) -> np.ndarray:
    return particles.state["z"][0].T


def _run_shares(particles: Particles) -> np.ndarray:
    """Return each run's share of the evidence, while the weights within a run are equal."""
    return Particles(particles.log_weights[0, :, 0]).weights


def next_rise(log_likelihoods: np.ndarray, shares: np.ndarray, most: float) -> float:
    """Return the rise in the likelihood's power that leaves the runs `ESS_TARGET` of their particles.

    The runs [R, N] count by their `shares`, so that one caught in a poor mode holds no other back.
    """
    deficits = log_likelihoods.max(axis=1, keepdims=True) - log_likelihoods

    def surplus(log_rise: float) -> float:
        ess = Particles(-math.exp(log_rise) * deficits).ess
        return shares @ ess / deficits.shape[1] - ESS_TARGET

    if surplus(math.log(most)) >= 0:
        return most
    from scipy import optimize  # a sixth of a second, which other priors need not pay

    # On the log scale, since the deficits of prior draws can span hundreds of orders of magnitude.
    harmless = 0.1 / deficits.max()
    return math.exp(optimize.brentq(surplus, math.log(harmless), math.log(most), xtol=0.01))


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
        return self.draws(refinement) * self.prior.latents

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return refinement <= 1 or self.draws(refinement) * self.prior.latents <= _MAX_HELD_VALUES

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        answers = map_threads(partial(self._condition_one, batch, refinement), range(len(batch.y)))
        z, log_evidence, mean, variance, ess, missed_mode = map(np.stack, zip(*answers, strict=True))

        def distribution(row: int) -> list[GaussianMixture]:
            count = z.shape[1]
            log_weights = np.repeat(log_evidence[row], count // REPLICATES) - math.log(count)
            return [
                GaussianMixture(log_weights, lambda chosen, x: (self.prior.evaluate(z[row, chosen], x), 0.0))
            ]

        diagnostics = Diagnostics(ess[:, None], missed_mode[:, None])
        return Conditioned(log_evidence[:, None], mean[:, None], variance[:, None], diagnostics, distribution)

    def _condition_one(self, batch: Batch, refinement: int, row: int) -> tuple[Any, ...]:
        key = derive(batch.keys[row : row + 1], 0)[0]
        rng = np.random.Generator(np.random.SFC64([int(key) % 2**64, refinement]))
        order = example_order(batch.x[row], batch.y[row], key)
        x = batch.x[row, order]
        log_likelihood = partial(self._log_likelihood, x, batch.y[row, order])
        moves = round(_FIRST_MOVES * _MOVES_GROWTH**refinement)
        targets = Tempering(log_likelihood, len(x), self.prior.latents, moves, rng)
        particles = smc(targets.start(REPLICATES, self.draws(refinement) // REPLICATES), targets)

        z = _latents(particles)
        fits = particles.state["terms"][0].sum(axis=0)
        is_possible = fits.reshape(REPLICATES, -1).max(axis=1) > _IMPOSSIBLE
        log_evidence = np.where(is_possible, particles.log_mean[0], -np.inf)
        at_points = partial(self._moments, z)
        mean, variances = map_points(at_points, batch.x_query[row, None], len(z) // REPLICATES, CALL_BUDGET)
        variance = _run_shares(particles) @ variances

        # Resampled particles all weigh the same, so only the runs' disagreement shows what they are worth.
        between = mean[:, :PROBES].var(axis=0, ddof=1).sum() + TINY
        ess = min(len(z), REPLICATES * (variance[:PROBES].sum() + between) / between)
        is_wary = refinement < WARY_REFINEMENTS
        missed_mode = is_wary and fits.max() < self._lowest_ordinary_fit(z[fits.argmax(), None], x, rng)
        return z, log_evidence, mean, variance, ess, missed_mode

    def _log_likelihood(self, x: np.ndarray, y: np.ndarray, z: np.ndarray, examples: slice) -> np.ndarray:
        x = x[examples]
        y = y[examples]

        def of_block(draws: slice, part: slice) -> np.ndarray:
            return self.prior.likelihood.log_likelihood(y[part], self.prior.evaluate(z[draws], x[part]))

        total = sum_blocks(of_block, len(z), len(y))
        if not total.max() < math.inf:
            raise Failure.NOT_FINITE.error()
        return np.maximum(total, _IMPOSSIBLE)

    def _moments(self, z: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of g in each replicate, [R, P], at points [1, P, d]."""
        means, variances = np.empty((2, REPLICATES, points.shape[1]))
        for run, own in enumerate(np.split(z, REPLICATES)):
            g = self.prior.likelihood.mean(self.prior.evaluate(own, points[0]))
            means[run] = g.mean(axis=0)
            variances[run] = g.var(axis=0)
        return means, variances

    def _lowest_ordinary_fit(self, z: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> float:
        """Return a log-likelihood that responses simulated from these latents [1, k] seldom fall below."""
        if not len(x):
            return -math.inf
        f = np.repeat(self.prior.evaluate(z, x), max(2, _SIMULATED_RESPONSES // len(x)), axis=0)
        terms = self.prior.likelihood.log_prob(self.prior.likelihood.sample(rng, f), f)
        deviation = math.sqrt(terms.var(axis=0, ddof=1).sum())
        # The constant covers the skew of a sum of few terms.
        return terms.mean(axis=0).sum() - 3 * deviation - 4
