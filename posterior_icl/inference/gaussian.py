"""What the solvers for Gaussian noise share."""

import numpy as np
from scipy.linalg import lapack

from ..errors import LimitError

MAX_PRECISION = 2e15  # n (scale / noise)²; past it float64 loses the prior beside the data
MAX_EXPANDED = 1e10  # the whitened yᵀy below which expanding a squared residual loses under 1e-5


def check_precision(n: int, scale: float, noise: float, limit: float = MAX_PRECISION) -> None:
    """Raise `LimitError` if `n` examples would pin a function of this scale down past float64."""
    if n * (scale / noise) ** 2 > limit:
        raise LimitError(f"n (scale / noise)² is past {limit:g}, the most that float64 resolves")


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """Return L [P, rank] with LLᵀ = `covariance`, which may be singular and is overwritten."""
    if not len(covariance):
        return covariance
    factor, order, rank, _ = lapack.dpstrf(covariance.T, lower=1, overwrite_a=True)
    return np.tril(factor[:, :rank])[np.argsort(order)]
