"""Priors that are Gaussian once a few latents are known, so that only those need integrating."""

from .model import GaussianModel
from .solver import CollapsedSolver

__all__ = ["CollapsedSolver", "GaussianModel"]
