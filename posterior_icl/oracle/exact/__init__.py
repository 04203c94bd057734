"""Posteriors in closed form, or as finite sums."""

from .gaussian_process import ProcessPosterior
from .pool import PoolPosterior
from .supports import SupportPosterior

__all__ = ["PoolPosterior", "ProcessPosterior", "SupportPosterior"]
