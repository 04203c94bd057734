"""Sampling with gradients, for a torch function of many standard normal latents.

Importing this folder imports torch.
"""

from .annealing import Annealing
from .choice import tensor_solver
from .fits import DeviceLikelihood
from .function import TensorFunction, own_modes
from .hamiltonian import Hamiltonian, Target
from .solver import GradientSolver

__all__ = [
    "Annealing",
    "DeviceLikelihood",
    "GradientSolver",
    "Hamiltonian",
    "Target",
    "TensorFunction",
    "own_modes",
    "tensor_solver",
]
