"""Annealed importance sampling (Neal, 2001) from the Gaussian fit to the posterior, for a poor fit.

The stages raise the `Correction` to a power from 0 to 1. Where f is far less certain than the likelihood is
wide, as for separable labels, the likelihood is a wall that would stop every move. So it starts soft, and
sharpens along the way. No particle is resampled, which keeps the effective sample size honest.
"""

import numpy as np

from ...kernels import Array
from ..smc import Particles, Targets, smc
from ..solver import REPLICATES
from .importance import Correction, Draws, squared_norms

_FIRST_WIDTH = 4.0  # the largest standard deviation of the softened f, at a power of 0
_ACCEPTANCE = 0.8  # that the step is tuned to
_TRAJECTORY = 1.3  # radians; a quarter turn would give an independent draw from the fit
_FIRST_STEP = _TRAJECTORY / 2
_JITTER = 0.3  # of a step, so that no trajectory resonates


def annealed_sample(correction: Correction, keys: Array, draws: int, stages: int, leaps: int) -> Draws:
    """Return weighted draws, after so many `stages` of at most so many `leaps` each."""
    backend = correction.backend
    targets = _Annealing(correction, keys, stages, leaps)
    u = targets.normals(draws)
    log_weights = backend.full((len(keys), REPLICATES, draws // REPLICATES), 0.0)
    start = Particles(log_weights, {"u": u, "tempered": backend.full((len(keys), draws), 0.0)})
    # A move may leap to where a count is all but impossible, and is then rejected.
    with np.errstate(over="ignore", invalid="ignore"):
        end = smc(start, targets, backend)
    return Draws(end.state["u"], Particles(end.log_weights), sides=1)


class _Annealing(Targets):
    """The particles hold u, and the "tempered" correction at the present stage."""

    resample_below = 0.0

    def __init__(self, correction: Correction, keys: Array, stages: int, leaps: int) -> None:
        self._correction = correction
        self._backend = backend = correction.backend
        self._keys = keys
        self._stages = stages
        self._most_leaps = leaps
        self._stage = self._streams = 0
        self._steps = np.full(len(keys), _FIRST_STEP)
        loadings = correction.fit.loadings
        self._squared_widths = backend.xp.vecdot(loadings, loadings) / _FIRST_WIDTH**2
        self._sharpness: Array = None
        self._gradients: Array = None  # of the correction, at the particles
        self.is_finished = False

    def _fresh_keys(self) -> Array:
        self._streams += 1
        return self._backend.derive(self._keys, self._streams)

    def normals(self, draws: int) -> Array:
        prompts, size = self._correction.fit.mean.shape
        return self._backend.normals(self._fresh_keys(), size * draws).reshape(prompts, size, draws)

    def uniforms(self, runs: int) -> Array:
        return self._backend.uniforms(self._fresh_keys(), runs)

    @property
    def _power(self) -> float:
        return self._stage / self._stages

    def reweight(self, particles: Particles) -> Particles:
        self._stage += 1
        self.is_finished = self._stage == self._stages
        softness = (self._squared_widths * (1 - self._power) ** 2).clip(min=1.0)
        self._sharpness = softness**-0.5
        values, self._gradients = self._correction.softened(particles.state["u"], self._sharpness)
        tempered = self._power * values
        return particles.updated(tempered - particles.state["tempered"], tempered=tempered)

    def move(self, particles: Particles) -> Particles:
        """Take a Hamiltonian step, in which the fit's own Gaussian is an exact rotation."""
        if self.is_finished:
            return particles
        backend = self._backend
        xp = backend.xp
        start = particles.state["u"]
        draws = start.shape[2]
        u = xp.asarray(start, copy=True)
        momenta = self.normals(draws)
        log_acceptance = self._energy(u, momenta) - particles.state["tempered"]

        # A prompt whose trajectory has ended takes steps of length 0, while the rest of the batch goes on.
        leaps = np.ceil(_TRAJECTORY / self._steps).clip(max=self._most_leaps)
        angles = backend.put(self._steps[:, None]) * (1 + _JITTER * (2 * self.uniforms(draws) - 1))
        gradients = self._gradients
        last_angles = 0 * angles
        for leap in range(int(leaps.max())):
            own_angles = angles * backend.put((leap < leaps)[:, None])
            kicks = self._power / 2 * (last_angles + own_angles)
            steps = xp.stack([kicks, xp.cos(own_angles), xp.sin(own_angles)], axis=1)
            backend.labels.turn(u, momenta, gradients, steps)
            values, gradients = self._correction.softened(u, self._sharpness)
            last_angles = own_angles
        rest = xp.stack([self._power / 2 * last_angles, 1 + 0 * angles, 0 * angles], axis=1)
        backend.labels.turn(u, momenta, gradients, rest)

        tempered = self._power * values
        log_acceptance += tempered - self._energy(u, momenta)
        is_accepted = xp.log(self.uniforms(draws)) < log_acceptance
        acceptance = backend.get(is_accepted.sum(1)) / draws
        self._steps = np.minimum(self._steps * np.exp(acceptance - _ACCEPTANCE), _TRAJECTORY)
        return particles.updated(
            u=xp.where(is_accepted[:, None], u, start),
            tempered=xp.where(is_accepted, tempered, particles.state["tempered"]),
        )

    def _energy(self, u: Array, momenta: Array) -> Array:
        return (squared_norms(self._backend, u) + squared_norms(self._backend, momenta)) / 2
