"""Batches of Gaussians: their Cholesky factors, their fit to uniform factors, and draws through them."""

import numpy as np

from ..compiling import kernel
from ..counter import UNIT, derive, grid_point
from ..elementwise import exp
from ..lanes import WIDTH, load, load_first, spread, store, store_first
from ..truncated import NODE_WEIGHTS, NODES, draw_truncated, matched_site, window
from . import lapack


def cholesky(matrices: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return upper R with RᵀR = matrix + diag(diagonal), or NaN, for [B, K, K] and [B, K]."""
    out = np.empty(matrices.shape)
    _cholesky(np.ascontiguousarray(matrices), np.ascontiguousarray(diagonal), out, np.zeros(1, np.int32))
    return out


@kernel
def _cholesky(matrices: np.ndarray, diagonal: np.ndarray, out: np.ndarray, status: np.ndarray) -> None:
    size = diagonal.shape[1]
    for index in range(len(out) if size else 0):
        for row in range(size):
            for column in range(size):
                out[index, row, column] = matrices[index, row, column] if column >= row else 0.0
            out[index, row, row] += diagonal[index, row]
        lapack.cholesky(out[index], status)
        if status[0]:
            out[index].fill(np.nan)


def solve(factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return (RᵀR)⁻¹ v for each row v of [B, m, K]."""
    out = np.array(vectors, order="C")
    _solve(factors, out, np.zeros(1, np.int32))
    return out


@kernel
def _solve(factors: np.ndarray, vectors: np.ndarray, status: np.ndarray) -> None:
    for index in range(len(factors)):
        lapack.solve(factors[index], vectors[index], status)


def whiten(factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return R⁻ᵀ v for each row v of [B, m, K]."""
    out = np.array(vectors, order="C")
    _whiten(factors, out)
    return out


@kernel
def _whiten(factors: np.ndarray, vectors: np.ndarray) -> None:
    for index in range(len(factors) if vectors.size else 0):
        lapack.whiten(factors[index], vectors[index])


def invert_upper(factors: np.ndarray) -> np.ndarray:
    out = np.array(factors, order="C")
    _invert_upper(out, np.zeros(1, np.int32))
    return out


@kernel
def _invert_upper(factors: np.ndarray, status: np.ndarray) -> None:
    for index in range(len(factors) if factors.shape[1] else 0):
        lapack.invert_upper(factors[index], status)


def match_sites(state: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Take a step of expectation propagation: each site's mismatch, precision and shift, [3, B, K].

    `state` [4, B, K] is the proposal's mean and variance, the likelihood's slope and the site's precision.
    `ranges` [2, K] holds the ends of the uniform factors.
    """
    out = np.empty((3, *state.shape[1:]))
    _match_sites(state, ranges, NODES, NODE_WEIGHTS, out)
    return out


@kernel
def _match_sites(
    state: np.ndarray, ranges: np.ndarray, nodes: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    problems, terms = state.shape[1:]
    plane = problems * terms
    for problem in range(problems):
        for first in range(0, terms, WIDTH):
            at = problem * terms + first
            left = terms - first
            mean = load_first(state, at, left)
            variance = load_first(state, plane + at, left)
            slope = load_first(state, 2 * plane + at, left)
            site = load_first(state, 3 * plane + at, left)
            low = load_first(ranges, first, left)
            high = load_first(ranges, terms + first, left)
            cavity, middle, half, linear, quadratic = window(mean, variance, slope, site, low, high)
            mass = spread(0.0)
            moment = spread(0.0)
            square = spread(0.0)
            for index, node in enumerate(nodes):
                density = weights[index] * exp(node * (linear + node * quadratic))
                mass = mass + density
                moment = moment + node * density
                square = square + node * node * density
            found = matched_site(
                mean, variance, slope, high - low, cavity, middle, half, moment / mass, square / mass
            )
            for row in range(3):
                store_first(out, row * plane + at, found[row], left)


@kernel
def draw_block(
    factor: np.ndarray,
    coordinates: np.ndarray,
    start: int,
    stop: int,
    keys: np.ndarray,
    particles: int,
    draws: np.ndarray,
    log_weights: np.ndarray,
) -> None:
    """Draw the coordinates of a block, last first, into `draws` [B, K, N], and add to `log_weights` [B, N].

    On entry the block's rows of `draws` hold `factor @ draws` over the coordinates after it. `coordinates`
    [B, 4, K] holds each one's conditional precision, slope, low end and high end. N is a multiple of 16,
    and in each run of so many `particles` the second half mirrors the first.
    """
    problems, size, count = draws.shape
    pairs = particles // 2
    uniforms = np.empty(count)
    for problem in range(problems):
        for index in range(stop - 1, start - 1, -1):
            key = derive(keys[problem], index)
            for run in range(count // particles):
                for pair in range(pairs):
                    value = (grid_point(key, run * pairs + pair) + 0.5) * UNIT
                    uniforms[np.uint64(run * particles + pair)] = value
                    uniforms[np.uint64(run * particles + pairs + pair)] = 1 - value
            precision = spread(coordinates[problem, 0, index])
            slope = coordinates[problem, 1, index]
            low = spread(coordinates[problem, 2, index])
            high = spread(coordinates[problem, 3, index])
            for first in range(0, count, WIDTH):
                origin = problem * size * count + first
                pull = load(draws, origin + index * count)
                for later in range(index + 1, stop):
                    pull += factor[problem, index, later] * load(draws, origin + later * count)
                tilt = slope - factor[problem, index, index] * pull
                draw, log_weight = draw_truncated(precision, tilt, low, high, load(uniforms, first))
                store(draws, origin + index * count, draw)
                at = problem * count + first
                store(log_weights, at, load(log_weights, at) + log_weight - 0.5 * pull * pull)
