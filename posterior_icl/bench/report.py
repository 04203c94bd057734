"""The short tables that `bench` prints. The files hold the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .cases import WHOLE_PRIOR
from .runner import Results
from .scoring import ORACLES, TRANSFORMER
from .summary import troubled_rows

_WITHHELD = "withheld"
_LENGTHS_A_LINE = 5


def report(results: Results) -> str:
    # The longest prompts on which every predictor was scored under every test distribution.
    rows_by_length = results.risks.groupby("n").size()
    lengths = rows_by_length.index[rows_by_length == rows_by_length.max()].tolist()
    sections = [
        risk_report(results.risks, lengths[-1], results.rates),
        _ratios(results.risks, _spread(lengths)),
        _bound(results.bound, lengths[-1]),
        "\n".join([*results.notes, f"Tables and figures are in {results.folder}"]),
    ]
    return "\n\n".join(filter(None, sections))


def _spread(lengths: list[int]) -> list[int]:
    """Choose as many lengths as fit in a line, from the shortest to the longest."""
    positions = np.linspace(0, len(lengths) - 1, min(len(lengths), _LENGTHS_A_LINE))
    return [lengths[round(position)] for position in positions]


def risk_report(risks: pd.DataFrame, n: int, rates: pd.DataFrame | None = None) -> str:
    fitted = [] if rates is None else list(rates[rates["slope"].notna()].itertuples())
    rate_of = {(rate.test, rate.predictor): rate for rate in fitted}
    reasons = {it: mark for mark, it in enumerate(dict.fromkeys(it.reason for it in fitted if it.reason), 1)}
    header = [
        "predictor",
        f"risk at n={n} [95%]",
        "/oracle",
        *(() if rate_of else ["squared distance to oracle"]),
    ]
    is_conditional = "conditional_risk" in risks and not rate_of
    header += ["conditional risk"] if is_conditional else []
    header += ["excess log loss"] if "log_loss" in risks else []
    header += ["slope [95% interval]", "theory", "fitted n", "verdict"] if rate_of else []
    lines: list[list[str] | str] = [header]
    for test, block in risks[risks["n"] == n].groupby("test", sort=False):
        lines.append(str(test))
        for row in block.itertuples():
            cells = [f"  {row.predictor}", _interval(row, "risk"), _ratio(row.bayes_ratio)]
            if not rate_of:
                cells[-1] = _interval(row, "bayes_ratio", _ratio) or _WITHHELD
                cells.append(_interval(row, "distance"))
            if is_conditional:
                cells.append(_interval(row, "conditional_risk"))
            if "log_loss" in risks:
                excess = row.excess_log_loss
                cells.append("" if pd.isna(excess) else _with_error(excess, row.excess_log_loss_se))
            if rate := rate_of.get((test, row.predictor)):
                cells += [f"{rate.slope:.3f} [{rate.low:.3f}, {rate.high:.3f}]", f"{rate.theory:.3f}"]
                mark = f" ({reasons[rate.reason]})" if rate.reason else ""
                cells += [f"{rate.n_from}-{rate.n_to}", rate.verdict + mark]
            lines.append(cells)
    footnotes = [f"({mark}) {reason}" for reason, mark in reasons.items()]
    noted = risks[(risks["n"] == n) | risks.index.isin(troubled_rows(risks).index)]
    return _aligned([*lines, *footnotes, *_notes(noted)])


def _notes(risks: pd.DataFrame) -> list[str]:
    """Return each note once, after the predictors that it is about."""
    noted = risks[risks["note"] != ""].groupby("note", sort=False)["predictor"]
    return [f"{', '.join(map(str, predictors.unique()))}: {note}" for note, predictors in noted]


def _ratios(risks: pd.DataFrame, lengths: list[int]) -> str:
    rows = risks[(risks["beta"] == WHOLE_PRIOR) & risks["n"].isin(lengths)]
    if rows["n"].nunique() < 2:
        return ""
    lines = [["risk / Bayes risk", *(f"n={n}" for n in rows["n"].unique())]]
    for predictor, block in rows.groupby("predictor", sort=False):
        if predictor not in ORACLES:
            ratios = [_interval(row, "bayes_ratio", _ratio) or _WITHHELD for row in block.itertuples()]
            lines.append([f"  {predictor}", *ratios])
    return _aligned(lines)


def _bound(bound: pd.DataFrame, n: int) -> str:
    rows = bound[(bound["predictor"] == TRANSFORMER) & (bound["n"] == n)]
    if rows.empty:
        return ""
    first = rows.iloc[0]
    lines: list[list[str] | str] = [
        f"Proposition 1 for the transformer at n={n}: R = {first['R']:.3g}, "
        f"excess risk under the prior {_with_error(first['excess'], first['excess_se'])}",
        ["", "chi-square", "clipped risk", "<= shift term", "+ oracle term"],
    ]
    for row in rows.itertuples():
        terms = f"   {row.shift_term:.2e}", f"  {row.oracle_term:.2e}"
        lines.append([f"  {row.test}", f"{row.chi_square:.6g}", f"{row.risk:.2e}", *terms])
    return _aligned(lines)


def _ratio(value: float) -> str:
    if pd.isna(value):
        return _WITHHELD
    return f"{value:.2f}" if value < 1000 else f"{value:.1e}"


def _interval(row: Any, name: str, show: Callable[[float], str] = "{:.2e}".format) -> str:
    value, low, high = (getattr(row, name + suffix) for suffix in ("", "_low", "_high"))
    if pd.isna(value):
        return ""
    return show(value) if low == high else f"{show(value)} [{show(low)}, {show(high)}]"


def _with_error(value: float, error: float) -> str:
    return f"{value:.2e}" if pd.isna(error) else f"{value:.2e} ± {error:.1e}"


def _aligned(lines: Sequence[list[str] | str]) -> str:
    """Lay out lists as rows of left-aligned cells, the first of them the longest. Strings stand alone."""
    rows = [line for line in lines if isinstance(line, list)]
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    return "\n".join(
        line if isinstance(line, str) else "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines
    )
