"""Risk against the prompt length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...figure_style import draw_band, panels, shared_legend
from ..scoring import ORACLE, ORACLES
from ..summary import troubled_rows
from .style import drawable_interval, is_model, look, mark_doubts, title


def draw_curves(risks: pd.DataFrame, rates: pd.DataFrame, folder: Path) -> None:
    """Draw `risk`, on log-log axes, and `ratio`, a close-up of the models. Each needs two or more n."""
    risks = risks[risks["n"] > 0]
    if risks["n"].nunique() > 1:
        with _panel_for_each_test(folder / "risk", risks, "risk") as pairs:
            for panel, rows in pairs:
                panel.set_yscale("log")
                _draw_with_bands(panel, rows, "risk")
                _draw_theory(panel, rows, rates)
    models = risks["predictor"].map(is_model).astype(bool) & np.isfinite(risks["bayes_ratio"])
    lengths = risks.loc[models, "n"]
    if lengths.nunique() > 1:
        close_up = risks[risks["n"].isin(lengths) & (models | risks["predictor"].isin(ORACLES))]
        with _panel_for_each_test(folder / "ratio", close_up, r"risk / risk of $g_\pi$") as pairs:
            for panel, rows in pairs:
                _draw_with_bands(panel, rows, "bayes_ratio")


@contextmanager
def _panel_for_each_test(
    stem: Path, risks: pd.DataFrame, label: str
) -> Iterator[list[tuple[Axes, pd.DataFrame]]]:
    tests = [rows for _, rows in risks.groupby("test", sort=False)]
    columns = 2 if len(tests) == 4 else min(len(tests), 3)
    with panels(
        stem, math.ceil(len(tests) / columns), columns, (6.9 / max(columns, 2), 2.4), sharey=True
    ) as axes:
        pairs = list(zip(axes, tests, strict=False))
        for panel, rows in pairs:
            panel.set_xscale("log", base=2)
            panel.set(xlabel="examples $n$", title=title(*rows.iloc[0][["beta", "shift"]]))
        for panel in axes[::columns]:
            panel.set_ylabel(label)
        for panel in axes[len(tests) :]:
            panel.set_visible(False)
        yield pairs
        # The labels of the marks are long.
        shared_legend(axes, columns=min(6, 3 * columns) if troubled_rows(risks).empty else columns + 1)


def _draw_with_bands(panel: Axes, rows: pd.DataFrame, name: str) -> None:
    for predictor, curve in rows.groupby("predictor", sort=False):
        style = look(str(predictor), rows["predictor"])
        panel.plot(curve["n"], curve[name], **style)
        band = drawable_interval(panel, curve["n"], curve, name, style["color"])
        draw_band(panel, curve["n"], *band, style["color"])
    mark_doubts(panel, rows["n"], rows, name)


def _draw_theory(panel: Axes, rows: pd.DataFrame, rates: pd.DataFrame) -> None:
    """Draw a line with the theory's slope, just under the oracle's curve on the range of its fit."""
    fitted = rates[(rates["test"] == rows["test"].iloc[0]) & (rates["predictor"] == ORACLE)]
    for rate in fitted.dropna(subset="slope").itertuples():
        curve = rows[(rows["predictor"] == ORACLE) & rows["n"].between(rate.n_from, rate.n_to)]
        shape = curve["n"] ** rate.theory
        line = shape * 0.5 * (curve["risk"] / shape).min()
        panel.plot(curve["n"], line, "--", color="0.45", label="theory's slope")
        text = f"$g_\\pi$: {rate.slope:.3f}\n[{rate.low:.3f}, {rate.high:.3f}]\ntheory: {rate.theory:.3f}"
        text = text.replace("-", "\N{MINUS SIGN}")
        panel.text(0.03, 0.03, text, transform=panel.transAxes, fontsize="small", va="bottom")
