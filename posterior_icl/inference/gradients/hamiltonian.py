"""Hamiltonian Monte Carlo for latents z ~ N(0, I) under a tempered likelihood.

Under the prior alone, leapfrog steps of length h go round an ellipse. Velocities that are 1 / √(1 - h²/4)
times the usual ones make that ellipse a level set of the energy. So the prior adds no error, and the steps
need not shrink as latents are added. The same holds for any Gaussian target that the mass matches.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...streams import keys
from .fits import DeviceLikelihood
from .mass import Mass, fitted_mass

_ACCEPTANCE = 0.75
_GAIN = 0.6  # the change in the log of the step, for each unit by which the acceptance is off
_FIRST_STEP = 0.5
_STEP_RANGE = 1e-6, 1.4  # at √2, one step draws afresh whatever the likelihood ignores
_JITTER = 0.2  # a particle's step is scaled by a uniform number to this power, which breaks resonances
_CROSSINGS = 1.7  # of a round target, in one trajectory
_STEPS_PER_ROOT = 4.0  # of the steps that would cross a long and thin one
_MOST_STEPS = 64


class Target(NamedTuple):
    """The prior, times the likelihood of the examples before a `block`, times the block's to a `power`."""

    block: slice
    power: float

    @property
    def examples(self) -> float:
        """How many examples the target is worth."""
        return self.block.start + self.power * (self.block.stop - self.block.start)


class Moved(NamedTuple):
    """The particles after one trajectory."""

    z: Tensor  # [M, latents]
    terms: np.ndarray  # the log-likelihoods before the target's block and on it, [2, M]
    chances: np.ndarray  # that each had of moving, [M]
    gradients: Tensor  # of the tempered log-likelihood, near where some of them started


class Hamiltonian:
    """A reversible Markov kernel. It changes only in `retune` and `adapt`, which see held-out particles."""

    def __init__(self, fit: DeviceLikelihood, patience: float, rng: np.random.Generator) -> None:
        """`patience` multiplies the length of the trajectories, and their number in `Annealing`."""
        self.fit = fit
        self.patience = patience
        self._rng = rng
        self._mass = Mass(fit.put(np.zeros((fit.latents, 0))), fit.put(np.zeros(1)))
        self._step = _FIRST_STEP
        self._width = 1.0  # of the target, in the units that the mass sets

    def normals(self, count: int) -> Tensor:
        """Return draws [count, latents] from the prior."""
        backend = self.fit.backend
        return self.fit.put(backend.normals(backend.put(keys(self._rng, count)), self.fit.latents))

    def terms(self, z: Tensor, target: Target) -> np.ndarray:
        """Return the log-likelihoods [2, M] before the target's block and on it."""
        return np.stack([self.fit(z, it) for it in (slice(0, target.block.start), target.block)])

    def retune(self, z: Tensor, gradients: list[Tensor], target: Target) -> None:
        """Fit the slopes and the mass to particles, and to their latest `gradients` if there are any."""
        self.fit.tabulate(z, slice(0, target.block.stop))
        if not gradients:
            gradients = [_per_example(self.fit.gradient(z, self._powers(target)), target)]
        self._mass = fitted_mass(torch.stack(gradients), target.examples)
        squares = self._mass.squares(z - z.mean(0)).mean(0)
        variance = float(squares @ self._mass.values(target.examples)) / self.fit.latents
        self._width = math.sqrt(max(variance, 1))

    def adapt(self, acceptance: float) -> None:
        """Lengthen the step if trajectories were accepted often, and shorten it if not."""
        shortest, longest = _STEP_RANGE
        self._step = min(max(self._step * math.exp(_GAIN * (acceptance - _ACCEPTANCE)), shortest), longest)

    @property
    def steps(self) -> int:
        """The number of leapfrog steps in a trajectory."""
        crossing = self._width / self._step
        # Crossing a thin target would take so long that the energy, which sets the weights, seldom changed.
        thin = self.patience * min(_STEPS_PER_ROOT * math.sqrt(crossing), _MOST_STEPS)
        return math.ceil(min(_CROSSINGS * crossing, thin))

    def move(self, z: Tensor, terms: np.ndarray, target: Target, watched: int = 0) -> Moved:
        """Move z [M, latents], whose `terms` are [2, M], and report the first `watched` gradients."""
        longest = min(self._step, _CROSSINGS * self._width / self.steps)
        lengths = self.fit.put(longest * self._rng.random((len(z), 1)) ** _JITTER)
        proposed = torch.empty_like(z)
        gains = z.new_empty(len(z))
        gradients = []
        for rows in self.fit.blocks(len(z)):
            proposed[rows], gains[rows], first = self._trajectory(z[rows], lengths[rows], target)
            gradients.append(_per_example(first[: max(watched - rows.start, 0)], target))
        proposed_terms = self.terms(proposed, target)
        log_ratios = gains.cpu().numpy() + np.array([1, target.power]) @ (proposed_terms - terms)
        log_chances = np.where(np.isfinite(log_ratios), np.minimum(log_ratios, 0), -np.inf)
        is_accepted = log_chances > -self._rng.standard_exponential(len(z))
        z = torch.where(self.fit.put(is_accepted[:, None]), proposed, z, out=proposed)
        terms = np.where(is_accepted, proposed_terms, terms)
        return Moved(z, terms, np.exp(log_chances), torch.cat(gradients))

    def _powers(self, target: Target) -> Tensor:
        return self.fit.put(np.where(np.arange(target.block.stop) < target.block.start, 1.0, target.power))

    def _trajectory(self, start: Tensor, lengths: Tensor, target: Target) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ends, the energy that they lost but for the likelihood's, and the first gradients."""
        mass = self._mass
        powers = self._powers(target)
        kicks = lengths.square() / mass.values(target.examples)
        # These are h², which scales with the curvature over the mass. Along an axis the two are alike.
        # Elsewhere the curvature is the prior's, unless the examples are enough to inform every direction.
        turns = lengths.square().repeat(1, kicks.shape[1])
        if target.block.stop < self.fit.latents:
            turns[:, -1] = kicks[:, -1]
        variances = kicks / (1 - turns / 4)
        momenta = self.normals(len(start))
        velocities = mass.scaled(momenta, variances.sqrt())
        z = torch.add(start, velocities, alpha=0.5)
        for step in range(steps := self.steps):
            gradients = self.fit.gradient(z, powers)
            if not step:
                first = gradients
            velocities += mass.scaled(gradients - z, kicks)
            z.add_(velocities, alpha=1 if step < steps - 1 else 0.5)
        before = _squares(start) + _squares(momenta)
        after = _squares(z) + (mass.squares(velocities) / variances).sum(1)
        # A trajectory that blew up is refused, and the function need not see where it went.
        gains = (before - after) / 2
        return torch.where(gains.isfinite()[:, None], z, start), gains, first


def _per_example(gradients: Tensor, target: Target) -> Tensor:
    """Scale gradients so that those from different targets can be pooled."""
    return gradients / math.sqrt(target.examples or 1)


def _squares(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=1).square_()
