"""Hyperpriors for any prior: quadrature over the answers of its own solver at fixed settings."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...errors import LimitError
from ..nodes import log_sums, pool_nodes
from ..smc import TINY
from ..solver import REPLICATES, Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from .evaluations import Answers, Evaluations, Latents, reordered
from .lattice import ACCURACY, MAX_AXES, Lattice, integrate, smooth_draws

_SAMPLED_ACCURACY = 0.2  # of quadrature, times the tolerance, where each evidence has an error of its own
_KEPT_SOLVERS = 1024
_HELD_ANSWERS = 8  # how many nodes' worth of memory a prompt is allowed
_NODES_PER_AXIS = 16


class SettingsSolver(Solver):
    """Weighs the posteriors of `prior.given(z)` by their evidence, for up to three random settings."""

    def __init__(self, prior: Any, tolerance: float) -> None:
        super().__init__(prior, tolerance)
        self.axes = len(prior.hyperpriors)
        if self.axes > MAX_AXES:
            raise LimitError(
                f"with this likelihood, at most {MAX_AXES} settings may be random, and not {self.axes}"
            )
        self.at: Callable[[Latents], Solver] = lru_cache(_KEPT_SOLVERS)(
            lambda z: prior.given(np.array(z)).solver(tolerance)
        )
        self._typical = self.at((0.0,) * self.axes)
        for name in ("is_exact", "evidence_slack", "prompts_per_thread"):
            setattr(self, name, getattr(self._typical, name))

    def check(self, n: int) -> None:
        self._typical.check(n)

    def draws(self, refinement: int) -> int:
        return self._typical.draws(refinement)

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> Sequence[Hashable]:
        return list(zip(self._typical.plans(x, lack_of_fit), lack_of_fit.tolist(), strict=True))

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        answers = _NODES_PER_AXIS**self.axes * (1 if self.is_exact else REPLICATES) * (4 * points + 1)
        return answers + _HELD_ANSWERS * self._typical.values_per_prompt(plan[0], n, points, refinement)

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        return self._typical.can_afford(plan[0], n, refinement)

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        lattice, answers = self._integrate(batch, refinement)
        prompts = len(batch.y)
        rows = lattice.rows
        log_evidence = log_sums(rows, lattice.log_weights, prompts)
        shares = np.exp(lattice.log_weights - np.nan_to_num(log_evidence)[rows])

        # Each replicate weighs the nodes by its own evidences, which keeps the replicates independent.
        runs = answers.log_evidence.shape[1]
        log_masses = lattice.log_weights - np.nan_to_num(answers.pooled_log_evidence)
        groups = (rows[:, None] * runs + np.arange(runs)).ravel()
        order = groups.argsort(kind="stable")
        log_weights = (log_masses[:, None] + answers.log_evidence).ravel()[order]
        means = answers.mean.reshape(len(order), -1)[order]
        pooled = pool_nodes(groups[order], log_weights, means, answers.variance[order // runs], runs, prompts)

        heaviest = np.lexsort((-shares, rows))[rows.searchsorted(np.arange(prompts)), None]
        inverse_ess = np.bincount(rows, shares**2 / np.maximum(answers.ess, 1))[:, None]
        diagnostics = Diagnostics(
            ess=math.inf if self.is_exact else 1 / (inverse_ess + TINY),
            missed_mode=np.bincount(rows, shares * answers.missed_mode)[:, None],
            lack_of_fit=answers.lack_of_fit[heaviest],
            surplus=answers.surplus[heaviest],
        )

        def distribution(row: int) -> list[GaussianMixture]:
            settings = self._draw_settings(batch[np.array([row])], refinement)
            mixtures = []
            for node in np.flatnonzero((rows == row) & lattice.is_relevant):
                noise = self.prior.hyperpriors.values("noise", lattice.z[node, None]).item()
                for it in answers.distribution[node](answers.place[node]):
                    log_weights = it.log_weights + log_masses[node]
                    mixtures.append(replace(it, log_weights=log_weights, noise=noise, settings=settings))
            return mixtures

        by_run, mean, variance = (values[:, None] for values in pooled)
        return Conditioned(
            by_run, mean, variance, diagnostics, distribution if answers.distribution.all() else None
        )

    def _integrate(self, batch: Batch, refinement: int, extra_halvings: int = 0) -> tuple[Lattice, Answers]:
        accuracy = ACCURACY * self.tolerance**2 if self.is_exact else _SAMPLED_ACCURACY * self.tolerance
        evaluations = Evaluations(self, batch, refinement)
        lattice = integrate(
            evaluations, self.prior.hyperpriors, len(batch.y), accuracy, extra_halvings, not self.is_exact
        )
        return lattice, reordered(evaluations.rounds, lattice.serials)

    def _draw_settings(self, prompt: Batch, refinement: int) -> Any:
        """Return the function that draws one prompt's settings, from a finer lattice than a mean needs."""
        fine_lattice = cache(lambda: self._integrate(prompt, refinement, extra_halvings=1)[0])
        return lambda count, rng: self.prior.hyperpriors.drawn(smooth_draws(fine_lattice(), count, rng))
