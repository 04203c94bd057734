"""Tempered SMC in many small steps, with one Hamiltonian trajectory after each.

The first runs are *pilots*. They alone set the temperatures and tune the kernel, and they are then thrown
away. Given them, the other runs are independent, and their evidence is exactly unbiased.
"""

import math

import numpy as np
from torch import Tensor

from ..sample import IMPOSSIBLE, Sample, joined
from ..smc import TINY, Particles, smc
from ..tempering import BlockTempering, weighted_sample
from .hamiltonian import Hamiltonian, Target

_PILOT_PARTICLES = 32  # at least, in at least two runs
_RETUNE_EVERY = 12  # moves
_PATH_VARIANCE = 2.4  # of a particle's log weight at the first attempt, if every move were a fresh draw
_PACE_RANGE = 0.04, 0.2  # of the spread that one step gives the log weights, at the first attempt
_MOST_STEPS = 10_000  # for one block of examples, at the first attempt; ordinary prompts take hundreds
_MOVES_BETWEEN_DRAWS = 3


class Annealing(BlockTempering):
    """The targets from N(0, I) to a posterior, for so many `runs` of `size` particles.

    The latents stay on the device. The particles' state on the host is their "terms", and the "row" [1, M]
    of the latents that each descends from.
    """

    resample_below = 0.9

    def __init__(self, kernel: Hamiltonian, n: int, runs: int, size: int, rng: np.random.Generator) -> None:
        super().__init__(n, kernel.fit.latents, rng)
        self._kernel = kernel
        self._pilots = 2 * math.ceil(_PILOT_PARTICLES / (2 * size))
        self._shape = 1, self._pilots + runs, size
        self._watched = self._pilots * size
        self._z = kernel.normals(self._watched + runs * size)
        self._gradients: list[Tensor] = []
        fits = kernel.fit(self._z[: self._watched], slice(0, n))
        self._pace = _pace(fits, min(n, kernel.fit.latents)) / kernel.patience
        self._most_steps = math.ceil(_MOST_STEPS * kernel.patience)

    @property
    def _target(self) -> Target:
        """The distribution that the particles have reached."""
        return Target(self._block, self._power)

    def run(self) -> Particles:
        """Take the pilots and the other runs to the posterior."""
        count = len(self._z)
        state = {"row": np.arange(count, dtype=float)[None], "terms": np.zeros((1, 2, count))}
        return smc(Particles(np.zeros(self._shape), state), self)

    def sample(self, draws: int) -> Sample:
        """Run, and return so many `draws` along the chain of each particle that is not a pilot."""
        particles = self.run()
        log_weights = particles.log_weights[0, self._pilots :] - math.log(draws)
        samples = []
        for _ in range(draws):
            for _ in range(_MOVES_BETWEEN_DRAWS):
                particles = self.move(particles)
            terms = particles.state["terms"][0, :, self._watched :]
            samples.append(weighted_sample(self._z[self._watched :].cpu().numpy(), terms, log_weights))
        return joined(samples)

    def _fits(self, particles: Particles, examples: slice) -> np.ndarray:
        return self._kernel.fit(self._z, examples)

    def _rise(self, particles: Particles, most: float) -> float:
        entering = particles.state["terms"][0, 1, : self._watched]
        # By their weights, so that a particle that is stuck in a poor place holds no other back.
        weights = particles.weights[0, : self._pilots].ravel() * (entering > IMPOSSIBLE)
        weights /= weights.sum() + TINY
        spread = math.sqrt(weights @ (entering - weights @ entering) ** 2)
        return self._pace / spread if spread * most > self._pace else most

    def move(self, particles: Particles) -> Particles:
        rows = particles.state["row"][0]
        unmoved = np.arange(len(rows), dtype=float)
        if (rows != unmoved).any():
            self._z = self._z[self._kernel.fit.put(rows.astype(int))]
        if len(self._gradients) in (0, _RETUNE_EVERY):
            self._kernel.retune(self._z[: self._watched], self._gradients, self._target)
            self._gradients = []
        moved = self._kernel.move(self._z, particles.state["terms"][0], self._target, self._watched)
        self._kernel.adapt(moved.chances[: self._watched].mean())
        self._gradients.append(moved.gradients)
        self._z = moved.z
        return particles.updated(row=unmoved[None], terms=moved.terms[None])

    def _enter_block(self, particles: Particles) -> Particles:
        self._gradients = []  # so that the next move tabulates the new examples
        return super()._enter_block(particles)


def _pace(fits: np.ndarray, informed: int) -> float:
    """Return the spread of the log weights in one step, from the log-likelihoods of prior draws.

    The weights' variance is the pace times the length of the path. Once k directions are `informed`, each
    unit of the log of the power adds √(k / 2) to that length.
    """
    slowest, fastest = _PACE_RANGE
    possible = fits[fits > IMPOSSIBLE]
    if not informed or not len(possible):
        return fastest
    low, high = np.quantile(possible, [0.16, 0.84])
    speed = math.sqrt(informed / 2)
    length = speed * math.log1p((high - low) / 2 / speed)
    return min(max(_PATH_VARIANCE / (length + TINY), slowest), fastest)
