"""Weighted draws of standard normal latents, and how to keep fewer of them without bias."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from .smc import log_sum_exp

IMPOSSIBLE = -1e100  # stands for a log-likelihood of -inf, since its square has to stay finite

_TAIL_POWER = 1 / 8  # of the weights; it gives a rival of probability 1e-16 a hundredth of the chance
_THRESHOLD_DRAWS = 4096  # enough to place a quantile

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
        return self.log_masses + self.fits

    @property
    def log_total(self) -> float:
        return log_total(self.log_weights)

    def scaled(self, log_factors: np.ndarray | float) -> "Sample":
        """Return the draws with their weights times these factors."""
        return replace(self, log_masses=self.log_masses + log_factors)

    def possible(self) -> "Sample":
        """Return the draws that have any weight."""
        return self[(self.fits > IMPOSSIBLE) & (self.log_masses > -np.inf)]

    def best(self, count: int) -> "Sample":
        """Return so many draws, of the highest likelihood."""
        return self if len(self) <= count else self[np.argpartition(self.fits, -count)[-count:]]

    def thinned(self, count: int, rng: np.random.Generator) -> "Sample":
        """Return about `count` draws, with the same expected weight in every region.

        Half are chosen by their weight. The others favour the tails, so that an improbable rival to a
        nearly certain answer stays in the mean and in its error.
        """
        if len(self) <= count:
            return self
        scores = [power * self.log_weights for power in (1, _TAIL_POWER)]
        shares = np.logaddexp(*(each - log_total(each) for each in scores))
        kept, log_boosts = survivors(log_chances(shares, count, rng), rng)
        return self[kept].scaled(log_boosts)


def joined(samples: Iterable[Sample]) -> Sample:
    """Return all the draws of one or more samples."""
    return Sample(*map(np.concatenate, zip(*(vars(each).values() for each in samples), strict=True)))


def log_total(log_values: np.ndarray) -> float:
    """Return the log of a sum, which may be empty."""
    return float(log_sum_exp(log_values)) if len(log_values) else -np.inf


def log_chances(log_scores: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return chances in proportion to the scores, but at most 1, that sum to about `count`."""
    if len(log_scores) <= count:
        return np.zeros(len(log_scores))
    some = log_scores[:: max(1, len(log_scores) // max(_THRESHOLD_DRAWS, len(log_scores) * 64 // count))]
    # A score plus an exponential passes a threshold with just such a chance.
    priorities = some + rng.standard_exponential(len(some))
    position = len(some) - 1 - count * len(some) // len(log_scores)
    return np.minimum(log_scores - np.partition(priorities, position)[position], 0)


def survivors(log_chances: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Keep each draw with its chance. Return their positions, and the log factors that make up for the rest."""
    kept = np.flatnonzero(rng.standard_exponential(len(log_chances)) >= -log_chances)
    return kept, -log_chances[kept]
