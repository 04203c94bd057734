"""Metropolis moves that need no gradient, for the target N(z; 0, I) exp(-misfit(z)).

Each half of the population is steered by the other, since a proposal fitted to a particle itself would
bias the evidence.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...kernels.numba_backend import normals
from ...streams import keys

_FORGOTTEN = 0.25  # the correlation with the start at which a rung's moves may stop
_LEAST_SHARE = 0.04  # of the moves, that a kind gets however badly it has done


class Guide:
    """For each half of the particles [2, N, k], the other half and a Gaussian fitted to it."""

    def __init__(self, halves: np.ndarray) -> None:
        self.others = halves[::-1].copy()
        self.mean = self.others.mean(axis=1, keepdims=True)
        centred = self.others - self.mean
        variances, axes = np.linalg.eigh(centred.mT @ centred / halves.shape[1])
        spreads = np.sqrt(np.maximum(variances, 1e-15 * variances[:, -1:] + 1e-30))[:, None]
        self.whitener, self.colourer = axes / spreads, (axes * spreads).mT

    def whiten(self, z: np.ndarray) -> np.ndarray:
        return (z - self.mean) @ self.whitener


class Mover:
    """Learns, from rung to rung, which kinds of move carry the particles furthest."""

    def __init__(self, patience: int, rng: np.random.Generator) -> None:
        """A rung gets up to `patience` moves."""
        self.patience, self.rng = patience, rng
        self.kinds = self._fitted, self._difference, self._single, self._swap
        self.gains, self.credit = np.ones(len(self.kinds)), np.zeros(len(self.kinds))
        self.gains[1:], self.fitted_step = 0.1, 1.0

    def mix(
        self,
        z: np.ndarray,
        misfits: np.ndarray,
        misfits_of: Callable[[np.ndarray], np.ndarray],
        power: float,
        shares: np.ndarray,
    ) -> None:
        """Move z [M, k] and its misfits [2, M] in place; the target has the second to this `power`.

        `shares` [M] says how much each particle matters.
        """
        z, shares, powers = z.reshape(2, -1, z.shape[1]), shares / shares.sum(), np.array([1, power])
        misfit = powers @ misfits
        guide, start = Guide(z), misfit.copy()
        origin = guide.whiten(z)
        white, spread = origin.copy(), shares @ (start - shares @ start) ** 2 + 1e-300
        for move in range(self.patience):
            kind = self._next_kind()
            proposed, proposed_white, log_ratio = self.kinds[kind](z, white, guide)
            proposed_misfits = misfits_of(proposed.reshape(len(misfit), -1))
            log_ratio = (log_ratio + 0.5 * (_squares(z) - _squares(proposed))).ravel()
            rise = powers @ proposed_misfits - misfit
            accepted = log_ratio - rise > -self.rng.standard_exponential(len(misfit))
            jumps = _squares(proposed_white - white).ravel() / z.shape[2] + np.minimum(rise**2 / spread, 4)
            self.gains[kind] += 0.5 * (shares @ (jumps * accepted) - self.gains[kind])
            if kind == 0:
                self.fitted_step = min(
                    max(self.fitted_step * math.exp(2 * (shares @ accepted - 0.3)), 0.02), 1
                )
            at = np.flatnonzero(accepted)
            misfits[:, at] = proposed_misfits[:, at]
            misfit = powers @ misfits
            for kept, new in ((z, proposed), (white, proposed_white)):
                kept.reshape(len(misfit), -1)[at] = new.reshape(len(misfit), -1)[at]
            # Independent draws lie twice the variance apart.
            distances = (
                shares @ _squares(white - origin).ravel() / (shares @ _squares(origin).ravel() + 1e-300),
                shares @ (misfit - start) ** 2 / spread if spread > 1e-200 else 2,
            )
            if 1 - min(distances) / 2 < _FORGOTTEN and move >= self.patience // 16:
                break

    def _next_kind(self) -> int:
        self.credit += np.maximum(self.gains / (self.gains.sum() + 1e-300), _LEAST_SHARE)
        kind = int(self.credit.argmax())
        self.credit[kind] -= 1
        return kind

    def _normals(self, like: np.ndarray) -> np.ndarray:
        return normals(keys(self.rng, 1), like.size).reshape(like.shape)

    def _fitted(self, z: np.ndarray, white: np.ndarray, guide: Guide) -> tuple[np.ndarray, np.ndarray, Any]:
        """Crank-Nicolson around the fitted Gaussian: a fresh draw, where that fits."""
        moved = self._normals(white)
        moved *= self.fitted_step
        moved += math.sqrt(1 - self.fitted_step**2) * white
        return moved @ guide.colourer + guide.mean, moved, 0.5 * (_squares(moved) - _squares(white))

    def _difference(self, z: np.ndarray, _: np.ndarray, guide: Guide) -> tuple[np.ndarray, np.ndarray, Any]:
        """Along the gap between two other particles. The whole gap leads from one mode to another."""
        first, second = self.rng.integers(z.shape[1], size=(2, z.shape[1]))
        scale = 1.7 / math.sqrt(z.shape[2]) * 0.05 ** (self.rng.random((z.shape[1], 1)) ** 2)
        scale[self.rng.random(z.shape[1]) < 0.15] = 1
        proposed = z + scale * (guide.others[:, first] - guide.others[:, second])
        return proposed, guide.whiten(proposed), 0.0

    def _single(self, z: np.ndarray, _: np.ndarray, guide: Guide) -> tuple[np.ndarray, np.ndarray, Any]:
        """One latent, by a step between its narrowest scale and the prior's own."""
        half, particle = np.ogrid[:2, : z.shape[1]]
        latent = self.rng.integers(z.shape[2], size=z.shape[:2])
        narrowest = np.minimum(_squares(guide.whitener) ** -0.5, 1)[half, latent] / 8
        step = 2.5 * narrowest ** self.rng.random(latent.shape)
        proposed = z.copy()
        proposed[half, particle, latent] += step * self._normals(step)
        return proposed, guide.whiten(proposed), 0.0

    def _swap(self, z: np.ndarray, _: np.ndarray, guide: Guide) -> tuple[np.ndarray, np.ndarray, Any]:
        """Exchange two latents, or negate one. The prior cannot tell, and choices among equals get made."""
        half, particle = np.ogrid[:2, : z.shape[1]]
        first, second = self.rng.integers(z.shape[2], size=(2, *z.shape[:2]))
        proposed = z.copy()
        proposed[half, particle, first] = z[half, particle, second]
        proposed[half, particle, second] = z[half, particle, first] * np.where(first == second, -1, 1)
        return proposed, guide.whiten(proposed), 0.0


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", vectors, vectors)
