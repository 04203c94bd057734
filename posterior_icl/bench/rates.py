"""Fitting the exponent of a risk curve, and judging it against the theory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ..priors import WaveletPrior
from .cases import Case
from .oracle_check import is_distrusted
from .rate_range import RateTarget, slope_weights
from .scoring import ORACLES, TRANSFORMER
from .verdicts import FAIL, INCONCLUSIVE, PASS

_FEWEST_TASKS = 16  # with fewer, the standard error of a skewed mean cannot be trusted
_COLUMNS = ["predictor", "beta", "shift", "slope", "low", "high", "theory", "verdict"]
_COLUMNS += ["tolerance", "n_from", "n_to", "reason", "test"]


@dataclass(frozen=True)
class Slope:
    """A slope is a fitted exponent with its 95% interval, which covers the sampling error alone."""

    slope: float
    low: float
    high: float


def fit_slope(curve: pd.DataFrame) -> Slope:
    """Regress log `risk` on log `n`, for rows of risks.csv with independent prompts.

    The points are weighted equally: weights from the estimated errors would favour whichever
    part of the ripple happened to be measured best.

    The interval starts as Student's. Each risk's own interval reaches further up than Student's, by as
    much as its skew and tail may have left it too low. Those shortfalls tilt the fit unless they balance,
    so the tilt is added on its side. An open interval for a risk leaves that side open.
    """
    weights = slope_weights(curve["n"].to_numpy())
    risk = curve["risk"].to_numpy()
    tasks = curve["tasks"].to_numpy()
    slope = float(weights @ np.log(risk))
    relative_errors = curve["se"].to_numpy() / risk
    variances = (weights * relative_errors) ** 2
    spread = max(float((variances**2 / (tasks - 1)).sum()), 1e-300)
    degrees_of_freedom = max(variances.sum() ** 2 / spread, 1)  # Welch-Satterthwaite
    margin = float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variances.sum()))

    student_high = risk * (1 + stdtrit(tasks - 1, 0.975) * relative_errors)
    shortfalls = np.log(curve["risk_high"].to_numpy() / student_high)
    is_open = np.isinf(shortfalls)
    tilt = float(weights[~is_open] @ shortfalls[~is_open])
    low = -math.inf if (weights[is_open] < 0).any() else slope - margin + min(tilt, 0)
    high = math.inf if (weights[is_open] > 0).any() else slope + margin + max(tilt, 0)
    return Slope(slope, low, high)


def judge(curve: pd.DataFrame, target: RateTarget, is_oracle: bool) -> tuple[str, str]:
    """Return the verdict on a curve over an adequate range, and its reason."""
    fit = fit_slope(curve)
    tolerance = target.tolerance
    if fit.low > target.theory + tolerance:
        return FAIL, "the risk falls more slowly than the theory"
    if fit.high < target.theory - tolerance:
        if is_oracle:
            return FAIL, "the risk falls faster than the theory"
        return INCONCLUSIVE, "steeper than Theorem 8 lets any curve stay: still catching up"
    margins = fit.high - fit.slope, fit.slope - fit.low, abs(fit.slope - target.theory)
    if not all(margin <= tolerance for margin in margins):
        return INCONCLUSIVE, "the interval is too wide to tell; use more tasks"
    # A poor start and a slow finish can average out to the right slope.
    tail = curve.sort_values("n").iloc[len(curve) // 2 - 1 :]
    if fit_slope(tail).low > max(target.theory, target.expected_slope(tail["n"].tolist())) + tolerance:
        return INCONCLUSIVE, "the slope fits on average, but the curve flattens at long prompts"
    return PASS, ""


def rate_table(risks: pd.DataFrame, cases: Sequence[Case]) -> pd.DataFrame:
    """Return the rows of rates.csv, for each test distribution that has a single smoothness."""
    rows = []
    for case in cases:
        if len(case.prior.components) == 1 and isinstance(case.prior.components[0], WaveletPrior):
            target = RateTarget(case.prior.components[0])
            curves = risks[risks["test"] == case.name]
            for predictor, curve in curves.groupby("predictor", sort=False):
                labels = {"predictor": predictor, "beta": case.beta, "shift": case.shift}
                rows.append(labels | _rate(curve, target, predictor in ORACLES) | {"test": case.name})
    return pd.DataFrame(rows, columns=_COLUMNS)


def unproven_rates(rates: pd.DataFrame) -> list[str]:
    """Return one line for each rate of either oracle, or of the transformer, that does not pass."""
    if rates.empty:
        return ["only Besov and multi-index priors have a rate to check"]
    unproven = rates[rates["predictor"].isin([*ORACLES, TRANSFORMER]) & (rates["verdict"] != PASS)]
    return [f"{it.predictor}, {it.test}: {it.verdict} ({it.reason})" for it in unproven.itertuples()]


def _rate(curve: pd.DataFrame, target: RateTarget, is_oracle: bool) -> dict[str, object]:
    lengths, obstacle = target.choose(curve["n"].tolist())
    curve = curve[curve["n"].isin(lengths)]
    if not obstacle and curve["tasks"].min() < _FEWEST_TASKS:
        obstacle = f"a rate needs at least {_FEWEST_TASKS} tasks at each n"
    if not obstacle and is_oracle and is_distrusted(curve).any():
        obstacle = "the oracle did not pass its check at every n"
    fit = fit_slope(curve) if len(lengths) > 1 else Slope(np.nan, np.nan, np.nan)
    verdict, reason = (INCONCLUSIVE, obstacle) if obstacle else judge(curve, target, is_oracle)
    return {
        **vars(fit),
        "theory": target.theory,
        "verdict": verdict,
        "tolerance": target.tolerance,
        "n_from": lengths[0],
        "n_to": lengths[-1],
        "reason": reason,
    }
