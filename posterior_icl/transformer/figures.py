"""Risk against the amount of training."""

from __future__ import annotations

from pathlib import Path

import pandas as pd
from matplotlib.ticker import EngFormatter, LogLocator

from posterior_icl.figure_style import PALETTE, draw_band, panels, shared_legend

_LABELS = {"excess_risk": "risk minus Bayes risk", "risk": "risk"}


def plot_learning_curve(log: pd.DataFrame, stem: Path) -> None:
    _plot(log, "step", "training steps", stem)


def plot_pretraining_curve(results: pd.DataFrame, stem: Path) -> None:
    _plot(results, "prompts", "pretraining prompts $T$", stem)


def _plot(table: pd.DataFrame, amount: str, label: str, stem: Path) -> None:
    """One line for each n with a band of two standard errors, as PNG and PDF."""
    # A run may have had the oracle for only some of its reports.
    measure = "excess_risk" if "excess_risk" in table and table["excess_risk"].notna().all() else "risk"
    with panels(stem, 1, 1, (3.45, 2.4)) as axes:
        panel = axes[0]
        for (n, rows), colour in zip(table.groupby("n"), PALETTE, strict=False):
            margin = 2 * rows[f"{measure}_se"]
            panel.plot(rows[amount], rows[measure], marker="o", color=colour, label=f"$n$ = {n}")
            lower = (rows[measure] - margin).clip(lower=rows[measure] / 10)  # a log axis has no zero
            draw_band(panel, rows[amount], lower, rows[measure] + margin, colour)
        panel.set(xscale="log", yscale="log", xlabel=label, ylabel=_LABELS[measure])
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=EngFormatter(sep=""))
        panel.tick_params(axis="x", which="minor", labelbottom=False)
        shared_legend(axes)
