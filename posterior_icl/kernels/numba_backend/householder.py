"""Householder's QR with column pivoting, for matrices so small that a call to LAPACK would cost more."""

import math

import numpy as np

from ..compiling import inlined


@inlined
def triangulate(
    matrix: np.ndarray, width: int, pivots: int, tolerance: float, order: np.ndarray, scratch: np.ndarray
) -> int:
    """Triangulate the first `width` columns in place, and return the rank of the first `pivots`.

    Each step takes the column that has the largest share of its length left, unless that is within the
    `tolerance`, and `order` records the exchanges. The rows of `scratch` end with each column's squared
    length, and with what is left of that. The inner loops run along rows, so that they vectorise.
    """
    lengths, left, overlaps = scratch[0], scratch[1], scratch[2]
    rows = len(matrix)
    for column in range(width):
        left[column] = 0.0
    for row in range(rows):
        for column in range(width):
            left[column] += matrix[row, column] ** 2
    for column in range(width):
        lengths[column] = left[column]
    for column in range(pivots):
        order[column] = column
    for step in range(min(rows, pivots)):
        best = -1
        share = tolerance**2
        for column in range(step, pivots):
            if left[column] > share * lengths[column]:
                best = column
                share = left[column] / lengths[column]
        if best < 0:
            return step
        for row in range(rows):
            matrix[row, step], matrix[row, best] = matrix[row, best], matrix[row, step]
        lengths[step], lengths[best] = lengths[best], lengths[step]
        order[step], order[best] = order[best], order[step]

        # The column, less its image, is the normal of the mirror.
        diagonal = -math.copysign(math.sqrt(left[best]), matrix[step, step])
        matrix[step, step] -= diagonal
        factor = 1 / (diagonal * matrix[step, step])
        first, stop = np.uint64(step + 1), np.uint64(width)
        for later in range(first, stop):
            overlaps[later] = 0.0
        for row in range(step, rows):
            normal = factor * matrix[row, step]
            for later in range(first, stop):
                overlaps[later] += normal * matrix[row, later]
        for later in range(first, stop):
            matrix[step, later] += matrix[step, step] * overlaps[later]
            left[later] = 0.0
        matrix[step, step] = diagonal
        for row in range(step + 1, rows):
            normal = matrix[row, step]
            matrix[row, step] = 0.0
            for later in range(first, stop):
                value = matrix[row, later] + normal * overlaps[later]
                matrix[row, later] = value
                left[later] += value * value
    return min(rows, pivots)
