"""The solver for a torch function of many latents: annealed particles, and a witness of plain draws."""

import math

import numpy as np

from ...errors import LimitError
from ...kernels import Backend
from ..envelope import pool
from ..fits import PromptLikelihood
from ..search import Found, fits_poorly
from ..solver import REPLICATES
from ..tempering_solver import TemperingSolver
from ..witness import Effort, witness
from .annealing import Annealing
from .fits import DeviceLikelihood, device_of
from .function import own_modes
from .hamiltonian import Hamiltonian

_FIRST_PARTICLES = 0.16  # in a replicate, times 1 / tolerance²
_FEWEST_PARTICLES = 8
_DRAWS_PER_PARTICLE = 4  # along its chain at the end, which cost little beside the annealing
_PATIENCE_GROWTH = 1.7  # at every other refinement, in both the number of trajectories and their length
_MAX_HELD_VALUES = 2**24  # latents, over all the particles; the answer holds about ten times as many

# The guarantee in docs/add-my-prior.md rests on the next two.
_WITNESS_PER_PARTICLE = 256  # at the first attempt; each refinement doubles the draws
_FEWEST_WITNESSES = 2**16
_KEPT_WITNESSES = 2  # for each particle


class GradientSolver(TemperingSolver):
    """The solver for a prior that also has a `tensor_function`, whose gradient moves the particles."""

    def check(self, n: int) -> None:
        super().check(n)
        if self._wanted_size(0) > self._largest_size:
            least = math.ceil(1000 * math.sqrt(_FIRST_PARTICLES / self._largest_size)) / 1000
            raise LimitError(
                f"with {self.prior.latents:,} latents, the tolerance must be at least {least:g}, not "
                f"{self.tolerance:.3g}. Quantiles and densities halve it, and joint draws lower it to "
                "1 / √count"
            )

    @property
    def _largest_size(self) -> int:
        return _MAX_HELD_VALUES // (REPLICATES * self.prior.latents)

    def _wanted_size(self, refinement: int) -> int:
        first = max(_FEWEST_PARTICLES, round(_FIRST_PARTICLES / self.tolerance**2))
        return first * 2 ** ((refinement + 1) // 2)

    def draws(self, refinement: int) -> int:
        return REPLICATES * min(self._wanted_size(refinement), self._largest_size)

    def can_afford(self, plan: object, n: int, refinement: int) -> bool:
        return True

    def search(
        self, fit: PromptLikelihood, refinement: int, key: int, rng: np.random.Generator, backend: Backend
    ) -> Found:
        size = self.draws(refinement) // REPLICATES
        # Slower annealing makes up for particles that do not fit in memory.
        patience = _PATIENCE_GROWTH ** (refinement // 2) * self._wanted_size(refinement) / size
        with own_modes(device_of(backend)):
            kernel = Hamiltonian(DeviceLikelihood(fit, backend), patience, rng)
            annealed = Annealing(kernel, fit.n, REPLICATES, size, rng).sample(_DRAWS_PER_PARTICLE)

        # Gradients lead only to modes that have a slope. Plain draws land in the others too.
        wanted = max(_WITNESS_PER_PARTICLE * self.draws(0), _FEWEST_WITNESSES)
        effort = Effort(
            2 ** (math.ceil(math.log2(wanted)) + refinement),
            finds=1,
            size=_KEPT_WITNESSES * REPLICATES * size,
        )
        seen = witness(fit, self.prior.latents, key, effort, rng)
        # They are too few to answer for small modes that the particles do explain.
        sample, _ = pool(fit, annealed, seen, [], size, rng, trusted_mass=1)
        return Found(sample, float(fits_poorly(fit, sample, refinement, rng)))
