"""Reversible Hamiltonian chains for a torch function of many latents.

The kernel is tuned by annealing that sees only the prompt, and then never changes. The imports that bring
torch wait until there is such a prior.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..inference import normals
from ..inference.fits import PromptLikelihood
from ..kernels import select_backend
from .latent_chain import CHAINS


def moves_by_gradient(prior: Any) -> bool:
    """Tell whether the oracle samples this prior with the gradient of its function."""
    if not getattr(prior, "tensors", False):
        return False
    from ..inference.gradients import GradientSolver

    return isinstance(prior.solver(1.0), GradientSolver)


class GradientChain:
    """Each of these chains stays in the one of the `components` that it starts in."""

    def __init__(self, components: Sequence[Any]) -> None:
        self._components = components

    def run(
        self, prompt: Sequence[np.ndarray], member: int, key: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return g at the queries, [1 + chains, q], for the task of this `key` [1] and each chain's end.

        The chains take about so many leapfrog `steps`.
        """
        from ..inference.gradients import Annealing, DeviceLikelihood, Hamiltonian, Target, own_modes

        x, y, x_query = prompt
        prior = self._components[member]
        device = prior.tensor_function.device
        with own_modes(device):
            fit = DeviceLikelihood(PromptLikelihood(prior, x.copy(), y), select_backend("auto", device))
            kernel = Hamiltonian(fit, 1, rng)
            with suppress(ConvergenceError):  # the kernel of a flatter target is slow, but still valid
                Annealing(kernel, len(y), runs=0, size=CHAINS // 2, rng=rng).run()

            # Only now does the truth come in.
            start = normals(key, prior.latents)
            z = fit.put(np.repeat(start, CHAINS, axis=0))
            posterior = Target(slice(0, len(y)), 1.0)
            terms = kernel.terms(z, posterior)
            for _move in range(math.ceil(steps / kernel.steps)):
                z, terms, *_ = kernel.move(z, terms, posterior)
        return prior.likelihood.mean(prior.evaluate(np.concatenate([start, z.cpu().numpy()]), x_query))
