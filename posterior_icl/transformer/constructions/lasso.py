"""The algorithm that the transformer of Li et al. (arXiv:2506.05200) runs: a Lasso on ramp features."""

from __future__ import annotations

from typing import Any

import numpy as np

from posterior_icl.checks import positive, whole
from posterior_icl.priors import Barron
from posterior_icl.prompts import read_prompts
from posterior_icl.streams import generator
from posterior_icl.transformer.constructions.base import check_size

_STEEPNESS = 2.0


class RampLasso:
    """This predictor fits a Lasso on random ramp features, by a fixed number of proximal gradient steps.

    It is the algorithm that `LassoTransformer` runs. From ρ = 0 it descends mean((y - φᵀρ)²) + λ‖ρ‖₁,
    where φ holds a constant and the ramps, each within ±1/2. The ramps are drawn once for the prior, as in
    Barron's proof: across a frequency ω chosen in proportion to ‖ω‖, at a uniform place.

    Args:
        prior: The `Barron` prior whose frequencies give the directions of the ramps.
        features: The number of ramps.
        steps: The number of proximal gradient steps.
        penalty: The weight λ of the L1 penalty.
        seed: The seed of the ramps.

    Example:
        >>> from posterior_icl import Barron
        >>> from posterior_icl.transformer.constructions import RampLasso
        >>> tasks = Barron().sample(3, n=32, queries=5)
        >>> lasso = RampLasso(Barron(), features=16)
        >>> lasso.coefficients(tasks.x, tasks.y).shape, lasso(tasks.x, tasks.y, tasks.x_query).shape
        ((3, 17), (3, 5))
    """

    def __init__(
        self, prior: Barron, features: int = 32, steps: int = 200, penalty: float = 1e-3, seed: int = 0
    ) -> None:
        if not isinstance(prior, Barron):
            raise ValueError(f"the features are drawn for a Barron prior, not for {prior!r}")
        self.prior = prior
        self.steps = whole("steps", steps)
        self.penalty = positive("penalty", penalty)
        features = whole("features", features, 1)
        rng = generator((seed, 1), "class")
        check_size(features, features)
        norms = np.linalg.norm(prior.frequencies, axis=1)
        chosen = rng.choice(prior.waves, features, p=norms / norms.sum())
        self.slopes = _STEEPNESS * prior.frequencies[chosen] / norms[chosen, None]
        self.intercepts = _STEEPNESS * rng.uniform(-1, 1, features)
        # ‖φ‖² bounds the curvature on every prompt, so one step size serves them all.
        self.step_size = 1 / (2 * (1 + features / 4))

    def features(self, x: np.ndarray) -> np.ndarray:
        """Map `x` [..., d] to φ [..., features + 1], which is the constant and then the ramps."""
        ramps = np.clip(x @ self.slopes.T + self.intercepts, -0.5, 0.5)
        return np.concatenate([np.ones((*x.shape[:-1], 1)), ramps], axis=-1)

    def coefficients(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Fit ρ [B, features + 1] to the examples `x` [B, n, d] and `y` [B, n]."""
        features = self.features(x)
        rate = 2 * self.step_size / max(y.shape[1], 1)
        gram = rate * (features.mT @ features)
        moment = rate * (features.mT @ y[..., None])
        coefficients = np.zeros_like(moment)
        threshold = self.step_size * self.penalty
        for _ in range(self.steps):
            coefficients += moment - gram @ coefficients
            coefficients -= coefficients.clip(-threshold, threshold)
        return coefficients[..., 0]

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Map x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q]."""
        prompts = read_prompts(x, y, x_query, self.prior.dim)
        coefficients = self.coefficients(prompts.x, prompts.y)
        return prompts.restore((self.features(prompts.x_query) @ coefficients[..., None])[..., 0])
