"""The functions of a series at the points of a prompt, and their sums of products."""

from collections.abc import Callable
from functools import lru_cache, reduce
from operator import mul

import numpy as np

from ..batching import slices
from ..kernels import Array, Backend
from ..wavelets import TensorBasis

_MAX_FOLDED = 6000  # translates whose Gram matrix is worth holding


class BasisValues:
    """Every level's functions on each axis, at points t [B, P, d]."""

    def __init__(self, kernels: Backend, basis: TensorBasis, depth: int, t: Array) -> None:
        self.kernels, self.basis, self.depth = kernels, basis, depth
        self._levels: list[Array] = []
        self.translates = kernels.translate_values(t, kernels.constant(basis.axis.table), depth)

    @property
    def levels(self) -> list[Array]:
        """Each [B, P, d, 2 size]."""
        if not self._levels:
            self._levels = self.basis.axis_values(self.translates, self.depth)
        return self._levels

    def combinations(self, depth: int, positions: np.ndarray, coefficients: Array) -> Array:
        """Of those functions, with coefficients [B, K, M]: [B, P, M]."""
        if not _has_matrix(self.basis, self.depth):
            return self.functions(depth, positions) @ coefficients
        return self.translates[:, :, 0] @ (self._matrix(positions) @ coefficients)

    def _matrix(self, positions: np.ndarray) -> Array:
        return self.kernels.constant(_in_translates(self.basis, self.depth, tuple(positions.tolist())))

    def functions(self, depth: int, positions: np.ndarray) -> Array:
        """The tensor products at these positions in the series of that depth: [B, P, K]."""
        if _has_matrix(self.basis, self.depth):
            return self.translates[:, :, 0] @ self._matrix(positions)
        xp, factors = self.kernels.xp, self.kernels.put(self.basis.factors(depth)[:, positions])
        joined = xp.concat(self.levels[: depth - self.basis.axis.coarsest], axis=-1)
        return reduce(mul, (xp.take(joined[:, :, axis], at, axis=2) for axis, at in enumerate(factors)))

    def level_sums(
        self, other: "BasisValues", level: int, inner: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """Σ f(s) f(t) over a level's scaling functions, and over its wavelets."""
        index, size = level - self.basis.axis.coarsest, self.basis.axis.size(level)
        scaling, both = 1.0, 1.0
        for axis in range(self.basis.dim):
            left, right = self.levels[index][:, :, axis], other.levels[index][:, :, axis]
            here = inner(left[..., :size], right[..., :size])
            scaling, both = scaling * here, both * (here + inner(left[..., size:], right[..., size:]))
        return scaling, both - scaling


def _has_matrix(basis: TensorBasis, depth: int) -> bool:
    """Whether one product with the translates is faster than going down through the levels."""
    return basis.dim == 1 and depth <= 7


@lru_cache(maxsize=256)
def _in_translates(basis: TensorBasis, depth: int, positions: tuple[int, ...]) -> np.ndarray:
    return basis.synthesise(np.eye(basis.count(depth))[:, positions], depth)


def values_per_point(basis: TensorBasis, depth: int, terms: int) -> int:
    """How many numbers `BasisValues` and its functions hold for one point."""
    return 3 * basis.dim * basis.axis.translates(depth) + terms


def is_sparse(basis: TensorBasis, depth: int, terms: int, n: int) -> bool:
    """Whether going through the few non-zero translates of each cell takes fewer operations."""
    dim, translates, period = basis.dim, basis.axis.translates(depth), basis.axis.period(depth)
    local = (basis.axis.table.shape[1] ** dim) ** 2
    handling = (10 if _has_matrix(basis, depth) else 30) * values_per_point(basis, depth, terms)
    dense = n * (terms**2 + 2 * dim * translates * min(translates, 200) + handling)
    sparse = (
        n * (local + 500)
        + 20 * local * min(n, 2 ** (depth * dim))
        + 2 * dim * period ** (2 * dim) * (min(period, 200) + 30)
    )
    return sparse < dense and period**dim <= _MAX_FOLDED


def sums_of_products(
    kernels: Backend, basis: TensorBasis, depth: int, positions: np.ndarray, t: Array, y: Array
) -> tuple[Array, Array]:
    """FᵀF [B, K, K] and Fᵀy [B, K, m], where F holds the functions at `positions` at the points t."""
    (prompts, n, targets), terms = y.shape, len(positions)
    if is_sparse(basis, depth, terms, n):
        folded = kernels.gram(t, y, kernels.constant(basis.axis.table), depth, basis.axis.period(depth))
        half = basis.analyse(folded[:, :-targets], depth, positions)
        del folded
        return basis.analyse(half[:, :, :-targets].mT, depth, positions), half[:, :, -targets:]
    gram = moment = None
    step = max(512, kernels.budget // (prompts * values_per_point(basis, depth, terms)))
    for part in slices(n, step) or [slice(0)]:
        features = BasisValues(kernels, basis, depth, t[:, part]).functions(depth, positions)
        products, sums = features.mT @ features, features.mT @ y[:, part]
        gram, moment = (products, sums) if gram is None else (gram + products, moment + sums)
    return gram, moment
