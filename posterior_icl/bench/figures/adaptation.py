"""The figure of adaptation."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

from .curves import draw_curve, panel_grid
from .style import by_smoothness, is_model, look, shift_label, title

_DASHES = ("-", "--", ":", "-.")
_MARGIN = 1.05
_WIDE = 3  # a ratio above this calls for a logarithmic axis


def draw_adaptation(adaptation: pd.DataFrame, folder: Path) -> None:
    """Draw the risks over that of `oracle-mu`, with a panel for each β and a line for each shift."""
    table = adaptation[(adaptation["n"] > 0) & adaptation["ratio"].between(0, np.inf, "neither")]
    if table["n"].nunique() < 2:
        return
    betas = sorted(table["beta"].unique(), key=by_smoothness)
    dashes = dict(zip(table["shift"].unique(), cycle(_DASHES)))
    with panel_grid(
        folder / "adaptation", len(betas), r"risk / risk of $g_\mu$", has_long_labels=True
    ) as axes:
        for panel, beta in zip(axes, betas, strict=True):
            panel.set_title(title(beta))
            panel.axhline(1, color="0.6", linewidth=0.6)
            curves = table[table["beta"] == beta].groupby(["predictor", "test"], sort=False)
            for _, curve in curves:
                predictor, shift = curve.iloc[0][["predictor", "shift"]]
                style = look(predictor, table["predictor"]) | {"linestyle": dashes[shift]}
                style["label"] += f", {shift_label(shift)}"
                draw_curve(panel, curve, "ratio", style, has_band=is_model(predictor))
        if table["ratio"].max() > _WIDE:
            axes[0].set_yscale("log")
        # The bands of the shortest prompts are wide, and would flatten the curves.
        axes[0].set_ylim(min(table["ratio"].min(), 1) / _MARGIN, max(table["ratio"].max(), 1) * _MARGIN)
