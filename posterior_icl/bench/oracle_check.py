"""The free part of the audit: on prompts from the prior, a right oracle's risk is its mean variance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..inference.smc import TINY
from ..priors import Prior
from ..risks import Strata, mean_and_error
from .betting import p_value
from .intervals import mean_estimate
from .samples import Sample
from .scoring import ORACLE
from .verdicts import FAIL, INCONCLUSIVE, PASS

FALSE_ALARM = 1e-4  # at most, for each prompt length
MOST_UNCONVERGED = 0.1  # the share of the prompts past which the oracle's risk means little

_ADVERSE = FAIL, INCONCLUSIVE
_SLACK = 0.025  # of a prompt's variance and of the mean variance: room for truncation and for sampling
_LARGEST_GAIN = 1 / FALSE_ALARM  # so that no single prompt can fail an oracle
# The risk is far below the variance if their intervals are apart by a factor of 1.1 + 4 / √prompts.
_LEAST_GAP, _CHANCE_GAP = 1.1, 4.0


@dataclass(frozen=True)
class OracleCheck:
    """A check has a verdict, which is empty if none could be made, and the reason for any but a pass."""

    verdict: str = ""
    reason: str = ""

    @property
    def is_adverse(self) -> bool:
        return self.verdict in _ADVERSE


def is_distrusted(risks: pd.DataFrame) -> pd.Series:
    """Tell, for each row of risks.csv, whether the check at its length was adverse."""
    return risks.get("oracle_check", pd.Series("", risks.index)).isin(_ADVERSE)


def is_determined(prior: Prior, errors: Strata, claimed: Strata) -> bool:
    """Tell whether the examples determined g on every prompt, so that the Bayes risk is exactly 0.

    With any noise it is not, even if the errors are all 0: it then comes from prompts too rare to be seen.
    """
    pairs = zip(prior.components, prior.weights, strict=True)
    # A prior that was read back from a file may have no likelihood to ask.
    if not all(getattr(component, "noise", None) == 0 for component, weight in pairs if weight):
        return False
    return not any(values.any() for _, values in errors) and not any((it > 0).any() for _, it in claimed)


def excess_gains(errors: np.ndarray, claimed: np.ndarray) -> np.ndarray:
    """Return the gains of a bet that each prompt's error exceeds what the oracle claimed for it.

    The unit of a bet depends on the prompts alone, so the game is fair whatever the tails. It includes the
    mean claim, so that a prompt counts as far as it matters to the risk.
    """
    unit = claimed + claimed.sum() / max(len(claimed), 1) + TINY
    allowed = claimed + _SLACK * unit
    unit *= 1 + _SLACK
    return (np.minimum(errors, _LARGEST_GAIN * unit) - allowed) / unit


def is_far_below(errors: Strata, claimed: Strata) -> bool:
    """Tell whether the risk is far below the claim, with a tail that looks too light to make up the rest.

    This cannot prove an oracle wrong, since the rest may come from errors too rare for the sample.
    """
    prompts = sum(len(values) for _, values in errors)
    gap = _LEAST_GAP + _CHANCE_GAP / math.sqrt(prompts)
    return gap * mean_estimate(errors).high < mean_estimate(claimed).low


def check_oracle(sample: Sample) -> OracleCheck:
    """Judge the oracle on a sample of prompts from its own prior."""
    unconverged = sum(weight * flags.mean() for weight, flags in sample.unconverged(ORACLE))
    if unconverged > MOST_UNCONVERGED:
        return OracleCheck(INCONCLUSIVE, f"it missed its tolerance on {unconverged:.0%} of the prompts")
    errors = sample.values(ORACLE, "error")
    claimed = sample.values(ORACLE, "claimed_error")
    variance = mean_and_error(claimed)[0]
    if math.isnan(variance):  # a plain function stands in for the oracle
        return OracleCheck()
    ratio = mean_and_error(errors)[0] / (variance + TINY)
    found = f"its risk is {ratio:.3g} times its mean posterior variance"
    scores = _as_one_sample([(weight, each[ORACLE]) for weight, each in sample.strata])
    scores = scores[~np.isnan(scores["claimed_error"])]
    if p_value([excess_gains(scores["error"], scores["claimed_error"])]) < FALSE_ALARM:
        return OracleCheck(FAIL, found)
    if is_far_below(errors, claimed):
        causes = "either that variance is wrong, or tasks too rare for this sample decide the Bayes risk"
        return OracleCheck(INCONCLUSIVE, f"{found}: {causes}")
    return OracleCheck(PASS)


def _as_one_sample(strata: Strata) -> np.ndarray:
    """Pick a stratum at random for each prompt, until one runs out. Only that makes each bet fair."""
    sizes = [len(values) for _, values in strata]
    picks = np.random.default_rng(0).choice(len(strata), sum(sizes), p=[weight for weight, _ in strata])
    one_too_many = [np.flatnonzero(picks == index)[size:] for index, size in enumerate(sizes)]
    picks = picks[: np.concatenate(one_too_many).min(initial=len(picks))]
    return np.concatenate([values[: np.sum(picks == index)] for index, (_, values) in enumerate(strata)])


def checks_of(samples: Iterable[Sample], from_prior: Iterable[Sample]) -> list[OracleCheck]:
    """Return a check for each sample. An adverse one holds for every test distribution at its length."""
    made = {(sample.case, sample.n): check_oracle(sample) for sample in from_prior}
    adverse = {n: check for (_, n), check in made.items() if check.is_adverse}
    return [adverse.get(it.n) or made.get((it.case, it.n), OracleCheck()) for it in samples]
