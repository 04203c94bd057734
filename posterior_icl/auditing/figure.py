"""The figure of an audit: the bounds on the Bayes risk, and the ranks of the truth at each length."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..figure_style import PALETTE, panels, shared_legend
from .ranks import BINS, KINDS

_MOST_COLUMNS = 3
_BOUNDS = (("lower", "^", PALETTE[0], -0.08), ("upper", "v", PALETTE[3], 0.08))
_OTHER_RANKS = PALETTE[2], PALETTE[4]


def draw_audit(table: pd.DataFrame, ranks: pd.DataFrame, stem: Path) -> None:
    """Draw the rows of audit.csv and of ranks.csv, and save them as `stem`.png and `stem`.pdf."""
    count = 1 + len(table)
    columns = min(count, _MOST_COLUMNS)
    with panels(stem, math.ceil(count / columns), columns, (6.9 / columns, 2.3)) as axes:
        _draw_bounds(axes[0], table)
        for panel, (_, row) in zip(axes[1:], table.iterrows(), strict=False):
            _draw_ranks(panel, ranks[ranks["n"] == row["n"]])
            unconverged = f"\n{row['unconverged']} unconverged" if row["unconverged"] else ""
            panel.set_title(f"$n$ = {row['n']}: {row['verdict']}{unconverged}")
        for panel in axes[count:]:
            panel.set_visible(False)
        shared_legend(axes, columns=4)


def _draw_bounds(panel: Axes, table: pd.DataFrame) -> None:
    places = np.arange(len(table))
    for name, marker, colour, offset in _BOUNDS:
        if table[name].notna().any():
            errors = 2 * table[f"{name}_se"]
            style = {"color": colour, "markersize": 4, "capsize": 2, "label": f"{name} bound ± 2 s.e."}
            panel.errorbar(places + offset, table[name], errors, fmt=marker, **style)
    panel.plot(places, table["variance"], "_", color="black", markersize=18, label="oracle's mean variance")
    if (table[["lower", "upper", "variance"]].min(axis=1) > 0).all():
        panel.set_yscale("log")
    title = "Bayes risk" if table["lower"].notna().all() else "Bayes risk (no lower bound)"
    panel.set(xlabel="examples $n$", ylabel="risk", title=title, xlim=(-0.5, len(table) - 0.5))
    panel.set_xticks(places, table["n"])


def _draw_ranks(panel: Axes, ranks: pd.DataFrame) -> None:
    panel.set(xlabel="rank of the truth among draws", ylabel="density", xlim=(0, 1))
    if ranks.empty:
        panel.text(0.5, 0.5, "the solver gave no draws", ha="center", transform=panel.transAxes)
        return
    plain, *others = (ranks[ranks["kind"] == kind] for kind in KINDS)
    middles = (plain["rank_from"] + plain["rank_to"]) / 2
    panel.bar(middles, BINS * plain["share"], 1 / BINS, color="0.8", label=f"ranks {KINDS[0]} ± 2 s.e.")
    panel.errorbar(middles, BINS * plain["share"], 2 * BINS * plain["se"], fmt="none", color="0.35", lw=0.6)
    for rows, kind, colour in zip(others, KINDS[1:], _OTHER_RANKS, strict=True):
        panel.plot(middles, BINS * rows["share"], color=colour, linewidth=0.8, label=f"ranks {kind}")
    panel.axhline(1, linestyle="--", color="black", label="a right oracle")
    panel.set_ylim(bottom=0)
