"""Wavelet bases on [0, 1], each given by matrices over the translates of φ.

The *translates* of level ℓ are the φ(2^ℓ t - k) that meet [0, 1], leftmost first. They are all that
the kernels evaluate. No function here carries the factor 2^(ℓ/2), so an orthonormal basis has
squared norms 2^-ℓ.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from .daubechies import filters, scaling_table, vanishing_moments


class Basis(ABC):
    coarsest = 0  # the level of the coarse part, ℓ0
    first_detail = 0  # the first level that has wavelets in the prior
    coarse_factor = 1.0  # per axis, on the coarse amplitude

    def __init__(self, wavelet: str) -> None:
        self.moments = vanishing_moments(wavelet)
        self.filters = filters(wavelet)
        self.table = scaling_table(wavelet)
        self._reaches: dict[int, tuple[float, float]] = {}

    def translates(self, level: int) -> int:
        return 2**level + 2 * self.moments - 2

    def period(self, level: int) -> int:
        """Translates this far apart always have equal coefficients, so sums over them can be folded."""
        return self.translates(level)

    @abstractmethod
    def size(self, level: int) -> int:
        """Return the number of scaling functions at this level, which is also the number of wavelets."""

    @abstractmethod
    def two_scale(self, level: int) -> sparse.csr_array:
        """Write this level's scaling functions, then its wavelets, as columns in finer scaling functions.

        [size(level + 1), 2 size(level)], with `matrix @ matrix.T` equal to twice the identity.
        """

    @abstractmethod
    def in_translates(self, level: int) -> sparse.csr_array:
        """Write this level's scaling functions in its translates: [translates(level), size(level)]."""

    def squared_norms(self, level: int) -> np.ndarray:
        """Return ∫ f² over [0, 1] for each column of `two_scale(level)`."""
        return np.full(2 * self.size(level), 2.0**-level)

    def reach(self, level: int) -> tuple[float, float]:
        """Return sup Σ|f| over the scaling functions of a level, and over its wavelets."""
        if level not in self._reaches:
            functions = (self.in_translates(level + 1) @ self.two_scale(level)).toarray()
            table = self.table[:: max(1, len(self.table) >> 8)]
            width = self.table.shape[1]
            sums = [
                np.abs(table @ functions[cell : cell + width]).reshape(len(table), 2, -1).sum(axis=2)
                for cell in range(2 ** (level + 1))
            ]
            # The margin covers the peaks between the points of the thinned table.
            self._reaches[level] = tuple(1.01 * np.max(sums, axis=(0, 1)))
        return self._reaches[level]

    def _filter_entries(self, level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values, rows and columns of `two_scale` on the whole line, with no care for the ends."""
        size = self.size(level)
        taps = 2 * self.moments
        values = np.repeat(self.filters, size, axis=0)
        columns = np.repeat(np.arange(2 * size), taps).reshape(values.shape)
        rows = 2 * (columns % size) + np.arange(taps) - (taps - 2)
        return values.ravel(), rows.ravel(), columns.ravel()


class PeriodicBasis(Basis):
    """This orthonormal basis holds the constant and the periodised wavelets."""

    def size(self, level: int) -> int:
        return 2**level

    def period(self, level: int) -> int:
        return 2**level

    def two_scale(self, level: int) -> sparse.csr_array:
        values, rows, columns = self._filter_entries(level)
        size = self.size(level + 1)
        return sparse.csr_array((values, (rows % size, columns)), shape=(size, size))

    def in_translates(self, level: int) -> sparse.csr_array:
        return sparse.eye_array(2**level, format="csr")[np.arange(self.translates(level)) % 2**level]


class LineBasis(Basis):
    """This redundant basis holds the whole line's functions that meet [0, 1], less level 0's wavelets."""

    first_detail = 1
    coarse_factor = 2**-0.5

    def size(self, level: int) -> int:
        return self.translates(level)

    def two_scale(self, level: int) -> sparse.csr_array:
        values, rows, columns = self._filter_entries(level)
        shape = self.size(level + 1), 2 * self.size(level)
        inside = (rows >= 0) & (rows < shape[0])
        return sparse.csr_array((values[inside], (rows[inside], columns[inside])), shape=shape)

    def in_translates(self, level: int) -> sparse.csr_array:
        return sparse.eye_array(self.size(level), format="csr")

    def squared_norms(self, level: int) -> np.ndarray:
        middles = (self.table[1:] + self.table[:-1]) / 2
        in_cell = middles.T @ middles / len(middles)
        cells = 2 ** (level + 1)
        width = len(in_cell)
        cell, row, column = np.indices((cells, width, width)).reshape(3, -1)
        products = sparse.csr_array((in_cell[row, column] / cells, (cell + row, cell + column)))
        functions = self.two_scale(level)
        return (functions * (products @ functions)).sum(axis=0)
