"""How well latents fit a prompt, and how well the true ones would."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..batching import sum_blocks
from .failures import Failure
from .sample import IMPOSSIBLE, Sample

_SIMULATED_RESPONSES = 4096  # enough to give the mean and spread of a log-likelihood


class UsualFit(NamedTuple):
    """The distribution of a function's log-likelihood on responses that it made itself."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class PromptLikelihood:
    """The log-likelihood of one prompt, under a prior that has `evaluate` and a `likelihood`."""

    prior: Any
    x: np.ndarray  # [n, d]
    y: np.ndarray  # [n]

    @property
    def n(self) -> int:
        """The number of examples."""
        return len(self.y)

    @property
    def latents(self) -> int:
        return self.prior.latents

    def __call__(self, z: np.ndarray, examples: slice = slice(None)) -> np.ndarray:
        """Return the log-likelihoods [M] of z [M, latents], on some of the examples or on all."""
        x = self.x[examples]
        y = self.y[examples]

        def of_block(draws: slice, part: slice) -> np.ndarray:
            return self.prior.likelihood.log_likelihood(y[part], self.prior.evaluate(z[draws], x[part]))

        total = sum_blocks(of_block, len(z), len(y))
        if not total.max(initial=0) < math.inf:
            raise Failure.NOT_FINITE.error()
        return np.maximum(total, IMPOSSIBLE, out=total)

    def extended(self, z: np.ndarray, fits: np.ndarray, examples: slice) -> np.ndarray:
        """Return the log-likelihoods up to the end of some examples, from the `fits` of those before them."""
        return fits + self(z, examples)

    def usual(self, sample: Sample, rng: np.random.Generator) -> UsualFit:
        """Return how well the best of some draws would fit if it were the truth."""
        if not self.n or not len(sample):
            return UsualFit(0.0, 0.0)
        f = self.prior.evaluate(sample.best(1).z, self.x)
        f = np.repeat(f, max(2, _SIMULATED_RESPONSES // self.n), axis=0)
        terms = self.prior.likelihood.log_prob(self.prior.likelihood.sample(rng, f), f)
        return UsualFit(terms.mean(axis=0).sum(), math.sqrt(terms.var(axis=0, ddof=1).sum()))
