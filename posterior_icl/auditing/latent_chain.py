"""Reversible Metropolis chains for priors that are functions of standard normal latents, and their mixtures.

The proposals are fitted to a population that sees only the prompt, and then never change. A poor population
makes the chains slow, but never biased.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..inference import Particles, smc
from ..inference.fits import PromptLikelihood
from ..inference.tempering import Tempering
from .latent_forms import LatentForm

CHAINS = 32

_FEWEST_PARTICLES = 256
_PARTICLES_PER_LATENT = 12  # with fewer, the population collapses and the chains hardly move
_FEWEST_MOVES = 12  # at one temperature; between these two, there is one for each latent
_MOST_MOVES = 48
_LEAST_VARIANCE = 1e-24  # of a fitted Gaussian along any axis
_SHORTEST_STEP = 0.03  # as a share of the longest
_LEAST_SHARE = 0.1  # of the jumps, that go to every component alike
_JUMPS = 0.2  # the share of the steps that try a fresh draw, from any component

Proposal = tuple[np.ndarray, Any]  # the latents, and the log of the backward over the forward density


class LatentChain:
    """These chains move within and between the `components`, which have these `weights` and `forms`."""

    def __init__(self, components: Sequence[Any], weights: np.ndarray, forms: Sequence[LatentForm]) -> None:
        self._members = list(zip(components, forms, strict=True))
        self._log_weights = np.log(weights)

    def run(
        self, prompt: Sequence[np.ndarray], member: int, key: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return g at the queries, [1 + chains, q], for the task of this `key` [1] and each chain's end."""
        x, y, x_query = prompt
        targets = [_Target(component, form, x, y, rng) for component, form in self._members]
        # Only now does the truth come in.
        start = targets[member].form.of_keys(key)
        state = _State(targets, self._log_weights, member, start)
        for _ in range(steps):
            if rng.random() < _JUMPS:
                state.jump(rng)
            else:
                state.move(rng)
        ends = np.empty((CHAINS, len(x_query)))
        for target, rows, z in state.by_member(state.members, state.z):
            ends[rows] = target.regression(z, x_query)
        return np.concatenate([targets[member].regression(start, x_query), ends])


class _Target:
    """A target is one component's posterior, with proposals that are fitted to the prompt."""

    def __init__(
        self, prior: Any, form: LatentForm, x: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.form = form
        self._likelihood = prior.likelihood
        in_latents = SimpleNamespace(evaluate=form.evaluate, likelihood=prior.likelihood)
        self._log_likelihood = PromptLikelihood(in_latents, x, y)
        self._rng = rng
        size = max(_FEWEST_PARTICLES, _PARTICLES_PER_LATENT * form.latents)
        moves = min(max(form.latents, _FEWEST_MOVES), _MOST_MOVES)
        tempering = Tempering(self._log_likelihood, len(y), form.latents, moves, rng)
        particles = tempering.start(1, size)
        with suppress(ConvergenceError):  # the prior's own draws then tune the chains
            particles = smc(particles, tempering)
        self.log_evidence = float(particles.log_mean[0, 0])
        self._population = particles.state["z"][0].T
        self._mean = self._population.mean(axis=0)
        variances, self._axes = np.linalg.eigh(np.atleast_2d(np.cov(self._population.T)))
        self._deviations = np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
        self._kinds = self._around_fit, self._along_gap, self._in_one_latent, self._swapped

    def regression(self, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._likelihood.mean(self.form.evaluate(z, points))

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """Return the log of the prior times the likelihood."""
        return _log_normal(z) + self._log_likelihood(z)

    def draw_fit(self, count: int) -> np.ndarray:
        return self._mean + self._fit_noise(count)

    def log_fit(self, z: np.ndarray) -> np.ndarray:
        """Return the log density of the Gaussian that `draw_fit` draws from."""
        return _log_normal((z - self._mean) @ self._axes / self._deviations) - np.log(self._deviations).sum()

    def propose(self, z: np.ndarray) -> Proposal:
        return self._kinds[self._rng.integers(len(self._kinds))](z)

    def _fit_noise(self, count: int) -> np.ndarray:
        return (self._rng.standard_normal((count, self.form.latents)) * self._deviations) @ self._axes.T

    def _steps(self, count: int) -> np.ndarray:
        return _SHORTEST_STEP ** self._rng.random((count, 1))

    def _around_fit(self, z: np.ndarray) -> Proposal:
        step = self._steps(len(z))
        proposed = self._mean + np.sqrt(1 - step**2) * (z - self._mean) + step * self._fit_noise(len(z))
        return proposed, self.log_fit(z) - self.log_fit(proposed)

    def _along_gap(self, z: np.ndarray) -> Proposal:
        """Add part of the gap between two of the population or, to go from mode to mode, all of it."""
        first, second = self._population[self._rng.integers(len(self._population), size=(2, len(z)))]
        return z + np.minimum(2 * self._steps(len(z)), 1) * (first - second), 0.0

    def _in_one_latent(self, z: np.ndarray) -> Proposal:
        """Move one latent around the prior, which can reach a mode that the population lacks."""
        chosen = np.arange(len(z)), self._rng.integers(z.shape[1], size=len(z))
        step = np.minimum(2 * self._steps(len(z))[:, 0], 1)
        proposed = z.copy()
        proposed[chosen] = np.sqrt(1 - step**2) * z[chosen] + step * self._rng.standard_normal(len(z))
        return proposed, _log_normal(z) - _log_normal(proposed)

    def _swapped(self, z: np.ndarray) -> Proposal:
        """Exchange two latents or, if they are the same one, negate it."""
        rows = np.arange(len(z))
        first, second = self._rng.integers(z.shape[1], size=(2, len(z)))
        proposed = z.copy()
        proposed[rows, second] = z[rows, first]
        proposed[rows, first] = np.where(first == second, -1, 1) * z[rows, second]
        return proposed, 0.0


class _State:
    """The state of every chain is a member, and latents that are padded to those of the largest."""

    def __init__(self, targets: list[_Target], log_weights: np.ndarray, member: int, z: np.ndarray) -> None:
        self._targets = targets
        self._log_weights = log_weights
        posterior = Particles(log_weights + [target.log_evidence for target in targets]).weights
        self._shares = (1 - _LEAST_SHARE) * posterior + _LEAST_SHARE / len(targets)
        self.members = np.full(CHAINS, member)
        self.z = np.zeros((CHAINS, max(target.form.latents for target in targets)))
        self.z[:, : z.shape[1]] = z
        self._log_density = self._log_densities(self.members, self.z)

    def by_member(self, members: np.ndarray, z: np.ndarray) -> list[tuple[_Target, np.ndarray, np.ndarray]]:
        """Return each target that has chains, with their rows and their latents."""
        groups = [(target, np.flatnonzero(members == index)) for index, target in enumerate(self._targets)]
        return [(target, rows, z[rows, : target.form.latents]) for target, rows in groups if len(rows)]

    def move(self, rng: np.random.Generator) -> None:
        proposed = np.zeros_like(self.z)
        log_ratio = np.zeros(CHAINS)
        for target, rows, z in self.by_member(self.members, self.z):
            proposed[rows, : z.shape[1]], log_ratio[rows] = target.propose(z)
        self._decide(self.members, proposed, log_ratio, rng)

    def jump(self, rng: np.random.Generator) -> None:
        members = rng.choice(len(self._targets), CHAINS, p=self._shares)
        proposed = np.zeros_like(self.z)
        for target, rows, z in self.by_member(members, proposed):
            proposed[rows, : z.shape[1]] = target.draw_fit(len(rows))
        backward = self._log_jump_densities(self.members, self.z)
        forward = self._log_jump_densities(members, proposed)
        self._decide(members, proposed, backward - forward, rng)

    def _log_jump_densities(self, members: np.ndarray, z: np.ndarray) -> np.ndarray:
        total = np.log(self._shares[members])
        for target, rows, own in self.by_member(members, z):
            total[rows] += target.log_fit(own)
        return total

    def _log_densities(self, members: np.ndarray, z: np.ndarray) -> np.ndarray:
        total = self._log_weights[members]
        for target, rows, own in self.by_member(members, z):
            total[rows] += target.log_density(own)
        return total

    def _decide(
        self, members: np.ndarray, z: np.ndarray, log_ratio: np.ndarray, rng: np.random.Generator
    ) -> None:
        log_density = self._log_densities(members, z)
        accepted = log_density - self._log_density + log_ratio > -rng.standard_exponential(CHAINS)
        self.members[accepted] = members[accepted]
        self.z[accepted] = z[accepted]
        self._log_density[accepted] = log_density[accepted]


def _log_normal(z: np.ndarray) -> np.ndarray:
    return -0.5 * (np.vecdot(z, z) + z.shape[1] * math.log(math.tau))
