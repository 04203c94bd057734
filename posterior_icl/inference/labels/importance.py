"""Importance sampling from the Gaussian fit, in its whitened coordinates u."""

import math

from ...batching import slices
from ...kernels import Array, Backend
from ..smc import Particles
from ..solver import REPLICATES
from .propagation import Fit

_BLOCK_VALUES = 2**16  # of f for one prompt, that stay in the cache between two products
_FEWEST_EXAMPLES = 256  # in a block, so that its products are of matrices
_FEWEST_DEGREES = 8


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
        self._sites = xp.stack([y, log_y, fit.centres, fit.slopes, fit.precisions, xp.ones_like(y)], axis=2)
        log_volume = xp.log(xp.linalg.diagonal(fit.root)).sum(1)
        self._constant = (log_volume - 0.5 * xp.vecdot(fit.mean, fit.mean))[:, None]

    def soften(self, sharpness: Array) -> None:
        """From now on, multiply f by these factors [B, n] inside the likelihood."""
        self._sites[..., -1] = sharpness

    def __call__(self, u: Array, with_gradient: bool = False) -> tuple[Array, Array]:
        """Return the values [B, N] and, if asked, their gradients [B, r, N]."""
        loadings = self.fit.loadings
        values = self._constant
        gradients = None
        for part in slices(loadings.shape[1], block_length(u.shape[2])) or [slice(0)]:
            gaps = loadings[:, part] @ u
            sums, derivatives = self.backend.labels.corrections(self._link, self._sites[:, part], gaps)
            values = values + sums
            if with_gradient:
                term = loadings[:, part].mT @ derivatives
                gradients = term if gradients is None else gradients + term
        return values, gradients


def block_length(draws: int) -> int:
    """Return how many examples a `Correction` takes at once."""
    return max(_BLOCK_VALUES // draws, min(_FEWEST_EXAMPLES, 64 * _BLOCK_VALUES // draws), 1)


def importance_sample(correction: Correction, keys: Array, draws: int) -> Particles:
    """Return weighted draws "u" [B, r, N] from Student's t around the fit, in antithetic pairs.

    The posterior's tails are no heavier than the prior's, so the weights are bounded.
    """
    backend = correction.backend
    xp = backend.xp
    prompts, size = correction.fit.mean.shape
    pairs = draws // 2
    # In many dimensions a few degrees of freedom would put most draws at the wrong radius.
    halves = (_FEWEST_DEGREES + size) // 2
    degrees = 2 * halves
    normals = backend.normals(backend.derive(keys, 0), size * pairs).reshape(prompts, size, pairs)
    uniforms = backend.uniforms(backend.derive(keys, 1), halves * pairs).reshape(prompts, halves, pairs)
    normals *= (-halves / xp.log(uniforms).sum(1))[:, None] ** 0.5
    squares = (normals * normals).sum(1)
    log_scale = math.lgamma(halves) - math.lgamma(halves + size / 2) + size / 2 * math.log(halves)
    log_ratios = log_scale - squares / 2 + (halves + size / 2) * xp.log1p(squares / degrees)

    by_run = normals.reshape(prompts, size, REPLICATES, pairs // REPLICATES)
    u = xp.concat([by_run, -by_run], axis=3).reshape(prompts, size, draws)
    corrections = correction(u)[0].reshape(prompts, REPLICATES, 2, -1)
    log_weights = corrections + log_ratios.reshape(prompts, REPLICATES, 1, -1)
    return Particles(log_weights.reshape(prompts, REPLICATES, -1), {"u": u})
