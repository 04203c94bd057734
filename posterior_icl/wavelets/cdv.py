"""The wavelets on [0, 1] of Cohen, Daubechies and Vial (1993).

At each end, N edge functions replace the 2N - 1 outermost translates of φ. They span the
combinations of those translates whose coefficients are polynomials of degree below N, and are
orthonormalised in order of growing support.
"""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from scipy import sparse

from ..errors import LimitError
from .basis import Basis
from .daubechies import vanishing_moments
from .precise import decimals, high_precision, polish, solve

# At the left end an edge function is a sum of translates that cancel: by a factor of 400 for db6,
# 5e6 for db13 and 3e8 for db16. Beyond db13, float64 cannot carry that through a Gram matrix.
MAX_MOMENTS = 13


class CDVBasis(Basis):
    """This basis is orthonormal, and each level spans every polynomial of degree below N."""

    def __init__(self, wavelet: str) -> None:
        moments = vanishing_moments(wavelet)
        if not 2 <= moments <= MAX_MOMENTS:
            raise LimitError(
                f"basis 'cdv' takes the wavelets db2 to db{MAX_MOMENTS} and sym2 to sym{MAX_MOMENTS}, "
                f"not {wavelet}"
            )
        super().__init__(wavelet)
        self.coarsest = self.first_detail = (2 * moments - 1).bit_length()
        with high_precision():
            low = polish(self.filters[0])
            self.left = _edge(low)
            self.right = _edge(low[::-1])

    def size(self, level: int) -> int:
        return 2**level

    def two_scale(self, level: int) -> sparse.csr_array:
        size = self.size(level)
        moments = self.moments
        halves = []
        for taps, left, right in zip(self.filters, self.left.filters, self.right.filters, strict=True):
            inner = np.arange(moments, size - moments)[:, None]
            rows, columns = np.broadcast_arrays(2 * inner + np.arange(1 - moments, moments + 1), inner)
            entries = np.tile(taps, len(inner)), (rows.ravel(), columns.ravel())
            halves.append(_with_edges(sparse.csr_array(entries, shape=(2 * size, size)), left, right))
        return sparse.hstack(halves, format="csr")

    def in_translates(self, level: int) -> sparse.csr_array:
        inner = np.arange(self.moments, self.size(level) - self.moments)
        entries = np.ones(len(inner)), (inner + self.moments - 1, inner)
        interior = sparse.csr_array(entries, shape=(self.translates(level), self.size(level)))
        return _with_edges(interior, self.left.in_translates, self.right.in_translates)


@dataclass(frozen=True)
class Edge:
    """An edge holds the N scaling functions and N wavelets of one end, counted inwards from it."""

    filters: np.ndarray  # [2, N, 3N - 1]: both kinds in the scaling functions of the next level
    in_translates: np.ndarray  # [N, 2N - 1]


def _with_edges(interior: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> sparse.csr_array:
    """Add the edges' rows as the first columns and, mirrored, as the last."""
    columns, rows = np.indices(left.shape).reshape(2, -1)
    corners = [(left.ravel(), (rows, columns))]
    corners += [(right.ravel(), (interior.shape[0] - 1 - rows, interior.shape[1] - 1 - columns))]
    return sum((sparse.csr_array(corner, shape=interior.shape) for corner in corners), interior)


def _edge(low: np.ndarray) -> Edge:
    """Build the left edge for a filter that sums to 2. The right edge is that of the reversed filter."""
    moments = len(low) // 2
    # Function k is the sum of C(n, N - 1 - k) φ(t + n) over n, which lives on [0, N + k].
    degrees = range(moments - 1, -1, -1)
    shifts = range(2 * moments - 2, -1, -1)
    binomials = decimals([[math.comb(shift, degree) for shift in shifts] for degree in degrees])
    spaced = decimals(np.zeros((moments, 4 * moments - 3)))
    spaced[:, ::2] = binomials
    refined = np.array([np.convolve(row, low) for row in spaced])
    # One level finer, the outer coefficients are again polynomials: Newton's series splits them.
    outer = refined[:, 4 * moments - 4 :: -1]
    inner = refined[:, 4 * moments - 3 :]
    on_edge = np.column_stack([np.diff(outer, degree)[:, 0] for degree in degrees])

    # The Gram matrix solves 2G = on_edge G on_edgeᵀ + inner innerᵀ. Each pass doubles the terms summed.
    gram = inner @ inner.T / 2
    power = on_edge / Decimal(2).sqrt()
    for _ in range(9):
        gram = gram + power @ gram @ power.T
        power = power @ power
    mixing = _gram_schmidt(decimals(np.eye(moments)), gram)
    scaling = np.hstack([solve(mixing.T, (mixing @ on_edge).T).T, mixing @ inner])
    both = np.array([scaling, _edge_wavelets(scaling)], dtype=float)
    return Edge(both, (mixing @ binomials).astype(float))


def _edge_wavelets(scaling: np.ndarray) -> np.ndarray:
    """Return what the finer edge functions hold beyond the coarser ones, with staggered supports."""
    moments, width = scaling.shape
    identity = decimals(np.eye(width))
    wavelets = identity[:moments] - scaling[:, :moments].T @ scaling / 2
    for last in range(moments - 1, 0, -1):
        end = moments + 2 * last
        wavelets[:last] -= np.outer(wavelets[:last, end] / wavelets[last, end], wavelets[last])
        wavelets[:last, end - 1 :] = Decimal(0)  # the tap before the end cancels with it
    return _gram_schmidt(wavelets, identity / 2)


def _gram_schmidt(rows: np.ndarray, metric: np.ndarray) -> np.ndarray:
    for index in range(len(rows)):
        rows[index] -= (rows[:index] @ (metric @ rows[index])) @ rows[:index]
        rows[index] /= (rows[index] @ metric @ rows[index]).sqrt()
    return rows
