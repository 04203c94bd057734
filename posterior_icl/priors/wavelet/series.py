"""The random wavelet series of the wavelet priors, and its truncation in a task."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...errors import LimitError
from ...kernels.numba_backend import uniforms
from ...wavelets import TensorBasis

MAX_TERMS = 2**24  # in one drawn function
_FIXED_POINT_STEPS = 60  # far more than the typical risk needs to settle
_LEVELS = 64  # past this, no level is resolved by any admissible prompt


@dataclass(frozen=True)
class Series:
    """Independent uniform coefficients times amplitudes times the functions of `basis`."""

    basis: TensorBasis
    alpha: float
    scale: float
    coarse_range: tuple[float, float]

    @property
    def coarse_amplitude(self) -> float:
        return self.scale * self.basis.axis.coarse_factor**self.basis.dim

    @property
    def coarse_variance(self) -> float:
        return (self.coarse_amplitude * (self.coarse_range[1] - self.coarse_range[0])) ** 2 / 12

    def amplitude(self, level: int) -> float:
        """Return C0 2^(-ℓ(α + d/2)), times the 2^(ℓd/2) that `basis` leaves out of its functions."""
        return self.scale * 2 ** (-level * self.alpha)

    def amplitudes(self, depth: int) -> np.ndarray:
        levels = self.basis.detail_levels(depth)
        counts = [self.basis.coarse_count, *map(self.basis.detail_count, levels)]
        return np.repeat([self.coarse_amplitude, *map(self.amplitude, levels)], counts)

    def ranges(self, depth: int) -> np.ndarray:
        """Return the lowest and highest value of each coefficient: [2, count]."""
        ranges = np.repeat([[-1.0], [1.0]], self.basis.count(depth), axis=1)
        ranges[:, : self.basis.coarse_count] = np.array(self.coarse_range)[:, None]
        return ranges

    def energies(self, depth: int) -> np.ndarray:
        """Return each term's share of the variance of g, averaged over the cube."""
        low, high = self.ranges(depth)
        return (self.amplitudes(depth) * (high - low)) ** 2 / 12 * self.basis.squared_norms(depth)

    def level_variance(self, level: int) -> float:
        return (2**self.basis.dim - 1) * self.amplitude(level) ** 2 / 3

    def tail_variance(self, depth: int) -> float:
        """Return the variance of all that a series of this depth leaves out, averaged over the cube."""
        return self.level_variance(depth) / (1 - 4**-self.alpha)

    def term_variance(self, level: int) -> float:
        return self.amplitude(level) ** 2 / 3 * 2.0 ** (-level * self.basis.dim)

    @lru_cache(maxsize=256)  # noqa: B019
    def leading_terms(self, depth: int) -> tuple[np.ndarray, float]:
        """Return the terms above the depth that really reach the cube, and the variance of the rest."""
        energies = self.energies(depth)
        keep = energies > self.term_variance(depth)
        keep[: self.basis.coarse_count] |= sum(self.coarse_range) != 0
        keep[energies.argmax()] = True
        return np.flatnonzero(keep), float(energies[~keep].sum() + self.tail_variance(depth))

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the degrees of freedom of the coarse part and of each level, and the variance of each."""
        dim = self.basis.dim
        levels = self.basis.detail_levels(_LEVELS)
        counts = [2.0 ** (self.basis.axis.coarsest * dim)] + [(2**dim - 1) * 2.0 ** (j * dim) for j in levels]
        variances = [self.coarse_variance, *map(self.level_variance, levels)]
        return np.array(counts), np.array(variances) / counts

    @lru_cache(maxsize=1024)  # noqa: B019  (instances are tiny)
    def typical_risk(self, n: float, noise: float) -> float:
        """Return the posterior variance to expect, with what is unresolved acting as further noise."""
        counts, variances = self.spectrum()
        risk = float(counts @ variances)
        for _ in range(_FIXED_POINT_STEPS):
            risk = float(counts @ (variances / (1 + n * variances / (noise**2 + risk))))
        return risk + self.tail_variance(_LEVELS)

    def depth_for(self, n: int, noise: float, share: float) -> int:
        """Return the least depth that leaves out at most this share of the typical posterior variance."""
        allowed = share * self.typical_risk(n, noise)
        return max(
            self.basis.least_depth, math.ceil(math.log(self.tail_variance(0) / allowed, 4) / self.alpha)
        )

    def size(self, depth: int) -> int:
        """Return the number of translates that hold one function of this depth."""
        size = self.basis.axis.translates(depth) ** self.basis.dim
        if size > 2 * MAX_TERMS or 2 ** (depth * self.basis.dim) > MAX_TERMS:
            raise LimitError(
                f"alpha={self.alpha:g} in {self.basis.dim} dimension(s) needs {depth} levels here, and a "
                f"function may have at most {MAX_TERMS:,} terms; raise alpha or noise, or lower n"
            )
        return size

    def draw(self, keys: np.ndarray, depth: int) -> np.ndarray:
        """Return one function a key, as coefficients of the translates: [size(depth), M].

        A greater depth continues the same functions.
        """
        low, high = self.ranges(depth) * self.amplitudes(depth)
        terms = uniforms(keys, len(low))
        terms *= high - low
        terms += low
        return self.basis.synthesise(terms.T, depth)

    @property
    @lru_cache(maxsize=1024)  # noqa: B019
    def bound(self) -> float:
        """An upper bound on |g|: the sum over the levels of the largest value that each can reach."""
        axis = self.basis.axis
        dim = self.basis.dim
        coarse = (
            max(map(abs, self.coarse_range)) * self.coarse_amplitude * axis.reach(axis.coarsest)[0] ** dim
        )
        # By the last of these levels the two ends no longer interact, and the reach stops changing.
        levels = self.basis.detail_levels(max(self.basis.least_depth, axis.moments.bit_length() + 3))
        reaches = [
            (scaling + wavelets) ** dim - scaling**dim for scaling, wavelets in map(axis.reach, levels)
        ]
        details = sum(self.amplitude(level) * reach for level, reach in zip(levels, reaches, strict=True))
        return coarse + details + self.amplitude(levels.stop) * max(reaches) / (1 - 2**-self.alpha)
