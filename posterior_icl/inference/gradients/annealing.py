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
_PACE = 0.2  # the spread of the log weights of one step, at the first attempt
_MOST_STEPS = 2000  # for one block of examples, at the first attempt; ordinary prompts take hundreds
_MOVES_BETWEEN_DRAWS = 3


class Annealing(BlockTempering):
    """The targets from N(0, I) to a posterior.

    The latents stay on the device. The particles' state on the host is their "terms", and the "row" [1, M]
    of the latents that each descends from.
    """

    resample_below = 0.9

    def __init__(
        self, kernel: Hamiltonian, n: int, size: int, patience: float, rng: np.random.Generator
    ) -> None:
        """Runs have `size` particles, and `patience` multiplies the number of steps."""
        super().__init__(n, kernel.fit.latents, rng)
        self.kernel = kernel
        self._size = size
        self._pace = _PACE / patience
        self._pilots = 2 * math.ceil(_PILOT_PARTICLES / (2 * size))
        self._watched = self._pilots * size
        self._gradients: list[Tensor] = []
        self._most_steps = math.ceil(_MOST_STEPS * patience)

    @property
    def target(self) -> Target:
        """The distribution that the particles have reached."""
        return Target(self._block, self._power)

    def run(self, runs: int) -> Particles:
        """Take the pilots and so many other runs to the posterior."""
        count = self._watched + runs * self._size
        self._z = self.kernel.normals(count)
        state = {"row": np.arange(count, dtype=float)[None], "terms": np.zeros((1, 2, count))}
        return smc(Particles(np.zeros((1, self._pilots + runs, self._size)), state), self)

    def sample(self, runs: int, draws: int) -> Sample:
        """Return the posterior as so many `draws` along the chain of each particle of `runs` runs."""
        particles = self.run(runs)
        log_weights = particles.log_weights[0, self._pilots :] - math.log(draws)
        samples = []
        for _ in range(draws):
            for _ in range(_MOVES_BETWEEN_DRAWS):
                particles = self.move(particles)
            terms = particles.state["terms"][0, :, self._watched :]
            samples.append(weighted_sample(self._z[self._watched :].cpu().numpy(), terms, log_weights))
        return joined(samples)

    def _fits(self, particles: Particles, examples: slice) -> np.ndarray:
        return self.kernel.fit(self._z, examples)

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
            self._z = self._z[self.kernel.fit.put(rows.astype(int))]
        if len(self._gradients) in (0, _RETUNE_EVERY):
            self.kernel.retune(self._z[: self._watched], self._gradients, self.target)
            self._gradients = []
        moved = self.kernel.move(self._z, particles.state["terms"][0], self.target, self._watched)
        self.kernel.adapt(moved.chances[: self._watched].mean())
        self._gradients.append(moved.gradients)
        self._z = moved.z
        return particles.updated(row=unmoved[None], terms=moved.terms[None])

    def _enter_block(self, particles: Particles) -> Particles:
        self._gradients = []  # so that the next move tabulates the new examples
        return super()._enter_block(particles)
