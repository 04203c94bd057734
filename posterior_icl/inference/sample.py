"""Weighted draws of standard normal latents, and how to keep fewer of them without bias."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from .smc import log_sum_exp
from .solver import REPLICATES

IMPOSSIBLE = -1e100  # stands for a log-likelihood of -inf, since its square has to stay finite
RIVAL_MARGIN = 35.0  # a log-likelihood that trails by more than this changes a mean only in its rounding

LogLikelihood = Callable[[np.ndarray, slice], np.ndarray]  # from z [M, latents] and some examples to [M]


@dataclass(frozen=True)
class Sample:
    """Draws whose weights, summed over all the replicates, estimate the evidence or a part of it."""

    z: np.ndarray  # [S, latents]
    fits: np.ndarray  # the log-likelihoods, [S]
    log_masses: np.ndarray  # the prior mass that each draw stands for, [S]
    runs: np.ndarray  # the replicate that each belongs to, [S]

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Sample":
        return Sample(*(values[chosen] for values in vars(self).values()))

    @property
    def log_weights(self) -> np.ndarray:
        """The log of each draw's part of the evidence, [S]."""
        return self.log_masses + self.fits

    @property
    def log_total(self) -> float:
        """The log of the evidence that the draws hold."""
        return log_total(self.log_weights)

    @property
    def best_fit(self) -> float:
        """The highest log-likelihood of any draw."""
        return self.fits.max(initial=-np.inf)

    def by_replicate(self) -> list["Sample"]:
        """Return the draws of each replicate."""
        return [self[self.runs == run] for run in range(REPLICATES)]

    def scaled(self, log_factors: np.ndarray | float) -> "Sample":
        """Return the draws with their weights times these factors."""
        return replace(self, log_masses=self.log_masses + log_factors)

    def possible(self) -> "Sample":
        """Return the draws that have any weight."""
        return self[(self.fits > IMPOSSIBLE) & (self.log_masses > -np.inf)]

    def best(self, count: int) -> "Sample":
        """Return so many draws, of the highest likelihood."""
        return self if len(self) <= count else self[np.argpartition(self.fits, -count)[-count:]]

    def thinned(self, count: int, rivals: int, rng: np.random.Generator) -> "Sample":
        """Return fewer draws, with the same expected weight in every region.

        About `count` are chosen by their weight. About `rivals` more are chosen by their prior mass, so
        that an improbable rival to a nearly certain answer stays in the mean and in its error.
        """
        if not len(self):
            return self
        deficits = self.fits[self.log_weights.argmax()] - self.fits
        log_rival_masses = self.log_masses - np.maximum(deficits - RIVAL_MARGIN, 0)
        by_weight = _log_chances(self.log_weights, count)
        by_mass = _log_chances(log_rival_masses, rivals)
        log_chances = np.maximum(by_weight, by_mass)
        kept = np.flatnonzero(rng.standard_exponential(len(self)) >= -log_chances)
        return self[kept].scaled(-log_chances[kept])


def joined(samples: Iterable[Sample]) -> Sample:
    """Return all the draws of one or more samples."""
    return Sample(*map(np.concatenate, zip(*(vars(each).values() for each in samples), strict=True)))


def log_total(log_values: np.ndarray) -> float:
    """Return the log of a sum, which may be empty."""
    return float(log_sum_exp(log_values)) if len(log_values) else -np.inf


def _log_chances(log_scores: np.ndarray, count: int) -> np.ndarray:
    """Return the logs of chances in proportion to the scores, but at most 1, that sum to at most `count`."""
    return np.minimum(log_scores - log_total(log_scores) + math.log(count), 0)
