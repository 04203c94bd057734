"""One factorisation of the examples' covariance, which serves every scale of it and every noise."""

import math
from typing import NamedTuple

import numpy as np


class Spectrum(NamedTuple):
    """Responses along the axes of a covariance of rank r. Any leading axes count prompts or nodes."""

    eigenvalues: np.ndarray  # [..., r]
    projections: np.ndarray  # of the responses on the axes, [..., r]
    residual_square: np.ndarray  # of what the axes leave of the responses, [...]

    @classmethod
    def of(cls, axes: np.ndarray, eigenvalues: np.ndarray, y: np.ndarray) -> "Spectrum":
        """Project responses [..., n] on orthonormal `axes` [..., n, r]."""
        projections = (y[..., None, :] @ axes)[..., 0, :]
        residuals = y - (axes @ projections[..., None])[..., 0]
        has_residuals = axes.shape[-1] < y.shape[-1]
        return cls(eigenvalues, projections, np.vecdot(residuals, residuals) * has_residuals)

    def variances(self, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the variance of y along each axis [N, r], for squared scales and noises [N]."""
        return signal[:, None] * self.eigenvalues + noise[:, None]

    def log_evidence(self, n: int, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the log density [N] of the `n` responses."""
        variances = self.variances(signal, noise)
        along = (self.projections**2 / variances + np.log(variances)).sum(axis=1)
        across = self.residual_square / noise + (n - variances.shape[1]) * np.log(noise)
        return -0.5 * (along + across + n * math.log(math.tau))
