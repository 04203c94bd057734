"""Sampling with gradients, for a torch function of many standard normal latents.

Importing this folder imports torch.
"""

from .choice import tensor_solver
from .function import TensorFunction
from .solver import GradientSolver

__all__ = ["GradientSolver", "TensorFunction", "tensor_solver"]
