"""The functions of a series at the points of a prompt, and their sums of products."""

from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from operator import mul

import numpy as np

from ...batching import sum_examples
from ...kernels import Array, Backend
from ...wavelets import TensorBasis

_MAX_MATRIX_DEPTH = 7  # up to here, one product with the translates beats going down through the levels
_MAX_FOLDED = 6000  # translates whose Gram matrix is worth holding

# Measured costs, in multiplications, for choosing between the dense and the sparse way to a Gram matrix.
_HANDLING_WITH_MATRIX, _HANDLING_BY_LEVELS = 10, 30  # of one value
_SORTING = 500  # of one example into its cell
_SCATTERING = 20  # of one entry of a cell's block
_SPARSE_ROW = 200  # a row of a transform costs no more than this, since a wider one is sparse


def project(x: Array, directions: Array) -> Array:
    """Return the arguments (Uᵀx + 1)/2 of a series, for x [..., P, d] in the ball and U [..., d, p]."""
    return (x @ directions + 1) / 2


class Terms:
    """K of the functions of a series of this `depth`, which are evaluated through those of `fine_depth`."""

    def __init__(self, basis: TensorBasis, depth: int, positions: np.ndarray, fine_depth: int) -> None:
        self.basis = basis
        self.depth = depth
        self.positions = positions
        self.fine_depth = fine_depth
        self.translates = basis.axis.translates(fine_depth)
        self.period = basis.axis.period(fine_depth)
        self.has_matrix = basis.dim == 1 and fine_depth <= _MAX_MATRIX_DEPTH
        self.values_per_point = 3 * basis.dim * self.translates + len(positions)

    @cached_property
    def matrix(self) -> np.ndarray:
        """Each function as a combination of the translates, [translates, K]."""
        identity = np.eye(self.basis.count(self.fine_depth))
        return self.basis.synthesise(identity[:, self.positions], self.fine_depth)

    @cached_property
    def factors(self) -> np.ndarray:
        """Each function's factor on each axis, as a column of the joined levels: [d, K]."""
        return self.basis.factors(self.depth)[:, self.positions]

    def is_sparse(self, n: int) -> bool:
        """Tell whether going through the few non-zero translates of each cell takes fewer operations."""
        dim = self.basis.dim
        block = self.basis.axis.table.shape[1] ** (2 * dim)
        handling = (_HANDLING_WITH_MATRIX if self.has_matrix else _HANDLING_BY_LEVELS) * self.values_per_point
        transform = 2 * dim * self.translates * min(self.translates, _SPARSE_ROW)
        dense = n * (len(self.positions) ** 2 + transform + handling)
        by_cell = n * (block + _SORTING) + _SCATTERING * block * min(n, 2 ** (self.depth * dim))
        unfolding = 2 * dim * self.period ** (2 * dim) * (min(self.period, _SPARSE_ROW) + _HANDLING_BY_LEVELS)
        return by_cell + unfolding < dense and self.period**dim <= _MAX_FOLDED

    def sums_of_products(self, backend: Backend, t: Array, y: Array) -> tuple[Array, Array]:
        """Return FᵀF [B, K, K] and Fᵀy [B, K, m], where F holds the functions at t [B, n, d]."""
        _, n, targets = y.shape
        if self.is_sparse(n):
            folded = backend.gram(t, y, backend.constant(self.basis.axis.table), self.depth, self.period)
            half = self.basis.analyse(folded[:, :-targets], self.depth, self.positions)
            del folded
            return self.basis.analyse(half[:, :, :-targets].mT, self.depth, self.positions), half[
                :, :, -targets:
            ]

        def products(t: Array, y: Array) -> tuple[Array, Array]:
            features = TermValues(backend, self, t).functions()
            return features.mT @ features, features.mT @ y

        gram, moment = sum_examples(products, t, y, self.values_per_point, backend.budget)
        return gram, moment


@lru_cache(maxsize=256)
def terms_of(
    basis: TensorBasis, depth: int, positions: tuple[int, ...], fine_depth: int | None = None
) -> Terms:
    """Return the `Terms` at these positions, with what they have cached."""
    return Terms(basis, depth, np.array(positions), fine_depth or depth)


class TermValues:
    """Some terms, and every level's functions on each axis, at points t [B, P, d]."""

    def __init__(self, backend: Backend, terms: Terms, t: Array) -> None:
        self._backend = backend
        self._terms = terms
        self._basis = terms.basis
        self._translates = backend.translate_values(
            t, backend.constant(terms.basis.axis.table), terms.fine_depth
        )
        self._levels: list[Array] = []

    def levels(self) -> list[Array]:
        """Return each level's scaling functions and wavelets, [B, P, d, 2 size]."""
        if not self._levels:
            self._levels = self._basis.axis_values(self._translates, self._terms.fine_depth)
        return self._levels

    def functions(self) -> Array:
        """Return the terms, [B, P, K]."""
        if self._terms.has_matrix:
            return self._translates[:, :, 0] @ self._backend.constant(self._terms.matrix)
        xp = self._backend.xp
        joined = xp.concat(self.levels()[: self._terms.depth - self._basis.axis.coarsest], axis=-1)
        factors = self._backend.constant(self._terms.factors)
        return reduce(mul, (xp.take(joined[:, :, axis], at, axis=2) for axis, at in enumerate(factors)))

    def combinations(self, coefficients: Array) -> Array:
        """Return the terms times coefficients [B, K, M], as [B, P, M]."""
        if self._terms.has_matrix:
            return self._translates[:, :, 0] @ (self._backend.constant(self._terms.matrix) @ coefficients)
        return self.functions() @ coefficients

    def level_sums(
        self, other: "TermValues", level: int, inner: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """Return Σ f(s) f(t) over a level's scaling functions, and over its wavelets."""
        index = level - self._basis.axis.coarsest
        size = self._basis.axis.size(level)
        scaling = both = 1.0
        for axis in range(self._basis.dim):
            left = self.levels()[index][:, :, axis]
            right = other.levels()[index][:, :, axis]
            of_scaling = inner(left[..., :size], right[..., :size])
            scaling = scaling * of_scaling
            both = both * (of_scaling + inner(left[..., size:], right[..., size:]))
        return scaling, both - scaling
