"""Priors whose solvers go wrong in chosen ways."""

from dataclasses import dataclass, replace

import numpy as np
from user_priors import two_modes

from posterior_icl import Conditioned, ConvergenceError, LatentPrior, Linear, Solver
from posterior_icl.inference import Diagnostics


@dataclass(frozen=True)
class Misjudging(Linear):
    """Its solver assumes another noise, scales its variance, and ignores the first examples."""

    noise_factor: float = 1.0
    variance_factor: float = 1.0
    ignored: int = 0

    def solver(self, tolerance):
        return _MisjudgingSolver(self, tolerance)


class _MisjudgingSolver(Solver):
    def condition(self, batch, refinement):
        assumed = Linear(self.prior.dim, self.prior.noise * self.prior.noise_factor)
        batch = replace(batch, x=batch.x[:, self.prior.ignored :], y=batch.y[:, self.prior.ignored :])
        answer = assumed.solver(self.tolerance).condition(batch, refinement)
        if self.prior.variance_factor == 1:
            return answer
        return replace(answer, variance=answer.variance * self.prior.variance_factor, distribution=None)


@dataclass(frozen=True)
class Stalling(Linear):
    """Its solver is exact, except on the prompts that `stalls` picks. There its last try is off by 1."""

    threshold: float = 2.3
    has_last_try: bool = True

    def stalls(self, x):
        return x[:, 0, 0] > self.threshold

    def solver(self, tolerance):
        return _StallingSolver(self, tolerance)


class _StallingSolver(Solver):
    is_exact = False

    def condition(self, batch, refinement):
        stalls = self.prior.stalls(batch.x)
        if stalls.any() and not self.prior.has_last_try:
            raise ConvergenceError("stalled")
        exact = Linear(self.prior.dim, self.prior.noise).solver(self.tolerance).condition(batch, refinement)
        log_evidence = np.repeat(exact.log_evidence, 16, axis=2)
        mean = np.repeat(exact.mean + stalls[:, None, None, None], 16, axis=2)
        diagnostics = Diagnostics(missed_mode=stalls[:, None])
        return Conditioned(log_evidence, mean, exact.variance, diagnostics, exact.distribution)


@dataclass(frozen=True)
class OneSided(LatentPrior):
    """Its sampler never visits z₀ < 0."""

    def solver(self, tolerance):
        def folded(z, x):
            return self.function(np.column_stack([np.abs(z[:, 0]), z[:, 1:]]), x)

        return LatentPrior(folded, self.latents, self.dim, self.noise, inputs=self.inputs).solver(tolerance)


drops_a_mode = OneSided(two_modes, 2, noise=0.2)
overconfident = Misjudging(3, noise=0.5, noise_factor=0.2)
stalling = Stalling(3, noise=0.5)
giving_up = replace(stalling, threshold=-9)
