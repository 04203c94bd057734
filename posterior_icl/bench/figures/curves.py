"""Risk against the prompt length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...figure_style import draw_band, panels, shared_legend
from ..cases import WHOLE_PRIOR
from ..scoring import ORACLE, ORACLES, TRANSFORMER
from ..summary import troubled_rows
from .style import by_smoothness, drawable_interval, is_model, look, mark_doubts, mark_extrapolation, title

_ZERO = "exactly 0"
_ZERO_SPACING = 0.035  # of the height of a panel


def draw_curves(risks: pd.DataFrame, rates: pd.DataFrame, folder: Path) -> None:
    """Draw `risk`, on log-log axes, and `ratio`, a close-up of the models. Each needs two or more n."""
    risks = risks[risks["n"] > 0]
    if risks["n"].nunique() > 1:
        with _panel_for_each_test(folder / "risk", risks, "risk") as pairs:
            for panel, rows in pairs:
                panel.set_yscale("log")
                _draw_with_bands(panel, rows, "risk")
                _draw_slopes(panel, rows, rates)
    # Beside a Bayes risk of 0, every ratio is 1 or infinite.
    oracle_risks = risks["risk"].where(risks["predictor"] == ORACLE)
    risks = risks[oracle_risks.groupby([risks["test"], risks["n"]]).transform("max") != 0]
    models = risks["predictor"].map(is_model).astype(bool) & np.isfinite(risks["bayes_ratio"])
    lengths = risks.loc[models, "n"]
    if lengths.nunique() > 1:
        close_up = risks[risks["n"].isin(lengths) & (models | risks["predictor"].isin(ORACLES))]
        with _panel_for_each_test(folder / "ratio", close_up, r"risk / risk of $g_\pi$") as pairs:
            for panel, rows in pairs:
                _draw_with_bands(panel, rows, "bayes_ratio")


@contextmanager
def panel_grid(stem: Path, count: int, label: str, has_long_labels: bool) -> Iterator[np.ndarray]:
    """Yield so many panels, with n on a logarithmic axis and a shared axis with this `label`."""
    columns = 2 if count == 4 else min(count, 3)
    size = 6.9 / max(columns, 2), 2.4
    with panels(stem, math.ceil(count / columns), columns, size, sharey=True) as axes:
        for panel in axes[:count]:
            panel.set_xscale("log", base=2)
            panel.set_xlabel("examples $n$")
        for panel in axes[::columns]:
            panel.set_ylabel(label)
        for panel in axes[count:]:
            panel.set_visible(False)
        yield axes[:count]
        shared_legend(axes, columns=columns + 1 if has_long_labels else min(6, 3 * columns))


def draw_curve(
    panel: Axes, curve: pd.DataFrame, name: str, style: dict[str, Any], has_band: bool = True
) -> None:
    """Draw one predictor's column against n."""
    is_zero = curve[name] == 0
    if panel.get_yscale() == "log" and is_zero.any():
        _mark_zeros(panel, curve.loc[is_zero, "n"], style["color"])
        columns = [name, f"{name}_low", f"{name}_high"]
        curve = curve.assign(**{column: curve[column].mask(is_zero) for column in columns})
    panel.plot(curve["n"], curve[name], **style)
    if has_band:
        band = drawable_interval(panel, curve["n"], curve, name, style["color"])
        draw_band(panel, curve["n"], *band, style["color"])
    mark_extrapolation(panel, curve, name)


def _mark_zeros(panel: Axes, lengths: pd.Series, colour: Any) -> None:
    """Add a row of triangles along the lower edge, since a logarithmic axis has no zero."""
    style: dict[str, Any] = {"color": colour, "markersize": 5, "markerfacecolor": "white", "clip_on": False}
    earlier = sum(line.get_label() == _ZERO for line in panel.lines)
    heights = np.full(len(lengths), earlier * _ZERO_SPACING)
    panel.plot(lengths, heights, "v", transform=panel.get_xaxis_transform(), zorder=4, label=_ZERO, **style)


def _distinct_tests(risks: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the rows of each test distribution, by shift and then by β.

    The whole prior is left out if it has the very risks of its one component.
    """
    tests = [rows for _, rows in risks.groupby("test", sort=False)]
    parts = [rows["risk"].tolist() for rows in tests if rows["beta"].iloc[0] != WHOLE_PRIOR]
    tests = [
        rows for rows in tests if rows["beta"].iloc[0] != WHOLE_PRIOR or rows["risk"].tolist() not in parts
    ]
    shifts = risks["shift"].unique().tolist()
    return sorted(
        tests, key=lambda rows: (shifts.index(rows["shift"].iloc[0]), by_smoothness(rows["beta"].iloc[0]))
    )


@contextmanager
def _panel_for_each_test(
    stem: Path, risks: pd.DataFrame, label: str
) -> Iterator[list[tuple[Axes, pd.DataFrame]]]:
    tests = _distinct_tests(risks)
    has_long_labels = not troubled_rows(risks).empty or bool(risks["extrapolated"].any())
    with panel_grid(stem, len(tests), label, has_long_labels) as axes:
        pairs = list(zip(axes, tests, strict=True))
        for panel, rows in pairs:
            panel.set_title(title(*rows.iloc[0][["beta", "shift"]]))
        yield pairs


def _draw_with_bands(panel: Axes, rows: pd.DataFrame, name: str) -> None:
    for predictor, curve in rows.groupby("predictor", sort=False):
        draw_curve(panel, curve, name, look(str(predictor), rows["predictor"]))
    mark_doubts(panel, rows["n"], rows, name)


def _draw_slopes(panel: Axes, rows: pd.DataFrame, rates: pd.DataFrame) -> None:
    """Draw the theory's slope just under the oracle's curve, and print the slopes fitted on that range."""
    fitted = rates[rates["test"] == rows["test"].iloc[0]].dropna(subset="slope")
    for rate in fitted[fitted["predictor"] == ORACLE].itertuples():
        curve = rows[(rows["predictor"] == ORACLE) & rows["n"].between(rate.n_from, rate.n_to)]
        shape = curve["n"] ** rate.theory
        line = shape * 0.5 * (curve["risk"] / shape).min()
        panel.plot(curve["n"], line, "--", color="0.45", label="theory's slope")
        texts = [(f"theory {rate.theory:.3f}", "0.35"), (f"$g_\\pi$ {_slope(rate)}", "black")]
        for own in fitted[fitted["predictor"] == TRANSFORMER].itertuples():
            is_alike = (own.n_from, own.n_to) == (rate.n_from, rate.n_to)
            where = "" if is_alike else f", $n$ = {own.n_from} to {own.n_to}"
            texts.append((f"transformer {_slope(own)}{where}", look(TRANSFORMER)["color"]))
        for row, (text, colour) in enumerate(reversed(texts)):
            text = text.replace("-", "\N{MINUS SIGN}")
            panel.text(
                0.02, 0.02 + 0.06 * row, text, transform=panel.transAxes, fontsize="x-small", color=colour
            )


def _slope(rate: Any) -> str:
    return f"{rate.slope:.3f} [{rate.low:.3f}, {rate.high:.3f}]"
