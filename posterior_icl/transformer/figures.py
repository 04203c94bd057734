"""Risk against the amount of training."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator

from posterior_icl.figure_style import PALETTE, draw_band, panels, shared_legend


def plot_learning_curve(log: pd.DataFrame, stem: Path) -> None:
    _plot(log, "step", "training steps", stem)


def plot_pretraining_curve(results: pd.DataFrame, stem: Path) -> None:
    _plot(results, "prompts", "pretraining prompts $T$", stem)


def _plot(table: pd.DataFrame, amount: str, label: str, stem: Path) -> None:
    """Draw one line for each n, and save the figure as PNG and PDF."""
    measure = "excess_risk" if _has_excess_risk(table) else "risk"
    with panels(stem, 1, 1, (3.45, 2.4)) as axes:
        panel = axes[0]
        for (n, rows), colour in zip(table.groupby("n"), PALETTE, strict=False):
            _draw_curve(panel, rows[amount], rows[measure], rows[f"{measure}_se"], colour, f"$n$ = {n}")
        panel.set(xscale="log", yscale="log", xlabel=label, ylabel=measure.replace("_", " "))
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=EngFormatter(sep=""))
        panel.tick_params(axis="x", which="minor", labelbottom=False)
        shared_legend(axes)


def _has_excess_risk(table: pd.DataFrame) -> bool:
    # A run may have had the oracle for only some of its reports.
    if "excess_risk" not in table or table["excess_risk"].isna().any():
        return False
    return bool((table["excess_risk"] + table["excess_risk_se"]).any())  # or a log axis would be empty


def _draw_curve(panel: Axes, x: pd.Series, value: pd.Series, se: pd.Series, colour: Any, label: str) -> None:
    """Draw a line with a band of two standard errors.

    A log axis has no zero, so an estimate of zero is shown as a triangle at the top of its band.
    """
    positive = value.where(value > 0)
    high = value + 2 * se
    panel.plot(x, positive, marker="o", color=colour, label=label)
    draw_band(panel, x, (positive - 2 * se).clip(lower=positive / 10), high, colour)
    is_limit = (value == 0) & (high > 0)
    panel.plot(x[is_limit], high[is_limit], "v", color=colour, markersize=4, markerfacecolor="white")
