"""Regression of a centred Gaussian function on noisy values, through the covariance of the examples."""

import math

import numpy as np

from ..kernels import Array, Backend
from .gaussian import covariance_root


class KernelRegression:
    """N regressions, from the covariance of f [N, n, n], y [N, n] and the noise's variance [N]."""

    def __init__(self, backend: Backend, covariance: Array, y: Array, noise_variance: Array) -> None:
        self._backend = backend
        self._factor = backend.cholesky(covariance, backend.xp.broadcast_to(noise_variance[:, None], y.shape))
        self._targets = backend.whiten(self._factor, y[:, None])

    def __getitem__(self, rows: slice) -> "KernelRegression":
        part = object.__new__(KernelRegression)
        vars(part).update(_backend=self._backend, _factor=self._factor[rows], _targets=self._targets[rows])
        return part

    @property
    def log_evidence(self) -> Array:
        """The log density of the responses, [N]."""
        xp = self._backend.xp
        terms = -0.5 * self._targets[:, 0] ** 2 - xp.log(xp.linalg.diagonal(self._factor))
        return terms.sum(-1) - 0.5 * terms.shape[1] * math.log(math.tau)

    def moments(self, cross: Array, prior_variance: Array) -> tuple[Array, Array]:
        """Return the mean and variance [N, P] at points whose covariance with the examples is [N, P, n]."""
        gain = self._backend.whiten(self._factor, cross)
        variance = prior_variance - self._backend.xp.vecdot(gain, gain)
        return (gain @ self._targets.mT)[..., 0], variance.clip(min=0.0)

    def root(self, cross: Array, prior_covariance: Array) -> np.ndarray:
        """Return, for a single regression, a root [P, rank] of the posterior covariance at such points."""
        gain = self._backend.whiten(self._factor, cross)
        return covariance_root(self._backend.get((prior_covariance - gain @ gain.mT)[0]))
