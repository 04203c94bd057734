"""Priors as a user would write them."""

import numpy as np
from scipy import stats
from scipy.special import ndtr

from posterior_icl import Besov, DecisionTree, FeaturePrior, GaussianProcess, LatentPrior, Linear, ReluNetwork


def linear(z, x):
    return z @ x.T


def sparse(z, x):
    """The first half of z holds weights. Those whose scores, in the second half, are the top three stay."""
    weights, scores = np.split(z, 2, axis=1)
    return (weights * (scores >= np.sort(scores, axis=1)[:, -3:-2])) @ x.T


def besov_as_latents(prior: Besov, depth):
    """Equation (7), cut at this depth, with Φ(z) for the uniform coefficients."""
    series = prior.series
    terms = series.basis.count(depth)
    basis = prior.at_depth(depth).draw(np.zeros(terms, dtype=int))
    basis.coefficients[:] = series.basis.synthesise(np.diag(series.amplitudes(depth)), depth).T

    def function(z, x):
        return (2 * ndtr(z) - 1) @ basis(np.repeat(x[None], terms, axis=0))

    return LatentPrior(function, terms, noise=prior.noise, inputs="cube")


def two_modes(z, x):
    """On x > 0 the sign of z₀ is all but hidden; on x < 0 it decides the value."""
    return z[:, :1] ** 2 * np.maximum(x.T, 0) + z[:, :1] * (np.minimum(x.T, 0) + 0.02) + 0.5 * z[:, 1:]


def fourier(z, x):
    """Two harmonics, of a frequency that is random if there is a latent."""
    angles = np.exp(z.sum(axis=1))[:, None, None] * x * [1, 2]
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=2) / 2


waves = LatentPrior(lambda z, x: z[:, :1] * np.sin(x.T + z[:, 1:]), latents=2)

_SPREAD = stats.uniform(0.3, 0.5)
FAMILIES = {  # a small one of each
    "tree": DecisionTree(3, 2),
    "network": ReluNetwork(2, 4, noise=0.3),
    "hyperpriors": GaussianProcess(lengthscale=_SPREAD, noise=_SPREAD),
    "period": GaussianProcess("periodic", 1.0, noise=0.5, period=_SPREAD),
    "random_noise": Besov(3, noise=_SPREAD),
    "labels": Linear(2, likelihood="logistic"),
    "counts": GaussianProcess(scale=0.5, likelihood="poisson"),
    "noiseless": Linear(3, 0, mean=[1, 2, 3], cov=[3, 2, 1]),
    "features": FeaturePrior(fourier, noise=_SPREAD),
    "latent_features": FeaturePrior(fourier, 1, noise=0.3),
}
