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
_PATIENCE_GROWTH = 1.5  # at each refinement, in both the number of trajectories and their length
_MAX_HELD_VALUES = 2**25  # latents, over all the particles; the answer holds about ten times as many

# The guarantee in docs/add-my-prior.md quotes these.
_WITNESS_DRAWS = 2**16
_WITNESS_LATENTS = 2**26  # that those draws may have between them


class GradientSolver(TemperingSolver):
    """The solver for a prior that also has a `tensor_function`, whose gradient moves the particles."""

    def check(self, n: int) -> None:
        super().check(n)
        if not self.can_afford(None, n, 0):
            most = _MAX_HELD_VALUES // (REPLICATES * self.prior.latents)
            raise LimitError(
                f"with {self.prior.latents:,} latents, the tolerance must be at least "
                f"{math.ceil(1000 * math.sqrt(_FIRST_PARTICLES / most)) / 1000:g}, not {self.tolerance:.3g}. "
                "Quantiles and densities halve it, and joint draws lower it to 1 / √count"
            )

    def draws(self, refinement: int) -> int:
        first = max(_FEWEST_PARTICLES, round(_FIRST_PARTICLES / self.tolerance**2))
        return REPLICATES * first * 2 ** ((refinement + 1) // 2)

    def can_afford(self, plan: object, n: int, refinement: int) -> bool:
        return self.draws(refinement) * self.prior.latents <= _MAX_HELD_VALUES

    def search(
        self, fit: PromptLikelihood, refinement: int, key: int, rng: np.random.Generator, backend: Backend
    ) -> Found:
        size = self.draws(refinement) // REPLICATES
        patience = _PATIENCE_GROWTH**refinement
        with own_modes(device_of(backend)):
            kernel = Hamiltonian(DeviceLikelihood(fit, backend), patience, rng)
            annealed = Annealing(kernel, fit.n, size, patience, rng).sample(REPLICATES, _DRAWS_PER_PARTICLE)

        # Gradients lead only to modes that have a slope. Plain draws land in the others too.
        affordable = 2 ** int(math.log2(_WITNESS_LATENTS / self.prior.latents))
        effort = Effort(min(_WITNESS_DRAWS, affordable), finds=1, size=REPLICATES * size)
        seen = witness(fit, self.prior.latents, key, effort, rng)
        sample, _ = pool(fit, annealed, seen, [], size, rng)
        return Found(sample, float(fits_poorly(fit, sample, refinement, rng)))
