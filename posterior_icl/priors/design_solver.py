"""Priors that become plain linear regression once x is mapped to features and an offset is taken from y."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.linalg import norm

from ..inference import Batch, Conditioned, GaussianMixture, Solver
from ..inference.smc import TINY


class DesignSolver(Solver):
    """Hands each prompt, as `prior.design(x)` gives its features and offsets, to the exact solver `plain`."""

    def __init__(self, prior: Any, tolerance: float, plain: Solver) -> None:
        super().__init__(prior, tolerance)
        self._plain = plain

    def check(self, n: int) -> None:
        self._plain.check(n)

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> Sequence[Hashable]:
        return self._plain.plans(x, lack_of_fit)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        return (n + points) * self._plain.prior.dim + self._plain.values_per_prompt(
            plan, n, points, refinement
        )

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        x, offsets = self.prior.design(batch.x)
        x_query, query_offsets = self.prior.design(batch.x_query)
        y = batch.y - offsets
        rounding = batch.rounding if self.prior.noise else self._rounding(batch, x, offsets)
        plain = self._plain.condition(
            replace(batch, x=x, y=y, x_query=x_query, rounding=rounding), refinement
        )
        mean = batch.backend.get(plain.mean) + query_offsets[:, None, None]
        return replace(
            plain,
            mean=mean,
            distribution=lambda row: list(map(self._on_inputs, plain.distribution(row))),  # type: ignore[misc]
        )

    def _rounding(self, batch: Batch, features: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the relative error [B] that each prompt's rounding leaves in its features and residuals."""
        rounding = np.broadcast_to(batch.rounding, len(batch.y))
        signs = (-1) ** np.arange(self.prior.dim)
        nudged, nudged_offsets = self.prior.design(batch.x * (1 + rounding[:, None, None] * signs))
        in_features = norm(nudged - features, axis=(1, 2)) / (norm(features, axis=(1, 2)) + TINY)
        in_responses = norm(nudged_offsets - offsets, axis=1) + rounding * norm(batch.y, axis=1)
        return np.clip(in_features + in_responses / (norm(batch.y - offsets, axis=1) + TINY), rounding, 1)

    def _on_inputs(self, mixture: GaussianMixture) -> GaussianMixture:
        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, Any]:
            features, offsets = self.prior.design(x)
            means, variances = mixture.moments(chosen, features)
            return means + offsets, variances

        def root(group: int, x: np.ndarray) -> np.ndarray:
            return mixture.root(group, self.prior.design(x)[0])  # type: ignore[misc]

        return replace(mixture, moments=moments, root=mixture.root and root)
