"""Risk against the amount of training."""

from __future__ import annotations

from pathlib import Path

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from posterior_icl.files import atomic_path

_LABELS = {"excess_risk": "Risk minus Bayes risk", "risk": "Risk"}


def plot_learning_curve(log: pd.DataFrame, stem: Path) -> None:
    _plot(log, "step", "Training steps", stem)


def plot_pretraining_curve(results: pd.DataFrame, stem: Path) -> None:
    _plot(results, "prompts", "Pretraining prompts $T$", stem)


def _plot(table: pd.DataFrame, amount: str, label: str, stem: Path) -> None:
    """One line for each n with a band of two standard errors, as PNG and PDF."""
    # A run may have had the oracle for only some of its reports.
    measure = "excess_risk" if "excess_risk" in table and table["excess_risk"].notna().all() else "risk"
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    for (n, rows), colour in zip(table.groupby("n"), sns.color_palette("colorblind"), strict=False):
        margin = 2 * rows[f"{measure}_se"]
        axes.plot(rows[amount], rows[measure], marker=".", color=colour, label=f"$n = {n}$")
        lower = (rows[measure] - margin).clip(lower=rows[measure] / 10)  # a log axis has no zero
        axes.fill_between(rows[amount], lower, rows[measure] + margin, color=colour, alpha=0.2, linewidth=0)
    axes.set(xscale="log", yscale="log", xlabel=label, ylabel=_LABELS[measure])
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=EngFormatter(sep=""))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.legend(frameon=False)
    sns.despine(ax=axes)
    for suffix in (".png", ".pdf"):
        with atomic_path(stem.with_suffix(suffix)) as temporary:
            figure.savefig(temporary, dpi=200)
