"""The risk to expect from a setting alone. It plans the rate test and is never reported."""

from functools import lru_cache

import numpy as np
from scipy import special

from ..hyperpriors import at_latent
from ..priors import MultiIndex, WaveletPrior


@lru_cache(maxsize=4096)
def resolved_parameters(component: WaveletPrior, n: int) -> float:
    """Return how many parameters n examples resolve, so that the risk is about this many times σ²/n.

    It is the sequence model's count, with allowances for what that model lacks.
    """
    series = component.series
    noise = at_latent(component.noise, 0.0)
    index_dim = component.index_dim
    volumes, densities = _index_density(component)
    counts, variances = series.spectrum()
    inflation = 1 + series.typical_risk(n, noise) / noise**2  # of the noise, by a random design
    signal_to_noise = np.outer(n * densities, variances) / (noise**2 * inflation)
    count = inflation * volumes @ (signal_to_noise / (1 + signal_to_noise)) @ counts
    if component.basis == "line":
        # A function that is not periodic is free at the ends, as a smoothing spline is.
        count = (count ** (1 / index_dim) + component.alpha / 2) ** index_dim
    return float(count + index_dim * (component.dim - index_dim))  # the directions


def _index_density(component: WaveletPrior) -> tuple[np.ndarray, np.ndarray]:
    """Return a quadrature rule for the argument of the series: volumes, and its density in each."""
    if not isinstance(component, MultiIndex):
        return np.ones(1), np.ones(1)
    index_dim = component.index_dim
    hidden = component.dim - component.index_dim
    radii, weights = special.roots_sh_legendre(12)
    sphere = 2 * np.pi ** (index_dim / 2) / special.gamma(index_dim / 2)
    volumes = weights * sphere * radii ** (index_dim - 1) / 2**index_dim
    densities = (1 - radii**2) ** (hidden / 2)
    return volumes, densities / (volumes @ densities)
