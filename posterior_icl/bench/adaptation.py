"""The price of not being told the test distribution: a predictor's risk over that of `oracle-mu`."""

from collections.abc import Collection, Sequence

import pandas as pd

from .cases import WHOLE_PRIOR
from .intervals import ratio_estimate
from .samples import Sample
from .scoring import ORACLE_MU
from .unconverged import widened_ratio

_COLUMNS = ["predictor", "beta", "shift", "n", "ratio", "ratio_se", "ratio_low", "ratio_high", "test"]


def adaptation_table(samples: Sequence[Sample], predictors: Collection[str]) -> pd.DataFrame:
    """Return the rows of adaptation.csv for these predictors. The whole prior, which they know, has none."""
    rows = []
    for sample in samples:
        case = sample.case
        for predictor in sample.predictors:
            if predictor in predictors and case.beta != WHOLE_PRIOR:
                ratio = ratio_estimate(sample.values(predictor, "error"), sample.values(ORACLE_MU, "error"))
                ratio = widened_ratio(sample, predictor, ORACLE_MU, ratio)
                labels = predictor, case.beta, case.shift, sample.n
                rows.append((*labels, ratio.value, ratio.se, ratio.low, ratio.high, case.name))
    return pd.DataFrame(rows, columns=_COLUMNS)
