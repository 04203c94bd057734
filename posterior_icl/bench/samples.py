"""The scores that make one row of a table: those of one test distribution at one prompt length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..priors import Prior, same_distribution
from ..risks import Strata, mean_and_error
from .cases import NO_SHIFT, Case, cases_of
from .scoring import ORACLE, ORACLE_MU, Scores
from .shards import Cell


@dataclass(frozen=True)
class Sample:
    """A sample holds the scores of one test distribution at one n, in independent weighted strata."""

    case: Case
    n: int
    strata: Sequence[tuple[float, Scores]]
    sources: Sequence[str] = ()  # the test distribution of each stratum, if it is not `case`

    @property
    def predictors(self) -> list[str]:
        return list(self.strata[0][1])

    def unconverged(self, *predictors: str) -> Strata:
        """Return whether any of these predictors missed its tolerance, for each prompt."""
        return [
            (weight, np.any([is_unconverged(scores[name]) for name in predictors], axis=0))
            for weight, scores in self.strata
        ]

    def values(self, predictor: str, score: str) -> Strata:
        """Return a score on each prompt. Where an unconverged oracle left none, the others' mean stands."""
        strata = []
        for (weight, scores), (_, flags) in zip(
            self.strata, self.unconverged(predictor, ORACLE), strict=True
        ):
            values = scores[predictor][score]
            is_missing = flags & np.isnan(values)
            if is_missing.any() and not is_missing.all():
                values = np.where(is_missing, values[~is_missing].mean(), values)
            strata.append((weight, values))
        return strata

    def mean(self, predictor: str, score: str) -> tuple[float, float]:
        """Return the mean of a score and its standard error."""
        return mean_and_error(self.values(predictor, score))


def is_unconverged(scores: np.ndarray) -> np.ndarray:
    return ~np.isnan(scores["fallback_error"])


def samples_of(results: Mapping[Cell, Scores]) -> list[Sample]:
    return [Sample(cell.case, cell.n, [(1.0, scores)]) for cell, scores in results.items()]


def pooled_samples(whole: Case, results: Mapping[Cell, Scores]) -> list[Sample]:
    """Score the mixture from the prompts of its components, at each n where all of them were scored.

    This costs no new prompts, and has less variance than drawing the component at random.
    """
    by_prior = {(cell.case.prior, cell.n): cell for cell in results}
    parts = [pair for pair in zip(whole.prior.weights, whole.prior.components, strict=True) if pair[0]]
    samples = []
    for n in sorted({cell.n for cell in results}):
        if all((component, n) in by_prior for _, component in parts):
            cells = [(weight, by_prior[component, n]) for weight, component in parts]
            # Under π itself, the oracle that knows the test distribution is g_π.
            strata = [(weight, results[it] | {ORACLE_MU: results[it][ORACLE]}) for weight, it in cells]
            samples.append(Sample(whole, n, strata, [cell.case.name for _, cell in cells]))
    return samples


def is_prior(case: Case, prior: Prior) -> bool:
    # The label counts too, since the descriptions of a user's code cannot tell every two priors apart.
    return case.shift == NO_SHIFT and same_distribution(case.prior, prior)


def samples_from_prior(prior: Prior, results: Mapping[Cell, Scores]) -> list[Sample]:
    """Return the samples from the prior: its own prompts, and those of its components together."""
    (whole,) = cases_of(prior, None)
    cases = {case for case in {cell.case for cell in results} if is_prior(case, prior)}
    own = [sample for sample in samples_of(results) if sample.case in cases]
    return own + pooled_samples(whole, results)
