"""The evidence of a `GaussianModel`, in the place of a likelihood."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..failures import Failure
from ..fits import UsualFit
from ..sample import IMPOSSIBLE, Sample
from ..solver import Batch
from .model import GaussianModel


class CollapsedFit:
    """The evidence of one prompt as a function of the latents, in the form that `search` takes."""

    def __init__(self, model: type[GaussianModel], prior: Any, batch: Batch) -> None:
        self.latents = model.latents(prior)
        self.n = batch.y.shape[1]
        self._on_silence = model(prior, replace(batch, y=0 * batch.y))
        self._on_first = cache(lambda n: model(prior, replace(batch, x=batch.x[:, :n], y=batch.y[:, :n])))

    def __call__(self, z: np.ndarray, examples: slice = slice(None)) -> np.ndarray:
        """Return the log density [M] of some of the responses, given those before them."""
        start, stop, _ = examples.indices(self.n)
        total = self._log_evidence(z, stop) - self._log_evidence(z, start)
        if not total.max(initial=0) < math.inf:
            raise Failure.NOT_FINITE.error()
        return np.maximum(total, IMPOSSIBLE)

    def extended(self, z: np.ndarray, fits: np.ndarray, examples: slice) -> np.ndarray:
        """Return the log density up to the end of some examples, which has no use for the earlier `fits`."""
        return self(z, slice(examples.stop))

    def _log_evidence(self, z: np.ndarray, n: int) -> np.ndarray:
        return self._on_first(n).log_evidences(np.zeros(len(z), int), z) if n else np.zeros(len(z))

    def usual(self, sample: Sample, rng: np.random.Generator) -> UsualFit:
        """Return how well the best draw would fit its own responses: their squared length is a χ²."""
        peak = self._on_silence.log_evidences(np.zeros(1, int), sample.best(1).z)[0]
        return UsualFit(peak - self.n / 2, math.sqrt(self.n / 2))
