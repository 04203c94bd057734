"""The two wavelet priors of Ma, Wang and Samworth (arXiv:2510.23254)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..batching import slices
from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..kernels.counter import derive
from ..kernels.numba_backend import normals
from ..wavelets import BASES, tensor_basis, vanishing_moments
from .component import Component
from .functions import Draws
from .series import Series

MAX_BESOV_DIM, MAX_AMBIENT_DIM, MAX_INDEX_DIM = 3, 20, 2
_CACHED_VALUES = 2**17  # coefficients synthesised at once, to stay in the processor's cache


class WaveletPrior(Component):
    """g(x) is a random wavelet series of `index_dim` coordinates, observed with Gaussian noise."""

    alpha: float
    index_dim: int
    scale: float
    basis: str
    wavelet: str
    coarse_range: tuple[float, float]
    extra_levels: int

    def _checked_settings(self) -> dict[str, Any]:
        checked: dict[str, Any] = {
            name: positive(name, getattr(self, name)) for name in ("alpha", "noise", "scale")
        }
        checked["dim"] = whole("dim", self.dim, 1)
        checked["extra_levels"] = whole("extra_levels", self.extra_levels)
        checked["coarse_range"] = _interval(self.coarse_range)
        one_of("basis", self.basis, BASES)
        vanishing_moments(self.wavelet)
        self._check_dimensions(checked["dim"])
        return checked

    def _check_dimensions(self, dim: int) -> None:
        raise NotImplementedError

    def _directions(self, keys: np.ndarray) -> np.ndarray | None:
        return None

    @cached_property
    def series(self) -> Series:
        return Series(
            tensor_basis(self.basis, self.wavelet, self.index_dim), self.alpha, self.scale, self.coarse_range
        )

    @property
    def bound(self) -> float:
        return self.series.bound

    def size(self, depth: int) -> int:
        return self.series.size(depth)

    def depth_for(self, n: int, share: float) -> int:
        depth = self.series.depth_for(n, self.noise, share) + self.extra_levels
        self.series.size(depth)
        return depth

    def draw(self, keys: np.ndarray, depth: int) -> Draws:
        series = self.series
        coefficients = np.empty((len(keys), series.size(depth)))
        for rows in slices(len(keys), _CACHED_VALUES // coefficients.shape[1]):
            coefficients[rows] = series.draw(keys[rows], depth).T
        return Draws(series.basis, depth, coefficients, self._directions(keys))


@dataclass(frozen=True, eq=False)
class Besov(WaveletPrior):
    """Equation (7) on the unit cube, with smoothness `alpha` and C0 = `scale`.

    Detail coefficients are uniform on [-1, 1] and coarse ones on `coarse_range`. `inputs` is the
    distribution of X: uniform by default, a SciPy distribution for each coordinate, or a function
    `(rng, shape)`. `extra_levels` cuts the series that much deeper than the automatic choice.
    """

    alpha: float
    dim: int = 1
    noise: float = 0.1
    scale: float = 2.0
    basis: str = "periodic"
    wavelet: str = "db6"
    coarse_range: tuple[float, float] = (-1.0, 1.0)
    inputs: Any = None
    extra_levels: int = 0

    domain = default_inputs = "cube"

    @property
    def index_dim(self) -> int:  # type: ignore[override]
        return self.dim

    def _check_dimensions(self, dim: int) -> None:
        if dim > MAX_BESOV_DIM:
            raise LimitError(
                f"Besov takes dim from 1 to {MAX_BESOV_DIM}, not {dim}: each level has 2^dim times the "
                f"terms of the last. MultiIndex takes dim up to {MAX_AMBIENT_DIM}"
            )


@dataclass(frozen=True, eq=False)
class MultiIndex(WaveletPrior):
    """Equation (10) on the unit ball: a `Besov` function of (Uᵀx + 1)/2, for a uniform orthonormal U."""

    alpha: float
    dim: int = 5
    index_dim: int = 1
    noise: float = 0.1
    scale: float = 2.0
    basis: str = "periodic"
    wavelet: str = "db6"
    coarse_range: tuple[float, float] = (-1.0, 1.0)
    inputs: Any = None
    extra_levels: int = 0

    domain = default_inputs = "ball"

    def _check_dimensions(self, dim: int) -> None:
        vars(self)["index_dim"] = whole("index_dim", self.index_dim, 1)
        if dim > MAX_AMBIENT_DIM:
            raise LimitError(f"MultiIndex takes dim from 1 to {MAX_AMBIENT_DIM}, not {dim}")
        if self.index_dim > min(dim, MAX_INDEX_DIM):
            raise LimitError(f"index_dim must be from 1 to {min(dim, MAX_INDEX_DIM)}, not {self.index_dim}")

    def _directions(self, keys: np.ndarray) -> np.ndarray:
        entries = normals(derive(keys, -1), self.dim * self.index_dim)
        return orthonormalise(entries.reshape(len(keys), self.dim, self.index_dim))


def orthonormalise(frames: Any) -> Any:
    """Gram-Schmidt, in place, on the columns of [..., d, p]. It makes a Gaussian matrix a uniform frame."""
    for index in range(frames.shape[-1]):
        column = frames[..., index]
        for earlier in range(index):
            column -= frames[..., earlier] * (frames[..., earlier] * column).sum(-1)[..., None]
        column /= ((column * column).sum(-1) ** 0.5)[..., None]
    return frames


def _interval(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(
            f"coarse_range must be two finite numbers (low, high) with low < high, not {value!r}"
        )
    return low, high
