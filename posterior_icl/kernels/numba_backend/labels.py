"""The kernels for a Gaussian function that is seen through labels or counts."""

from typing import Any

import numpy as np

from .. import links, tilted
from ..compiling import inlined, kernel
from ..elementwise import log
from ..lanes import WIDTH, load, load_first, spread, store, store_first, total


def match_sites(link: int, y: np.ndarray, *state: np.ndarray) -> np.ndarray:
    """Return each site's new slope and precision, [2, B, n], from the arguments [B, n] of `matched_site`."""
    out = np.empty((2, *y.shape))
    _match_sites(link, *(np.ascontiguousarray(each) for each in (y, *state)), out)
    return out


@kernel
def _match_sites(
    link: int,
    y: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    slopes: np.ndarray,
    precisions: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, y.size, WIDTH):
        left = y.size - first
        slope, precision = tilted.matched_site(
            link,
            load_first(y, first, left),
            load_first(means, first, left),
            load_first(variances, first, left),
            load_first(slopes, first, left),
            load_first(precisions, first, left),
        )
        store_first(out, first, slope, left)
        store_first(out, y.size + first, precision, left)


@inlined
def _site(sites: np.ndarray, prompt: int, example: int) -> Any:
    y = spread(sites[prompt, example, 0])
    centre = sites[prompt, example, 2]
    return y, sites[prompt, example, 1], centre, sites[prompt, example, 3], sites[prompt, example, 4]


def corrections(
    link: int, sites: np.ndarray, sharpness: np.ndarray, gaps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums [B, N] of `links.correction` over n examples, and its derivatives [B, n, N].

    `sites` is [B, n, 5] and `sharpness` [B, n]. `gaps` [B, n, N] is overwritten. N is a multiple of 16.
    """
    sums = np.zeros((len(gaps), gaps.shape[2]))
    _corrections(link, np.ascontiguousarray(sites), np.ascontiguousarray(sharpness), gaps, sums)
    return sums, gaps


@kernel
def _corrections(
    link: int, sites: np.ndarray, sharpness: np.ndarray, gaps: np.ndarray, sums: np.ndarray
) -> None:
    prompts, examples, draws = gaps.shape
    for prompt in range(prompts):
        for example in range(examples):
            site = _site(sites, prompt, example)
            for first in range(0, draws, WIDTH):
                at = (prompt * examples + example) * draws + first
                value, derivative = links.correction(link, site, sharpness[prompt, example], load(gaps, at))
                store(gaps, at, derivative)
                store(sums, prompt * draws + first, load(sums, prompt * draws + first) + value)


def mirrored_corrections(link: int, sites: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the sums of `corrections` at plus and minus `gaps`, [B, 2, N], for at most 1,000 examples."""
    sums = np.empty((len(gaps), 2, gaps.shape[2]))
    _mirrored_corrections(link, np.ascontiguousarray(sites), gaps, sums)
    return sums


@kernel
def _mirrored_corrections(link: int, sites: np.ndarray, gaps: np.ndarray, sums: np.ndarray) -> None:
    prompts, examples, draws = gaps.shape
    for prompt in range(prompts):
        for first in range(0, draws, WIDTH):
            for side in range(2):
                value = spread(0.0)
                divisor = spread(1.0)  # one logarithm of a product serves all the logistic examples
                for example in range(examples):
                    site = _site(sites, prompt, example)
                    gap = (1 - 2 * side) * load(gaps, (prompt * examples + example) * draws + first)
                    if link == links.LOGISTIC:
                        y, _, centre, slope, precision = site
                        linear, odds = links.logistic_parts((2.0 * y - 1.0) * (centre + gap))
                        value += linear - links.log_site(slope, precision, gap)
                        divisor += divisor * odds
                    else:
                        value += links.correction(link, site, 1.0, gap)[0]
                store(sums, (2 * prompt + side) * draws + first, value - log(divisor))


def turn(positions: np.ndarray, momenta: np.ndarray, forces: np.ndarray, steps: np.ndarray) -> None:
    """Kick the momenta [B, r, N] by their forces, and then rotate them with the positions, in place.

    `steps` [B, 3, N] holds the length of the kick, and the cosine and sine of the angle.
    """
    _turn(positions, momenta, forces, steps)


@kernel
def _turn(positions: np.ndarray, momenta: np.ndarray, forces: np.ndarray, steps: np.ndarray) -> None:
    prompts, size, draws = positions.shape
    for prompt in range(prompts):
        for axis in range(size):
            for first in range(0, draws, WIDTH):
                at = (prompt * size + axis) * draws + first
                kick = load(steps, 3 * prompt * draws + first)
                cosine = load(steps, (3 * prompt + 1) * draws + first)
                sine = load(steps, (3 * prompt + 2) * draws + first)
                position = load(positions, at)
                momentum = load(momenta, at) + kick * load(forces, at)
                store(positions, at, cosine * position + sine * momentum)
                store(momenta, at, cosine * momentum - sine * position)


def response_moments(
    link: int,
    centres: np.ndarray,
    deviations: np.ndarray,
    gaps: np.ndarray,
    noise: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each run's mean [B, R, P] of E[y | f], and its variance [B, P] within a run.

    f has `centres` [B, P] plus the `gaps` [B, P, N] of the draws, and `deviations` [B, P] around those.
    `noise` [B, N] is standard normal. The `weights` [B, R, S, N / R] sum to 1 in each run, as do the runs'
    `shares` [B, R]. If S is 2, the second weights are for minus the gaps. N / R is a multiple of 16.
    """
    means = np.empty((*shares.shape, centres.shape[1]))
    variances = np.empty(centres.shape)
    given = centres, deviations, gaps, noise, weights, shares
    _response_moments(link, *map(np.ascontiguousarray, given), means, variances)
    return means, variances


@kernel
def _response_moments(
    link: int,
    centres: np.ndarray,
    deviations: np.ndarray,
    gaps: np.ndarray,
    noise: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    prompts, runs, sides, size = weights.shape
    points = centres.shape[1]
    draws = runs * size
    for prompt in range(prompts):
        for point in range(points):
            centre = spread(centres[prompt, point])
            deviation = spread(deviations[prompt, point])
            # Offsets from the value at the centre keep a small variance from cancelling.
            origin = links.response_moments(link, centre, deviation, spread(0.0))[0]
            level = total(origin) / WIDTH
            squares = spread(0.0)
            between = 0.0
            for run in range(runs):
                offsets = spread(0.0)
                for side in range(sides):
                    for first in range(0, size, WIDTH):
                        draw = run * size + first
                        f = centre + (1 - 2 * side) * load(gaps, (prompt * points + point) * draws + draw)
                        own_noise = load(noise, prompt * draws + draw)
                        mean, variance = links.response_moments(link, f, deviation, own_noise)
                        weight = load(weights, ((prompt * runs + run) * sides + side) * size + first)
                        offset = mean - origin
                        offsets += weight * offset
                        squares += shares[prompt, run] * (weight * offset * offset + weight * variance)
                run_offset = total(offsets)
                means[prompt, run, point] = level + run_offset
                between += shares[prompt, run] * run_offset * run_offset
            variances[prompt, point] = total(squares) - between


def log_marginals(link: int, y: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return `tilted.log_marginal` for arrays that broadcast. It is for the host alone."""
    given = [np.array(each, dtype=float, order="C") for each in np.broadcast_arrays(y, means, variances)]
    out = np.empty(given[0].shape)
    _log_marginals(link, *(each.reshape(-1) for each in given), out.reshape(-1))
    return out


@kernel
def _log_marginals(
    link: int, y: np.ndarray, means: np.ndarray, variances: np.ndarray, out: np.ndarray
) -> None:
    for first in range(0, len(y), WIDTH):
        left = len(y) - first
        mean = load_first(means, first, left)
        variance = load_first(variances, first, left)
        store_first(out, first, tilted.log_marginal(link, load_first(y, first, left), mean, variance), left)
