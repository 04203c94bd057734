"""The interface of a solver, and the algorithms that solvers share. Nothing here knows a family of priors."""

from ..kernels.numba_backend import derive, normals, uniforms
from .smc import Particles, Targets, smc
from .solver import Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from .tempering_solver import TemperingSolver

__all__ = [
    "Batch",
    "Conditioned",
    "Diagnostics",
    "GaussianMixture",
    "Particles",
    "Solver",
    "Targets",
    "TemperingSolver",
    "derive",
    "normals",
    "smc",
    "uniforms",
]
