"""Slow and independent: the priors written out from their definition, sharing no code with the package."""

import itertools
from functools import cache

import numpy as np
import pywt
from scipy.special import logsumexp
from scipy.stats import truncnorm

GRID = 14


@cache
def father_and_mother(wavelet):
    """φ and ψ on a dyadic grid, by refining the eigenvector of the values at the integers."""
    low, high = (np.sqrt(2) * np.array(taps) for taps in pywt.Wavelet(wavelet).filter_bank[2:])
    size = len(low)
    matrix = [[low[2 * i - j] if 0 <= 2 * i - j < size else 0 for j in range(size)] for i in range(size)]
    values, vectors = np.linalg.eig(matrix)
    phi = vectors[:, np.argmin(abs(values - 1))].real
    phi /= phi.sum()
    for level in range(GRID):
        finer = np.zeros((2, 2 * len(phi) - 1))
        for shift in range(size):
            finer[:, shift << level : (shift << level) + len(phi)] += np.outer([low[shift], high[shift]], phi)
        phi, psi = finer
    return np.linspace(0, size - 1, len(phi)), phi, psi


def axis_functions(prior, level, t):
    """The scaling functions and the wavelets of one level, L2-normalised: two arrays [..., count]."""
    if prior.basis == "cdv":
        return cdv_functions(prior, level, t)
    grid, *shapes = father_and_mother(prior.wavelet)
    shifts = np.arange(1 - int(grid[-1]), 2**level)
    both = [2 ** (level / 2) * np.interp(2**level * t[..., None] - shifts, grid, f, 0, 0) for f in shapes]
    if prior.basis == "periodic":
        return [values @ (shifts[:, None] % 2**level == np.arange(2**level)) for values in both]
    return both


def cdv_functions(prior, level, t):
    """The boundary filters are the package's own; test_cdv holds them against the published ones."""
    axis, (grid, phi, _) = prior.series.basis.axis, father_and_mother(prior.wavelet)
    shifts = np.arange(1 - int(grid[-1]), 2 ** (level + 1))
    translates = np.interp(2 ** (level + 1) * t[..., None] - shifts, grid, phi, 0, 0)
    matrix = (axis.in_translates(level + 1) @ axis.two_scale(level)).toarray()
    return np.split(2 ** (level / 2) * translates @ matrix, 2, axis=-1)


def features(prior, t, depth):
    """Equation (7) at points [..., d]: the coarse and the detail functions, times their amplitudes."""
    dim = t.shape[-1]

    def products(level, kinds):
        values = np.ones((*t.shape[:-1], 1))
        for axis, kind in enumerate(kinds):
            factor = axis_functions(prior, level, t[..., axis])[kind]
            values = (values[..., :, None] * factor[..., None, :]).reshape(*t.shape[:-1], -1)
        return values

    coarsest = prior.series.basis.axis.coarsest if prior.basis == "cdv" else 0
    first = 1 if prior.basis == "line" else coarsest
    coarse = prior.scale * 2 ** (-first * dim / 2) * products(coarsest, [0] * dim)
    details = [
        prior.scale * 2 ** (-level * (prior.alpha + dim / 2)) * products(level, kinds)
        for level in range(first, depth)
        for kinds in itertools.product([0, 1], repeat=dim)
        if any(kinds)
    ]
    return coarse, np.concatenate(details, axis=-1)


def draw_values(prior, x, depth, count, rng, per_direction=1):
    """`count` functions of one component at the points x [P, d]: [count, P]."""
    t, groups = x[None], 1
    if type(prior).__name__ == "MultiIndex":
        groups = count // per_direction
        left, _, right = np.linalg.svd(rng.normal(size=(groups, prior.dim, prior.index_dim)), False)
        t = (x @ left @ right + 1) / 2
    values = 0
    for part, (low, high) in zip(features(prior, t, depth), [prior.coarse_range, (-1, 1)], strict=True):
        # Terms that no point sees would only cost time.
        part = part[..., np.abs(part).max(axis=(0, 1)) > 2e-4].astype(np.float32)
        uniforms = rng.random((groups, count // groups, part.shape[-1]), dtype=np.float32)
        values = values + (low + (high - low) * uniforms) @ part.swapaxes(1, 2)
    return values.reshape(count, -1).astype(float)


def weigh(values, components, prior, y):
    """Lemma 9 written out. `values` [M, n + q] are at the examples, then at the queries."""
    noise = np.array([each.noise for each in prior.components])[components, None]
    at_examples, at_queries = values[:, : len(y)], values[:, len(y) :]
    log_weights = (-0.5 * ((at_examples - y) / noise) ** 2 - np.log(np.sqrt(2 * np.pi) * noise)).sum(axis=1)
    weights = np.exp(log_weights - logsumexp(log_weights))
    mean = weights @ at_queries
    return {
        "mean": mean,
        "std": np.sqrt(weights @ (at_queries - mean) ** 2),
        "mc_error": np.sqrt(weights**2 @ (at_queries - mean) ** 2),
        "ess": 1 / (weights**2).sum(),
        "log_evidence": logsumexp(log_weights) - np.log(len(values)),
        "component_probs": np.bincount(components, weights, len(prior.components)),
    }


def posterior(prior, x, y, x_query, depth, count, per_direction=1, seed=0):
    rng, points, chunk = np.random.default_rng(seed), np.concatenate([x, x_query]), 10_000
    components = np.repeat(
        np.arange(len(prior.weights)), np.round(np.array(prior.weights) * count / chunk).astype(int)
    )
    values = [draw_values(prior.components[k], points, depth, chunk, rng, per_direction) for k in components]
    return weigh(np.concatenate(values), np.repeat(components, chunk), prior, y)


def gibbs(prior, x, y, x_query, depth, sweeps, chains=64, seed=0):
    """The mean and std at the queries from a coordinate sampler that respects every range."""
    rng = np.random.default_rng(seed)
    coarse, details = features(prior, x, depth)
    design = np.hstack([coarse, details]) / prior.noise
    ranges = [prior.coarse_range] * coarse.shape[1] + [(-1, 1)] * details.shape[1]
    gram, moment = design.T @ design, design.T @ y / prior.noise
    state, kept = np.zeros((len(gram), chains)), []
    for sweep in range(sweeps):
        for j, (low, high) in enumerate(ranges):
            sd = gram[j, j] ** -0.5
            centre = state[j] + (moment[j] - gram[j] @ state) * sd**2
            state[j] = truncnorm.ppf(
                rng.random(chains), (low - centre) / sd, (high - centre) / sd, centre, sd
            )
        if sweep >= sweeps // 3:
            kept.append(np.hstack(features(prior, x_query, depth)) @ state)
    return np.mean(kept, axis=(0, 2)), np.std(kept, axis=(0, 2))
