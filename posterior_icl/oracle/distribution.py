"""Quantiles, draws and the predictive density of one prompt, from the atoms of its components."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..batching import slices
from ..kernels.numba_backend import mixture_quantiles
from ..priors.noise import Noise
from .atoms import Atoms
from .weights import Weights

_NEGLIGIBLE = 1e-13  # the weight of an atom that is left out
_VALUES = 2**21


@dataclass(frozen=True)
class Part:
    atoms: Atoms
    log_share: float  # the prior weight of their component
    noise: Noise
    is_exact: bool


class Distribution:
    def __init__(self, parts: list[Part], x: np.ndarray, rng: np.random.Generator) -> None:
        """At the queries x [q, d]."""
        self.parts, self.x, self.rng = parts, x, rng
        log_weights = [part.atoms.log_weights + part.log_share for part in parts]
        weights = Weights.from_log(np.concatenate(log_weights)).normalised
        by_part = np.split(weights, np.cumsum([len(each) for each in log_weights[:-1]]))
        self.kept = [np.flatnonzero(each > _NEGLIGIBLE) for each in by_part]
        self.weights = weights[weights > _NEGLIGIBLE]
        self.left_out = weights[weights <= _NEGLIGIBLE].sum() + _NEGLIGIBLE
        self.edges = np.cumsum([0, *map(len, self.kept)])

    def _spans(self) -> Iterator[tuple[Part, np.ndarray, slice]]:
        """Each part that has weight, with its kept atoms and their place among all."""
        for index, (part, kept) in enumerate(zip(self.parts, self.kept, strict=True)):
            if len(kept):
                yield part, kept, slice(*self.edges[index : index + 2])

    def _marginals(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some queries at a time, with each atom's mean and variance there: [P, S]."""
        for some in slices(len(self.x), _VALUES // len(self.weights)):
            means, variances = np.empty((2, some.stop - some.start, len(self.weights)))
            for part, kept, span in self._spans():
                means.T[span], variances.T[span] = part.atoms.moments(kept, self.x[some])
            yield some, means, np.maximum(variances, 0, out=variances)

    def quantiles(self, levels: np.ndarray, noise: bool) -> np.ndarray:
        """[q, levels], of g or, with `noise`, of a new response."""
        result, added = np.empty((len(self.x), len(levels))), np.zeros(len(self.weights))
        for part, kept, span in self._spans() if noise else ():
            added[span] = part.noise.mixing_variances(self.rng, len(kept))
        for some, means, variances in self._marginals():
            result[some] = mixture_quantiles(self.weights, means, np.sqrt(variances + added), levels)
        return result

    def log_density(self, y: np.ndarray, tolerance: float) -> np.ndarray:
        """Of the responses y [q]; NaN where too few atoms come near y to give it within `tolerance`."""
        result, sampled = np.empty(len(y)), np.zeros(len(self.weights), dtype=bool)
        for part, _, span in self._spans():
            sampled[span] = not part.is_exact
        log_peak = max(part.noise.log_peak for part in self.parts)
        for some, means, variances in self._marginals():
            terms = y[some, None] - means
            for part, _, span in self._spans():
                terms[:, span] = part.noise.log_density(terms[:, span], variances[:, span])
            terms += np.log(self.weights)
            estimate = Weights.from_log(terms).log_total
            # What the atoms cannot vouch for is at most its weight times the density's peak.
            doubtful = np.full(len(terms), self.left_out)
            if sampled.any():
                thin = Weights.from_log(terms[:, sampled]).ess < tolerance**-2
                doubtful += thin * self.weights[sampled].sum()
            result[some] = np.where(np.log(doubtful) + log_peak - estimate < math.log(1e-4), estimate, np.nan)
        return result

    def draws(self, count: int) -> np.ndarray:
        """[count, q], each a joint draw at the queries."""
        picked = self.rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        result = np.empty((count, len(self.x)))
        for part, kept, span in self._spans():
            rows = np.flatnonzero((span.start <= picked) & (picked < span.stop))
            if not len(rows):
                continue
            atoms, chosen = part.atoms, kept[picked[rows] - span.start]
            for some in slices(len(self.x), _VALUES // max(len(rows), min(len(atoms.log_weights), 2**13))):
                result[rows, some] = atoms.moments(chosen, self.x[some])[0]
            for run in np.unique(chosen // atoms.sharing) if atoms.root and len(self.x) else ():
                own, root = rows[chosen // atoms.sharing == run], atoms.root(run, self.x)  # type: ignore[misc]
                result[own] += self.rng.standard_normal((len(own), root.shape[1])) @ root.T
        return result
