"""Importance sampling from the Gaussian fit, in its whitened coordinates u."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...batching import slices
from ...kernels import Array, Backend
from ..smc import Particles
from ..solver import REPLICATES
from .propagation import Fit

_BLOCK_EXAMPLES = 256  # whose values of f stay in the cache between two products
_MOST_BLOCK_VALUES = 2**22  # for one prompt, which matters only at a fine tolerance
_FEWEST_DEGREES = 8
_MOST_DEGREES = 1000  # the product of half as many uniforms does not underflow


class Draws(NamedTuple):
    """Weighted draws of u, in R independent runs. With two `sides`, each stands for -u as well."""

    u: Array  # [B, r, N], run after run
    particles: Particles  # their weights, [B, R, sides × N / R]
    sides: int

    @property
    def unevenness(self) -> Array:
        """One over the effective sample size [B] of all the runs together."""
        shares = Particles(self.particles.log_total).weights
        return (shares * shares / self.particles.ess).sum(1)


class Correction:
    """The log of prior × likelihood over the fit's density, as a function of u [B, r, N].

    Its mean exponential under the fit is the evidence, but for the likelihood's `log_best`.
    """

    def __init__(self, backend: Backend, link: int, y: Array, fit: Fit) -> None:
        xp = backend.xp
        self.backend = backend
        self.fit = fit
        self._link = link
        log_y = xp.log(y.clip(min=1.0))
        self._sites = xp.stack([y, log_y, fit.centres, fit.slopes, fit.precisions], axis=2)
        log_volume = xp.log(xp.linalg.diagonal(fit.root)).sum(1)
        self._constant = (log_volume - 0.5 * xp.vecdot(fit.mean, fit.mean))[:, None]

    def _blocks(self, u: Array) -> Iterator[tuple[slice, Array]]:
        """Yield some examples at a time, with f less its centre there."""
        loadings = self.fit.loadings
        for part in slices(loadings.shape[1], block_length(u.shape[2])) or [slice(0)]:
            yield part, loadings[:, part] @ u

    def mirrored(self, u: Array) -> Array:
        """Return the values at u and at -u, [B, 2, N]."""
        values = self._constant[..., None]
        for part, gaps in self._blocks(u):
            values = values + self.backend.labels.mirrored_corrections(self._link, self._sites[:, part], gaps)
        return values

    def softened(self, u: Array, sharpness: Array) -> tuple[Array, Array]:
        """Return the values [B, N] and their gradients, for the likelihood at f × `sharpness` [B, n]."""
        values = self._constant
        gradients = None
        for part, gaps in self._blocks(u):
            sums, derivatives = self.backend.labels.corrections(
                self._link, self._sites[:, part], sharpness[:, part], gaps
            )
            values = values + sums
            term = self.fit.loadings[:, part].mT @ derivatives
            gradients = term if gradients is None else gradients + term
        return values, gradients


def block_length(draws: int) -> int:
    """Return how many examples a `Correction` takes at once."""
    return min(_BLOCK_EXAMPLES, _MOST_BLOCK_VALUES // draws + 1)


def importance_sample(correction: Correction, keys: Array, draws: int) -> Draws:
    """Return weighted draws from Student's t around the fit, in antithetic pairs.

    The posterior's tails are no heavier than the prior's, so the weights are bounded.
    """
    backend = correction.backend
    xp = backend.xp
    prompts, size = correction.fit.mean.shape
    pairs = draws // 2
    # In many dimensions a few degrees of freedom would put most draws at the wrong radius.
    half_degrees = min(_FEWEST_DEGREES + size, _MOST_DEGREES) // 2
    uniforms = backend.uniforms(backend.derive(keys, 0), half_degrees * pairs)
    half_chi_square = -xp.log(uniforms.reshape(prompts, half_degrees, pairs).prod(1))
    u = backend.normals(backend.derive(keys, 1), size * pairs).reshape(prompts, size, pairs)
    u *= xp.sqrt(half_degrees / half_chi_square)[:, None]

    half_squares = squared_norms(backend, u) / 2
    exponent = half_degrees + size / 2
    log_scale = math.lgamma(half_degrees) - math.lgamma(exponent) + size / 2 * math.log(half_degrees)
    log_normal_over_t = log_scale - half_squares + exponent * xp.log1p(half_squares / half_degrees)
    log_weights = correction.mirrored(u) + log_normal_over_t[:, None]
    by_run = xp.moveaxis(log_weights.reshape(prompts, 2, REPLICATES, -1), 1, 2)
    return Draws(u, Particles(by_run.reshape(prompts, REPLICATES, -1)), sides=2)


def squared_norms(backend: Backend, vectors: Array) -> Array:
    """Return [B, N] for vectors [B, r, N]."""
    return backend.xp.einsum("brn,brn->bn", vectors, vectors)
