"""The general sampler, for a prior that is known only as a function of standard normal latents."""

from .sampler import LatentSampler

__all__ = ["LatentSampler"]
