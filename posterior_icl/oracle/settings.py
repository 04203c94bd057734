"""Draws from the posterior of a prior's random settings."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..inference import Particles
from ..inference.smc import log_sum_exp
from ..priors import Prior
from .distribution import Part


class SettingDraws:
    """Collects `count` joint draws for each of B prompts: [B, count], or [B, count, dim] for a list."""

    def __init__(self, prior: Prior, prompts: int, count: int) -> None:
        shapes = defaultdict(list)
        for hyperpriors in (each.hyperpriors for each in prior.components):
            for name, values in hyperpriors.drawn(np.zeros((1, len(hyperpriors)))).items():
                shapes[name].append(values.shape[1:])
        if not shapes:
            raise ValueError(
                "the prior has no random setting; give it a SciPy distribution, as for its noise"
            )
        self._count = count
        self.values = {name: np.full((prompts, count, *max(it)), np.nan) for name, it in shapes.items()}

    def fill(self, row: int, parts: list[Part], rng: np.random.Generator) -> None:
        """Draw a component for each draw of one prompt, and then its settings."""
        log_weights: dict[Any, list[float]] = defaultdict(list)  # by the function that draws the settings
        for part in parts:
            if len(part.mixture.log_weights):
                log_weights[part.mixture.settings].append(
                    part.log_weight + log_sum_exp(part.mixture.log_weights)
                )
        shares = Particles(np.array([log_sum_exp(np.array(it)) for it in log_weights.values()])).weights
        picked = rng.choice(len(shares), self._count, p=shares)
        for position, draw in enumerate(log_weights):
            (own,) = np.nonzero(picked == position)
            for name, values in draw(len(own), rng).items() if draw and len(own) else ():
                self.values[name][row].T[..., own] = values.T  # a shared lengthscale goes to every coordinate
