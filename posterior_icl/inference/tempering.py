"""Tempered SMC, for any likelihood and any function of standard normal latents.

The particles of `Tempering` are NumPy arrays on the host, where the user's function lives.
"""

import math
from abc import abstractmethod
from itertools import pairwise

import numpy as np

from .failures import Failure
from .moves import AdaptiveMetropolis
from .sample import LogLikelihood, Sample
from .smc import Particles, Targets

ESS_TARGET = 0.6  # the share of the particles that a rise in temperature leaves effective

_MAX_STEPS = 2000  # for one block of examples; ordinary prompts take tens
_FIRST_BLOCK = 32  # examples, or `_EXAMPLES_PER_LATENT` times the latents: enough to shape the posterior
_EXAMPLES_PER_LATENT = 8
_BLOCK_GROWTH = 3


class BlockTempering(Targets):
    """The targets from N(0, I) to a posterior, by raising the likelihood to ever higher powers.

    A long prompt enters in ever larger blocks, so that only the last few steps pay for all of it. The
    particles' state has the log-likelihood "terms" [1, 2, M] of the blocks that have entered and of the one
    that is entering. A subclass holds the latents, moves them and sets the pace.
    """

    _most_steps = _MAX_STEPS

    def __init__(self, n: int, latents: int, rng: np.random.Generator) -> None:
        self._rng = rng
        ends = [n]
        while ends[0] >= _BLOCK_GROWTH * max(_FIRST_BLOCK, _EXAMPLES_PER_LATENT * latents):
            ends.insert(0, ends[0] // _BLOCK_GROWTH)
        self._waiting = [slice(*each) for each in pairwise([0, *ends])]
        self._block = slice(0, 0)
        self._power = 1.0
        self._steps = 0
        self.is_finished = False

    @abstractmethod
    def _fits(self, particles: Particles, examples: slice) -> np.ndarray:
        """Return the particles' log-likelihoods [M] on some of the examples."""

    @abstractmethod
    def _rise(self, particles: Particles, most: float) -> float:
        """Return the next rise in the power, which is at most `most`."""

    def reweight(self, particles: Particles) -> Particles:
        if self._power == 1:
            particles = self._enter_block(particles)
        self._steps += 1
        if self._steps > self._most_steps:
            raise Failure.TEMPERING_STALLED.error(
                f" in {self._most_steps:,} steps: the data lie far outside the prior, or the noise is too "
                "small"
            )
        remaining = 1 - self._power
        rise = self._rise(particles, remaining)
        self._power = 1.0 if rise == remaining else self._power + rise
        self.is_finished = self._power == 1 and not self._waiting
        return particles.updated(rise * particles.state["terms"][0, 1])

    def _enter_block(self, particles: Particles) -> Particles:
        self._block = self._waiting.pop(0)
        self._power = 0.0
        self._steps = 0
        entered = particles.state["terms"][0].sum(axis=0)
        return particles.updated(terms=np.stack([entered, self._fits(particles, self._block)])[None])

    def uniforms(self, runs: int) -> np.ndarray:
        return self._rng.random((1, runs))


class Tempering(BlockTempering):
    """Tempering with moves that need no gradient. The particles' state also has "z" [1, latents, M]."""

    def __init__(
        self,
        log_likelihood: LogLikelihood,
        n: int,
        latents: int,
        moves: int,
        rng: np.random.Generator,
    ) -> None:
        """`log_likelihood` gives [M] for z [M, latents] on some of the `n` examples."""
        super().__init__(n, latents, rng)
        self._log_likelihood = log_likelihood
        self._latents = latents
        self._kernel = AdaptiveMetropolis(moves, rng)

    def start(self, runs: int, size: int) -> Particles:
        """Return runs of particles from the prior."""
        z = self._rng.standard_normal((runs * size, self._latents))
        return Particles(np.zeros((1, runs, size)), {"z": z.T[None], "terms": np.zeros((1, 2, len(z)))})

    def _fits(self, particles: Particles, examples: slice) -> np.ndarray:
        return self._log_likelihood(_latents(particles), examples)

    def _rise(self, particles: Particles, most: float) -> float:
        entering = particles.state["terms"][0, 1].reshape(particles.log_weights.shape[1:])
        return next_rise(entering, _run_shares(particles), most)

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


def as_sample(particles: Particles) -> Sample:
    """Return the particles at the end of tempering, less any that the likelihood rules out."""
    return weighted_sample(_latents(particles), particles.state["terms"][0], particles.log_weights[0])


def weighted_sample(z: np.ndarray, terms: np.ndarray, log_weights: np.ndarray) -> Sample:
    """Return the possible ones of z [R × N, latents], from their `terms` and their `log_weights` [R, N]."""
    runs, size = log_weights.shape
    fits = terms.sum(axis=0)
    log_masses = log_weights.ravel() - math.log(runs * size) - fits
    return Sample(z, fits, log_masses, np.repeat(np.arange(runs), size)).possible()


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
