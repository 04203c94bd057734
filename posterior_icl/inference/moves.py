"""Metropolis moves that need no gradient, for latents z ~ N(0, I) under a tempered likelihood.

The particles are held in two halves, [2, N, latents]. Each half is steered by the other, since a proposal
fitted to a particle itself would bias the evidence.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..kernels.numba_backend import normals
from ..streams import keys
from .smc import TINY

_DECORRELATED = 0.25  # the correlation with the start at which the moves at one temperature may stop
_FEWEST_MOVES = 1 / 16  # of those allowed, so that a refinement always mixes for longer
_LEAST_SHARE = 0.04  # of the moves, that a kind gets however badly it has done
_FIRST_GAINS = (1.0, 0.1, 0.1, 0.1)  # the fitted Gaussian goes first, since it is best wherever it fits
_LONGEST_JUMP = 4.0  # in variances of the log-likelihood, so that one lucky particle cannot favour a kind
_ACCEPTANCE = 0.3  # near the best rate for a random walk
_SHORTEST_STEP = 0.02  # of Crank-Nicolson; if that is too long, the other kinds do better
_DIFFERENCE_SCALES = 1.7, 0.05  # the best for a Gaussian, times √latents; and the least part of it to try
_WHOLE_DIFFERENCES = 0.15  # the share of the moves that take the whole gap, to go from mode to mode
_WIDEST_STEP, _NARROWEST_STEP = 2.5, 1 / 8  # in one latent: times the prior's scale, and the fit's


class _Proposal(NamedTuple):
    z: np.ndarray
    whitened: np.ndarray
    log_ratio: Any = 0.0  # of the proposal's densities, backwards over forwards


class _GaussianFit:
    """For each half of the particles, the other half and a Gaussian fitted to it."""

    def __init__(self, halves: np.ndarray) -> None:
        self.others = halves[::-1].copy()
        self.mean = self.others.mean(axis=1, keepdims=True)
        centred = self.others - self.mean
        variances, axes = np.linalg.eigh(centred.mT @ centred / halves.shape[1])
        rounding = 1e-15 * variances[:, -1:] + 1e-30
        deviations = np.sqrt(np.maximum(variances, rounding))[:, None]
        self.whitener = axes / deviations
        self.root = (axes * deviations).mT

    def whiten(self, z: np.ndarray) -> np.ndarray:
        return (z - self.mean) @ self.whitener


class AdaptiveMetropolis:
    """A Markov kernel that learns, from one temperature to the next, which moves carry particles furthest."""

    def __init__(self, most_moves: int, rng: np.random.Generator) -> None:
        self._most_moves = most_moves
        self._rng = rng
        self._kinds = self._crank_nicolson, self._difference, self._single_latent, self._swap
        self._gains = np.array(_FIRST_GAINS)
        self._credit = np.zeros(len(self._kinds))
        self._step = 1.0

    def mix(
        self,
        z: np.ndarray,
        terms: np.ndarray,
        terms_of: Callable[[np.ndarray], np.ndarray],
        powers: np.ndarray,
        importance: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the latents and their terms, once they have forgotten where they started.

        Args:
            z: The latents, [M, latents].
            terms: Their log-likelihoods on T blocks of examples, [T, M].
            terms_of: Maps latents to those terms.
            powers: The power of each block's likelihood in the target, [T].
            importance: How much each particle matters, [M].
        """
        count, latents = z.shape
        z = z.copy()
        terms = terms.copy()
        importance = importance / importance.sum()
        halves = z.reshape(2, -1, latents)
        fit = _GaussianFit(halves)
        origin = fit.whiten(halves)
        whitened = origin.copy()
        start = current = powers @ terms
        variance = importance @ (start - importance @ start) ** 2 + TINY
        spread = importance @ _squares(origin) + TINY
        for move in range(self._most_moves):
            kind = self._next_kind()
            proposal = self._kinds[kind](halves, whitened, fit)
            proposed_terms = terms_of(proposal.z.reshape(count, latents))
            rise = powers @ proposed_terms - current
            log_ratio = proposal.log_ratio + 0.5 * (_squares(halves) - _squares(proposal.z)) + rise
            accepted = log_ratio > -self._rng.standard_exponential(count)
            jumps = _squares(proposal.whitened - whitened) / latents
            jumps += np.minimum(rise**2 / variance, _LONGEST_JUMP)
            self._adapt(kind, gain=importance @ (jumps * accepted), acceptance=importance @ accepted)

            moved = np.flatnonzero(accepted)
            terms[:, moved] = proposed_terms[:, moved]
            z[moved] = proposal.z.reshape(count, latents)[moved]
            whitened.reshape(count, latents)[moved] = proposal.whitened.reshape(count, latents)[moved]
            current = powers @ terms

            # Independent draws lie twice the variance apart. A constant likelihood has nothing to forget.
            in_latents = importance @ _squares(whitened - origin) / spread
            in_likelihood = importance @ (current - start) ** 2 / variance if variance > 1e-200 else 2
            correlation = 1 - min(in_latents, in_likelihood) / 2
            if correlation < _DECORRELATED and move >= int(_FEWEST_MOVES * self._most_moves):
                break
        return z, terms

    def _next_kind(self) -> int:
        """Take turns in proportion to the gains."""
        self._credit += np.maximum(self._gains / (self._gains.sum() + TINY), _LEAST_SHARE)
        kind = int(self._credit.argmax())
        self._credit[kind] -= 1
        return kind

    def _adapt(self, kind: int, gain: float, acceptance: float) -> None:
        self._gains[kind] += (gain - self._gains[kind]) / 2
        if self._kinds[kind] == self._crank_nicolson:
            step = self._step * math.exp(2 * (acceptance - _ACCEPTANCE))
            self._step = min(max(step, _SHORTEST_STEP), 1)

    def _normals(self, like: np.ndarray) -> np.ndarray:
        return normals(keys(self._rng, 1), like.size).reshape(like.shape)

    def _crank_nicolson(self, z: np.ndarray, whitened: np.ndarray, fit: _GaussianFit) -> _Proposal:
        """Move around the fitted Gaussian. Where that fits well, this is a fresh draw."""
        moved = self._normals(whitened)
        moved *= self._step
        moved += math.sqrt(1 - self._step**2) * whitened
        return _Proposal(moved @ fit.root + fit.mean, moved, 0.5 * (_squares(moved) - _squares(whitened)))

    def _difference(self, z: np.ndarray, whitened: np.ndarray, fit: _GaussianFit) -> _Proposal:
        """Move along the gap between two other particles, as in differential evolution."""
        _, count, latents = z.shape
        longest, least_part = _DIFFERENCE_SCALES
        first, second = self._rng.integers(count, size=(2, count))
        scale = longest / math.sqrt(latents) * least_part ** (self._rng.random((count, 1)) ** 2)
        scale[self._rng.random(count) < _WHOLE_DIFFERENCES] = 1
        proposed = z + scale * (fit.others[:, first] - fit.others[:, second])
        return _Proposal(proposed, fit.whiten(proposed))

    def _single_latent(self, z: np.ndarray, whitened: np.ndarray, fit: _GaussianFit) -> _Proposal:
        """Move one latent, by a step between its conditional scale and the prior's own."""
        half, particle = np.ogrid[:2, : z.shape[1]]
        latent = self._rng.integers(z.shape[2], size=z.shape[:2])
        conditional_scales = _squares(fit.whitener).reshape(2, -1) ** -0.5
        narrowest = _NARROWEST_STEP * np.minimum(conditional_scales, 1)[half, latent]
        step = _WIDEST_STEP * narrowest ** self._rng.random(latent.shape)
        proposed = z.copy()
        proposed[half, particle, latent] += step * self._normals(step)
        return _Proposal(proposed, fit.whiten(proposed))

    def _swap(self, z: np.ndarray, whitened: np.ndarray, fit: _GaussianFit) -> _Proposal:
        """Exchange two latents, or negate one. The prior cannot tell, and choices among equals get made."""
        half, particle = np.ogrid[:2, : z.shape[1]]
        first, second = self._rng.integers(z.shape[2], size=(2, *z.shape[:2]))
        proposed = z.copy()
        proposed[half, particle, first] = z[half, particle, second]
        proposed[half, particle, second] = z[half, particle, first] * np.where(first == second, -1, 1)
        return _Proposal(proposed, fit.whiten(proposed))


def _squares(halves: np.ndarray) -> np.ndarray:
    """Return the squared length of each vector of [2, N, k], as [2N]."""
    return np.einsum("...i,...i->...", halves, halves).ravel()
