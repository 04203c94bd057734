"""Stationary Gaussian processes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..kernels.counter import derive
from ..kernels.numba_backend import correlations, normals
from .component import Component

MAX_DIM, MAX_POINTS = 1024, 2**14
_SMOOTHNESS = (0.5, 1.5, 2.5)
_WAVES = 1024


@dataclass(frozen=True, eq=False)
class GaussianProcess(Component):
    """A centred process with standard deviation `scale`, and scikit-learn's `RBF` or `Matern` kernel.

    `lengthscale` is one number, or one for each coordinate. `nu` is 0.5, 1.5 or 2.5, for "matern".
    """

    kernel: str = "rbf"
    lengthscale: Any = 0.2
    dim: int = 1
    noise: float = 0.1
    scale: float = 1.0
    nu: float | None = None
    inputs: Any = None

    default_inputs = "cube"

    def _checked_settings(self) -> dict[str, Any]:
        checked: dict[str, Any] = {name: positive(name, getattr(self, name)) for name in ("noise", "scale")}
        if (dim := whole("dim", self.dim, 1)) > MAX_DIM:
            raise LimitError(f"GaussianProcess takes dim from 1 to {MAX_DIM}, not {dim}")
        lengths = tuple(positive("lengthscale", each) for each in np.ravel(self.lengthscale))
        if len(lengths) not in (1, dim):
            raise ValueError(f"lengthscale must be one number or dim = {dim} of them, not {len(lengths)}")
        if one_of("kernel", self.kernel, ("rbf", "matern")) == "matern":
            if self.nu not in (None, *_SMOOTHNESS):
                raise ValueError(f"nu must be one of {_SMOOTHNESS}, not {self.nu!r}")
            checked["nu"] = float(self.nu or 2.5)
        elif self.nu is not None:
            raise ValueError('nu goes with kernel="matern"')
        return checked | {"dim": dim, "lengthscale": lengths if len(lengths) > 1 else lengths[0]}

    @property
    def smoothness(self) -> float:
        return self.nu or math.inf

    def check_size(self, points: int) -> None:
        if points > MAX_POINTS:
            raise LimitError(
                f"a Gaussian process takes at most {MAX_POINTS:,} points at once, not {points:,}"
            )

    def size(self, depth: int) -> int:
        return _WAVES * (self.dim + 2)

    def depth_for(self, n: int, share: float) -> int:
        self.check_size(n)
        return 0

    def values(self, keys: np.ndarray, depth: int, x: np.ndarray, x_query: np.ndarray) -> list[np.ndarray]:
        """Exact joint draws, which a function that must take any points later cannot give."""
        joined = np.concatenate([x, x_query], axis=1) / self.lengthscale
        self.check_size(joined.shape[1])
        values = self.scale * normals(keys, joined.shape[1])
        for at, row in zip(joined[:, None], values, strict=True):
            root = covariance_root(correlations(at, at, self.smoothness)[0])
            row[:] = root @ row[: root.shape[1]]
        return np.split(values, [x.shape[1]], axis=1)

    def draw(self, keys: np.ndarray, depth: int) -> "WaveDraws":
        shape = len(keys), _WAVES, -1 if len(keys) else 1
        frequencies = normals(derive(keys, -1), _WAVES * self.dim).reshape(shape) / self.lengthscale
        if self.nu is not None:  # the spectral density is Student's t with 2ν degrees of freedom
            squares = normals(derive(keys, -2), _WAVES * round(2 * self.nu)).reshape(shape) ** 2
            frequencies /= np.sqrt(squares.mean(axis=2, keepdims=True))
        amplitudes = normals(keys, 2 * _WAVES).view(complex) * (self.scale / math.sqrt(_WAVES))
        return WaveDraws(frequencies, amplitudes)


@dataclass(frozen=True)
class WaveDraws:
    """Sums of waves from the spectral density: the exact covariance, and all but Gaussian."""

    frequencies: np.ndarray  # [M, waves, d]
    amplitudes: np.ndarray  # [M, waves], complex
    depth = 0

    def __len__(self) -> int:
        return len(self.amplitudes)

    def __getitem__(self, rows: Any) -> "WaveDraws":
        return WaveDraws(self.frequencies[rows], self.amplitudes[rows])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = np.empty(x.shape[:2])
        for row, (frequencies, amplitudes) in enumerate(zip(self.frequencies, self.amplitudes, strict=True)):
            values[row] = np.cos(x[row] @ frequencies.T + np.angle(amplitudes)) @ np.abs(amplitudes)
        return values


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """L [P, rank] with LLᵀ = covariance, which may be singular. It is overwritten."""
    if not len(covariance):
        return covariance
    factor, order, rank, _ = lapack.dpstrf(covariance.T, lower=1, overwrite_a=True)
    return np.tril(factor[:, :rank])[np.argsort(order)]
