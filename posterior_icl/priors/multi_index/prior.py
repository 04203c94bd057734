"""The multi-index prior: a wavelet series of a few random projections of x."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...checks import whole
from ...errors import LimitError
from ...inference import normals
from ...kernels.numba_backend import derive
from ..wavelet import WaveletPrior
from .chart import orthonormalise
from .frames import MAX_INDEX_DIM
from .solver import MultiIndexSolver

MAX_DIM = 20


@dataclass(frozen=True)
class MultiIndex(WaveletPrior):
    """Random functions on the unit ball that vary along only one or two random directions.

    g(x) is a `Besov` function of (Uᵀx + 1)/2, where U is uniform among the matrices with orthonormal
    columns. This is equation (10) of Ma, Wang and Samworth (arXiv:2510.23254).

    Args:
        alpha: The smoothness. Roughly, a function has this many derivatives.
        dim: The dimension of x, up to 20.
        index_dim: The number of directions, 1 or 2.
        noise: The standard deviation of y - g(x), which is Gaussian, or a SciPy distribution of it.
        scale: A factor on the whole function.
        basis: How the wavelets meet the ends of [0, 1]: "periodic", "line" or "cdv".
        wavelet: A Daubechies wavelet or a symlet, by its name in PyWavelets.
        coarse_range: The range of the coarse coefficients. The others are uniform on [-1, 1].
        inputs: The distribution of x, as for `Prior`. It is uniform on the ball by default.
        extra_levels: Truncate the series this much deeper than the automatic choice.

    Example:
        >>> from posterior_icl import MultiIndex
        >>> MultiIndex(alpha=2, dim=5, index_dim=1).sample(4, n=10).x.shape
        (4, 10, 5)
    """

    alpha: float
    dim: int = 5
    index_dim: int = 1
    noise: Any = 0.1
    scale: float = 2.0
    basis: str = "periodic"
    wavelet: str = "db6"
    coarse_range: tuple[float, float] = (-1.0, 1.0)
    inputs: Any = None
    extra_levels: int = 0

    domain = default_inputs = "ball"

    def checked_settings(self) -> dict[str, Any]:
        checked = super().checked_settings() | {"index_dim": whole("index_dim", self.index_dim, 1)}
        if checked["dim"] > MAX_DIM:
            raise LimitError(f"MultiIndex takes dim from 1 to {MAX_DIM}, not {self.dim}")
        most = min(checked["dim"], MAX_INDEX_DIM)
        if checked["index_dim"] > most:
            raise LimitError(f"index_dim must be from 1 to {most}, not {self.index_dim}")
        return checked

    def directions(self, keys: np.ndarray) -> np.ndarray:
        entries = normals(derive(keys, -1), self.dim * self.index_dim)
        return orthonormalise(entries.reshape(len(keys), self.dim, self.index_dim))

    def solver(self, tolerance: float) -> MultiIndexSolver:
        return MultiIndexSolver(self, tolerance)
