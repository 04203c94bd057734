"""The posterior regression function of any prior. Nothing here knows a family of priors or a likelihood."""

from .posterior import Posterior
from .posterior_mean import PosteriorMean

__all__ = ["Posterior", "PosteriorMean"]
