"""Stationary Gaussian processes, with fixed or random hyperparameters."""

from .prior import GaussianProcess

__all__ = ["GaussianProcess"]
