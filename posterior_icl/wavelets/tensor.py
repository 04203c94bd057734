"""Tensor products of a basis, and the fast transforms between coefficients and translates.

A series of *depth* J holds the coarse part and the wavelets of the levels below J, in that order, so a
shallower series is a prefix of a deeper one. It is a combination of the translates of level J.
"""

from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from scipy.sparse import issparse

from .basis import Basis

_DENSE_UP_TO = 160  # rows; above this the sparse product is faster


class TensorBasis:
    def __init__(self, axis: Basis, dim: int) -> None:
        self.axis = axis
        self.dim = dim
        self.least_depth = max(axis.coarsest, axis.first_detail) + 1
        self.coarse_count = axis.size(axis.coarsest) ** dim
        # Per instance, and instances live as long as the process.
        self.factors = cache(self._factors)
        self.squared_norms = cache(self._norms)
        self._step = cache(self._build_step)
        self._detail_positions = cache(self._find_detail_positions)

    def detail_levels(self, depth: int) -> range:
        return range(self.least_depth - 1, depth)

    def detail_count(self, level: int) -> int:
        return (2**self.dim - 1) * self.axis.size(level) ** self.dim

    def count(self, depth: int) -> int:
        return self.coarse_count + sum(map(self.detail_count, self.detail_levels(depth)))

    def synthesise(self, coefficients: np.ndarray, depth: int) -> np.ndarray:
        """Map [count(depth), M] to the coefficients of the translates, [translates^d, M]."""
        values = coefficients[: self.coarse_count]
        start = self.coarse_count
        draws = coefficients.shape[1]
        for level in range(self.axis.coarsest, depth):
            size = self.axis.size(level)
            block = np.zeros((2 * size,) * self.dim + (draws,))
            block[(slice(size),) * self.dim] = values.reshape((size,) * self.dim + (draws,))
            block = block.reshape((2 * size) ** self.dim, draws)
            if level >= self.axis.first_detail:
                stop = start + self.detail_count(level)
                block[self._detail_positions(level)] = coefficients[start:stop]
                start = stop
            values = self._on_each_axis(self._step(level, level == depth - 1), block)
        return values

    def analyse(self, sums: Any, depth: int, wanted: np.ndarray) -> Any:
        """Map sums against the folded translates, [B, period^d, C], to those against the `wanted` functions.

        This is the adjoint of `synthesise`; `wanted` holds increasing positions in the series.
        """
        xp = array_namespace(sums)
        parts = []
        stop = self.count(depth)
        for level in reversed(range(self.axis.coarsest, depth)):
            step = self._step_for(sums, level, level == depth - 1)
            rows = self.axis.period(depth) if level == depth - 1 else step.shape[0]
            block = self._on_each_axis(step[:rows].T, sums)
            if level >= self.axis.first_detail:
                start = stop - self.detail_count(level)
                here = wanted[(wanted >= start) & (wanted < stop)] - start
                parts.append(block[:, self._detail_positions(level)[here]])
                stop = start
            size = self.axis.size(level)
            block = xp.reshape(block, (len(sums),) + (2 * size,) * self.dim + (-1,))
            sums = xp.reshape(
                block[(slice(None),) + (slice(size),) * self.dim], (len(sums), size**self.dim, -1)
            )
        return xp.concat([sums[:, wanted[wanted < stop]], *reversed(parts)], axis=1)

    def axis_values(self, translates: Any, depth: int) -> list[Any]:
        """Map the translates' values at some points, [..., translates], to those of each level's functions.

        Entry ℓ - ℓ0 is [..., 2 size(ℓ)]: the scaling functions of level ℓ, then its wavelets.
        """
        xp = array_namespace(translates)
        levels = []
        values = xp.reshape(translates, (-1, translates.shape[-1]))
        for level in reversed(range(self.axis.coarsest, depth)):
            values = values @ self._step_for(values, level, level == depth - 1)
            levels.append(xp.reshape(values, (*translates.shape[:-1], values.shape[-1])))
            values = values[:, : self.axis.size(level)]
        return levels[::-1]

    def _factors(self, depth: int) -> np.ndarray:
        """Return each function's factor on each axis, as a column of the joined `axis_values`: [d, count]."""
        size = self.axis.size(self.axis.coarsest)
        parts = [np.indices((size,) * self.dim).reshape(self.dim, -1)]
        offset = 0
        for level in range(self.axis.coarsest, depth):
            width = 2 * self.axis.size(level)
            if level >= self.axis.first_detail:
                parts.append(
                    offset + np.array(np.unravel_index(self._detail_positions(level), (width,) * self.dim))
                )
            offset += width
        return np.concatenate(parts, axis=1)

    def _norms(self, depth: int) -> np.ndarray:
        """Return ∫ f² over the cube for each function: [count]."""
        levels = range(self.axis.coarsest, depth)
        return np.concatenate([self.axis.squared_norms(level) for level in levels])[self.factors(depth)].prod(
            0
        )

    def _find_detail_positions(self, level: int) -> np.ndarray:
        """Find where, in the flattened products of a level's functions, at least one factor is a wavelet."""
        size = self.axis.size(level)
        is_detail = np.ones((2 * size,) * self.dim, dtype=bool)
        is_detail[(slice(size),) * self.dim] = False
        return np.flatnonzero(is_detail)

    def _build_step(self, level: int, last: bool) -> Any:
        step = self.axis.two_scale(level)
        if last:
            step = self.axis.in_translates(level + 1) @ step
        return step if self.dim == 1 and step.shape[0] > _DENSE_UP_TO else step.toarray()

    def _step_for(self, values: Any, level: int, last: bool) -> Any:
        """Return the step as a matrix that multiplies `values`, on their device."""
        step = self._step(level, last)
        if isinstance(values, np.ndarray):
            return step
        dense = step if isinstance(step, np.ndarray) else step.toarray()
        return array_namespace(values).asarray(dense, device=device(values))

    def _on_each_axis(self, matrix: Any, values: Any) -> Any:
        """Apply [rows, columns] to every axis of [..., columns^d, C]."""
        if issparse(matrix):
            return matrix @ values if values.ndim == 2 else np.stack([matrix @ each for each in values])
        rows, columns = matrix.shape
        *batch, _, trailing = values.shape
        for axis in reversed(range(self.dim)):
            values = matrix @ values.reshape(-1, columns, columns**axis * trailing)
        return values.reshape(*batch, rows**self.dim, trailing)
