"""Gaussian weights on each of many supports, given examples without noise. Any design may be singular."""

import math
from typing import NamedTuple

import numpy as np

from ..compiling import inlined, kernel
from .householder import triangulate

_DEPENDENT = 4.0  # times the rounding: a column with no more than this left of its length adds no rank
# A support whose unit columns have a Gram determinant above the first is well conditioned. If its squared
# residual is then above the second, as a share of ‖y‖², no rounding can explain that.
_SAFE_DETERMINANT, _PLAIN_MISFIT = 1e-4, 1e-6


class Interpolation(NamedTuple):
    """What B prompts say of each of S supports of size s. A plain misfit has only an infinite residual."""

    ranks: np.ndarray  # [B, S], of the design
    residuals: np.ndarray  # [B, S], the length of the least-squares residual
    units: np.ndarray  # [B, S], the rounding times the size of the terms that cancel in the residual
    log_densities: np.ndarray  # [B, S], of y within the span of the design
    means: np.ndarray  # [B, S, s]
    projectors: np.ndarray  # [B, S, s, s], onto the directions that the examples leave open


def interpolate(
    factors: np.ndarray, supports: np.ndarray, rounding: np.ndarray, scale: float
) -> Interpolation:
    """Condition weights that are N(0, `scale`²) on each of the `supports` [S, s].

    `factors` [B, m, d + 1] are rows (x, y) with the same sums of products as the examples, whose numbers have
    a relative error of `rounding` [B].
    """
    count, rows, _ = factors.shape
    size = supports.shape[1]
    shape = count, len(supports)
    out = Interpolation._make(
        [*np.zeros((4, *shape)), np.zeros((*shape, size)), np.zeros((*shape, size, size))]
    )
    factors = np.ascontiguousarray(factors)
    if rows > size and len(supports) > 1:
        _rule_out(factors.mT @ factors, supports, np.empty((size + 1, size + 1)), out.residuals)
    matrices = np.empty((rows, size + 1)), np.empty((size, 2 * size))
    vectors = np.empty((4, 2 * size)), np.empty((2, size), np.int64)
    _interpolate(factors, supports, rounding, float(scale), *matrices, *vectors, *out)
    return out


def weight_moments(
    fit: Interpolation, weights: np.ndarray, supports: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean [B, d] and covariance [B, d, d] of w, if the supports have these `weights` [B, S]."""
    dim = supports.max() + 1
    mean = np.zeros((len(weights), dim))
    squares = np.zeros((len(weights), dim, dim))
    _add_moments(weights, supports, fit.means, fit.projectors, float(scale), mean, squares)
    squares -= mean[:, :, None] * mean[:, None]
    return mean, squares


@kernel
def _add_moments(
    weights: np.ndarray,
    supports: np.ndarray,
    means: np.ndarray,
    projectors: np.ndarray,
    scale: float,
    mean: np.ndarray,
    squares: np.ndarray,
) -> None:
    size = supports.shape[1]
    for prompt in range(len(weights)):
        for support in range(len(supports)):
            weight = weights[prompt, support]
            for row in range(size if weight else 0):
                axis = supports[support, row]
                mean[prompt, axis] += weight * means[prompt, support, row]
                for column in range(size):
                    product = means[prompt, support, row] * means[prompt, support, column]
                    covariance = scale**2 * projectors[prompt, support, row, column]
                    squares[prompt, axis, supports[support, column]] += weight * (product + covariance)


@kernel
def _rule_out(products: np.ndarray, supports: np.ndarray, block: np.ndarray, residuals: np.ndarray) -> None:
    """Give an infinite residual to each support whose normal equations, which are cheap, show a misfit."""
    size = supports.shape[1]
    response = products.shape[1] - 1
    for prompt in range(len(products)):
        for support in range(len(supports)):
            for row in range(size):
                axis = supports[support, row]
                for column in range(row, size):
                    block[row, column] = products[prompt, axis, supports[support, column]]
                block[row, size] = products[prompt, axis, response]
            block[size, size] = products[prompt, response, response]
            determinant = 1.0
            for step in range(size):
                axis = supports[support, step]
                determinant *= max(block[step, step], 0.0) / products[prompt, axis, axis]
                for row in range(step + 1, size + 1):
                    multiple = block[step, row] / block[step, step]
                    for column in range(row, size + 1):
                        block[row, column] -= multiple * block[step, column]
            is_misfit = block[size, size] > _PLAIN_MISFIT * products[prompt, response, response]
            if is_misfit and determinant > _SAFE_DETERMINANT:
                residuals[prompt, support] = np.inf


@inlined
def _only_solution(design: np.ndarray, order: np.ndarray, mean: np.ndarray) -> float:
    """Solve a triangle of full rank into `mean`, and return the log of its determinant."""
    size = len(mean)
    log_volume = 0.0
    for row in range(size - 1, -1, -1):
        value = design[row, size]
        for column in range(row + 1, size):
            value -= design[row, column] * mean[order[column]]
        mean[order[row]] = value / design[row, row]
        log_volume += math.log(abs(design[row, row]))
    return log_volume


@inlined
def _shortest_solution(
    design: np.ndarray,
    rank: int,
    orders: np.ndarray,
    basis: np.ndarray,
    scratch: np.ndarray,
    mean: np.ndarray,
    projector: np.ndarray,
) -> float:
    """Solve the first `rank` rows into `mean` and `projector`, and return the log of their volume.

    Triangulating their transpose turns an identity beside it into an orthonormal basis that starts with them.
    """
    size = len(mean)
    for axis in range(size):
        for row in range(rank):
            basis[axis, row] = design[row, axis]
        for column in range(size):
            basis[axis, rank + column] = column == orders[0, axis]
        projector[axis, axis] = 1.0
    triangulate(basis, rank + size, rank, 0.0, orders[1], scratch)
    coordinates = scratch[2]
    log_volume = 0.0
    for step in range(rank):
        value = design[orders[1, step], size]
        for earlier in range(step):
            value -= basis[earlier, step] * coordinates[earlier]
        coordinates[step] = value / basis[step, step]
        log_volume += math.log(abs(basis[step, step]))
        direction = basis[step, rank:]
        for axis in range(size):
            entry = direction[axis]
            mean[axis] += coordinates[step] * entry
            for column in range(size):
                projector[axis, column] -= entry * direction[column]
    return log_volume


@kernel
def _interpolate(
    factors: np.ndarray,
    supports: np.ndarray,
    rounding: np.ndarray,
    scale: float,
    design: np.ndarray,
    basis: np.ndarray,
    scratch: np.ndarray,
    orders: np.ndarray,
    ranks: np.ndarray,
    residuals: np.ndarray,
    units: np.ndarray,
    log_densities: np.ndarray,
    means: np.ndarray,
    projectors: np.ndarray,
) -> None:
    size = supports.shape[1]
    order = orders[0]
    lengths, left, later_scratch = scratch[0], scratch[1], scratch[1:]
    log_peak = -math.log(math.sqrt(math.tau) * scale)
    for prompt in range(len(factors)):
        for support in range(len(supports)):
            if residuals[prompt, support] == np.inf:
                continue
            for row in range(len(design)):
                for column in range(size):
                    design[row, column] = factors[prompt, row, supports[support, column]]
                design[row, size] = factors[prompt, row, -1]
            rank = triangulate(design, size + 1, size, _DEPENDENT * rounding[prompt], order, scratch)
            ranks[prompt, support] = rank
            residuals[prompt, support] = math.sqrt(left[size])
            dropped = 0.0  # what dependent columns have left, which any weight could add to the residual
            for column in range(rank, size):
                dropped += left[column]

            mean = means[prompt, support]
            projector = projectors[prompt, support]
            if rank == size:
                log_volume = _only_solution(design, order, mean)
            else:
                log_volume = _shortest_solution(design, rank, orders, basis, later_scratch, mean, projector)
            terms = lengths[size]
            squares = 0.0
            for column in range(size):
                axis = order[column]
                terms += lengths[column] * (mean[axis] ** 2 + scale**2 * projector[axis, axis])
                squares += mean[axis] ** 2
            units[prompt, support] = math.sqrt(rounding[prompt] ** 2 * terms + scale**2 * dropped)
            log_densities[prompt, support] = rank * log_peak - log_volume - 0.5 * squares / scale**2
