"""The posterior regression function g_π."""

from .estimate import Posterior
from .posterior_mean import PosteriorMean

__all__ = ["Posterior", "PosteriorMean"]
