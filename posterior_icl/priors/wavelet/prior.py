"""What the two wavelet priors of Ma, Wang and Samworth (arXiv:2510.23254) have in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...batching import CALL_BUDGET, slices
from ...checks import one_of, positive, whole
from ...hyperpriors import at_latent, checked_noise
from ...kernels import Array, Backend
from ...kernels.numba_backend import series_values
from ...wavelets import BASES, TensorBasis, tensor_basis, vanishing_moments
from ..base import TASK_SHARE, USUAL_LENGTH, Prior
from ..draws import KernelDraws
from .features import project
from .series import Series

_LOW_NOISE = -2.5  # the latent of a random noise that the cut is made for; one task in 160 has a lower one


class WaveletPrior(Prior, ABC):
    """g(x) is a random wavelet series of `index_dim` coordinates, observed with Gaussian noise."""

    alpha: float
    index_dim: int
    noise: Any
    scale: float
    basis: str
    wavelet: str
    coarse_range: tuple[float, float]
    extra_levels: int

    _depth = None  # set on the copy that `at_depth` makes

    def checked_settings(self) -> dict[str, Any]:
        checked: dict[str, Any] = {name: positive(name, getattr(self, name)) for name in ("alpha", "scale")}
        checked["noise"] = checked_noise(self.noise)
        checked["dim"] = whole("dim", self.dim, 1)
        checked["extra_levels"] = whole("extra_levels", self.extra_levels)
        checked["coarse_range"] = _interval(self.coarse_range)
        one_of("basis", self.basis, BASES)
        vanishing_moments(self.wavelet)
        return checked

    @abstractmethod
    def directions(self, keys: np.ndarray) -> np.ndarray | None:
        """Return the frame [M, dim, index_dim] of each key, or None if the series is one of x itself."""

    @cached_property
    def series(self) -> Series:
        """The random series, apart from the inputs and the noise."""
        basis = tensor_basis(self.basis, self.wavelet, self.index_dim)
        return Series(basis, self.alpha, self.scale, self.coarse_range)

    @property
    def bound(self) -> float:
        return self.series.bound

    @property
    def depth(self) -> int:
        """The number of levels in a drawn function."""
        return self._depth or self.truncated(USUAL_LENGTH, TASK_SHARE).depth

    @property
    def function_size(self) -> int:
        return self.series.size(self.depth)

    def truncated(self, n: int, share: float) -> Self:
        noise = at_latent(self.noise, _LOW_NOISE)
        return self.at_depth(self.series.depth_for(n, noise, share) + self.extra_levels)

    def given(self, z: np.ndarray) -> Self:
        fixed = super().given(z)
        return fixed.at_depth(self._depth) if self._depth else fixed

    def at_depth(self, depth: int) -> Self:
        """Return a copy that draws functions with this many levels, or raise `LimitError`."""
        self.series.size(depth)
        truncated = object.__new__(type(self))  # ten times as fast as `copy`, and it keeps what is cached
        vars(truncated).update(vars(self), _depth=depth)
        return truncated

    def draw(self, keys: np.ndarray) -> "SeriesDraws":
        depth = self.depth
        coefficients = np.empty((len(keys), self.series.size(depth)))
        for rows in slices(len(keys), CALL_BUDGET // coefficients.shape[1]):
            coefficients[rows] = self.series.draw(keys[rows], depth).T
        return SeriesDraws(self, self.series.basis, depth, coefficients, self.directions(keys))


@dataclass(frozen=True)
class SeriesDraws(KernelDraws):
    """Truncated series, each of x itself or of its own projection of x."""

    basis: TensorBasis
    depth: int
    coefficients: np.ndarray  # of the translates, [M, translates^p]
    directions: np.ndarray | None  # [M, d, p]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        t = x if self.directions is None else project(x, self.directions)
        return series_values(self.coefficients, t, self.basis.axis.table, self.depth)

    def locate_points(self, backend: Backend, x: np.ndarray) -> Any:
        if self.directions is not None:
            return backend.put(x)
        return backend.locate(backend.put(x), backend.constant(self.basis.axis.table), self.depth)

    def weigh_located(self, backend: Backend, prompts: Any, noise: float, best: Array) -> Array:
        examples, y, queries = prompts
        coefficients = backend.put(self.coefficients)
        if self.directions is None:
            return backend.weigh(coefficients, examples, y, queries, noise, best)
        functions = (
            coefficients,
            backend.put(self.directions),
            backend.constant(self.basis.axis.table),
            self.depth,
        )
        return backend.weigh_projected(functions, examples, y, queries, noise, best)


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
