"""Both sides of Proposition 1, measured."""

import math
from collections.abc import Sequence

import pandas as pd

from ..priors import Prior, WaveletPrior
from ..priors.divergence import chi_square
from ..risks import reported_mean
from .cases import WHOLE_PRIOR
from .samples import Sample
from .scoring import ORACLE, ORACLES

_COLUMNS = ["predictor", "beta", "shift", "n", "risk", "se", "bound", "shift_term", "oracle_term"]
_COLUMNS += ["excess", "excess_se", "chi_square", "chi_square_component", "R", "test"]


def bound_table(samples: Sequence[Sample], prior: Prior) -> pd.DataFrame:
    """Return the rows of bound.csv: inequality (4) for each predictor, clipped to [-R, R].

    `risk` is the left side. `shift_term` is 4R √((χ²(μ, π) + 1) `excess`), where `excess` is the
    predictor's excess risk under π, and `oracle_term` is twice the risk of g_π under μ.
    """
    under_prior = {sample.n: sample for sample in samples if sample.case.beta == WHOLE_PRIOR}
    rows = []
    for sample in samples:
        components = *prior.components, *sample.case.prior.components
        if sample.n not in under_prior or not all(isinstance(each, WaveletPrior) for each in components):
            continue
        case = sample.case
        divergence = chi_square(sample.case.prior, prior)
        nearest = min(chi_square(case.prior, each) for each in (prior, *prior.components))
        oracle_term = 2 * sample.mean(ORACLE, "error")[0]
        for predictor in sample.predictors:
            if predictor in ORACLES:
                continue
            risk, se = sample.mean(predictor, "clipped_error")
            excess, excess_se = reported_mean(under_prior[sample.n].values(predictor, "clipped_distance"))
            # The estimate of a tiny excess can be zero, and ∞ × 0 is no bound.
            product = (divergence + 1) * excess if divergence < math.inf else math.inf
            shift_term = 4 * prior.bound * math.sqrt(product)
            labels = predictor, case.beta, case.shift, sample.n
            sides = risk, se, shift_term + oracle_term, shift_term, oracle_term
            rows.append((*labels, *sides, excess, excess_se, divergence, nearest, prior.bound, case.name))
    return pd.DataFrame(rows, columns=_COLUMNS)
