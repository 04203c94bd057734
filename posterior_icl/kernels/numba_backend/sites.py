"""The step of expectation propagation that fits each site to its uniform factor."""

import numpy as np

from ..compiling import kernel
from ..elementwise import exp
from ..lanes import WIDTH, load_first, spread, store_first
from ..truncated import NODE_WEIGHTS, NODES, matched_site, window


def match_sites(state: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Each site's mismatch, new precision and new shift, [3, B, K].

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
            at, left = problem * terms + first, terms - first
            mean, variance = load_first(state, at, left), load_first(state, plane + at, left)
            slope, site = load_first(state, 2 * plane + at, left), load_first(state, 3 * plane + at, left)
            low, high = load_first(ranges, first, left), load_first(ranges, terms + first, left)
            cavity, middle, half, linear, quadratic = window(mean, variance, slope, site, low, high)
            mass, moment, square = spread(0.0), spread(0.0), spread(0.0)
            for index, node in enumerate(nodes):
                density = weights[index] * exp(node * (linear + node * quadratic))
                mass, moment, square = mass + density, moment + node * density, square + node * node * density
            found = matched_site(
                mean, variance, slope, high - low, cavity, middle, half, moment / mass, square / mass
            )
            for row in range(3):
                store_first(out, row * plane + at, found[row], left)
