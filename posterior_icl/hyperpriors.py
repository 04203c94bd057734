"""Hyperpriors: settings of a prior that each task draws for itself."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from .checks import positive

LARGEST_LATENT = 8.0  # past which a normal tail is under 1e-15

_LATENTS = np.linspace(-LARGEST_LATENT, LARGEST_LATENT, 2**13 + 1)
_EXTREMES = 1e-100, 1e100  # of a setting, so that its square is still a positive number


class Hyperprior:
    """The distribution of a positive setting, as an increasing function of a standard normal latent.

    Tasks and the oracle share one table of its quantiles, since SciPy takes a microsecond for some.
    """

    def __init__(self, name: str, distribution: Any) -> None:
        self.distribution = distribution
        lower_tails = ndtr(-np.abs(_LATENTS))
        try:
            least = distribution.support()[0]
            below, above = _quantiles(distribution, lower_tails)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a distribution with one value for each parameter") from error
        values = np.where(_LATENTS < 0, below, above)
        if np.isnan(values).any() or not least >= 0:
            raise ValueError(f"{name} must be above 0, but the support of {self!r} starts at {least:g}")
        if not (np.diff(values[::64]) != 0)[48:80].all():
            raise ValueError(f"{name} takes a continuous distribution; for a few values, use a Mixture")
        self.log_values = np.log(np.clip(values, *_EXTREMES))

    def __call__(self, z: Any) -> Any:
        """Return the setting at standard normal latents."""
        return np.exp(np.interp(z, _LATENTS, self.log_values))

    @cached_property
    def median(self) -> float:
        return float(self(0.0))

    def __repr__(self) -> str:
        return distribution_name(self.distribution) or str(self.distribution)


def _quantiles(distribution: Any, tails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values with these probabilities below them, and above them."""
    if hasattr(distribution, "icdf"):  # SciPy's newer random variables, such as `Uniform`
        return distribution.icdf(tails), distribution.iccdf(tails)
    return distribution.ppf(tails), distribution.isf(tails)


def distribution_name(value: Any) -> str:
    """Return how one of SciPy's frozen distributions was written, or nothing for anything else."""
    if not (hasattr(value, "dist") and hasattr(value, "kwds")):
        return ""
    arguments = [*map(str, value.args), *(f"{key}={it}" for key, it in value.kwds.items())]
    return f"{value.dist.name}({', '.join(arguments)})"


def is_distribution(value: Any) -> bool:
    return hasattr(value, "isf") or hasattr(value, "iccdf")


def positive_or_random(name: str, value: Any) -> Any:
    """Return a number above 0, or the `Hyperprior` of a SciPy distribution."""
    if isinstance(value, Hyperprior):
        return value
    return Hyperprior(name, value) if is_distribution(value) else positive(name, value)


def checked_noise(noise: Any, may_be_zero: bool = False) -> Any:
    """Return a prior's `noise` as a number or a `Hyperprior`."""
    if may_be_zero and np.ndim(noise) == 0 and not isinstance(noise, bool) and noise == 0:
        return 0.0
    return positive_or_random("noise", noise)
