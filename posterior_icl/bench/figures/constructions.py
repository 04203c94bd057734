"""The figures of `posterior-icl construct`."""

from pathlib import Path
from typing import Any

import pandas as pd

from ...figure_style import PALETTE, panels, shared_legend
from ..scoring import ORACLE, TRANSFORMER
from .style import look

_LASSO_AXES = {"examples": "examples $N$", "features": "features $n$", "depth": "depth $L$"}


def draw_posterior(table: pd.DataFrame, stem: Path) -> None:
    exact, relu = (table[table["form"] == form] for form in ("exact", "relu"))
    with panels(stem, 1, 2, (3.45, 2.4), sharey=False) as axes:
        for panel, rows, size in zip(axes, (exact, relu), ("draws", "d_ffn"), strict=True):
            _curve(
                panel,
                rows,
                size,
                "distance",
                look(TRANSFORMER) | {"label": r"mean squared distance to $g_\pi$"},
            )
        label = "largest squared distance to Lemma 9"
        axes[1].plot(relu["d_ffn"], relu["max_error"] ** 2, "s-", color=PALETTE[0], label=label)
        axes[0].set(xlabel="prior draws $M$", ylabel="squared distance", title="exact maps")
        axes[1].set(xlabel="feed-forward width", title=f"ReLU, $M$ = {relu['draws'].iloc[0]}")
        shared_legend(axes)


def draw_lasso(table: pd.DataFrame, stem: Path) -> None:
    scale = (table["risk"] / table["bound_shape"]).max()
    with panels(stem, 1, 3, (2.3, 2.3), sharey=True) as axes:
        sweeps = (rows for _, rows in table.groupby("varied", sort=False))
        for panel, rows, (size, label) in zip(axes, sweeps, _LASSO_AXES.items(), strict=True):
            _curve(panel, rows, size, "risk", look(TRANSFORMER))
            _curve(panel, rows, size, "bayes_risk", look(ORACLE))
            panel.plot(
                rows[size], scale * rows["bound_shape"], "--", color="0.45", label="Theorem 1, rescaled"
            )
            panel.set(xlabel=label)
        axes[0].set_ylabel("risk")
        shared_legend(axes)


def _curve(panel: Any, rows: pd.DataFrame, size: str, column: str, style: dict[str, Any]) -> None:
    panel.errorbar(rows[size], rows[column], 1.96 * rows[f"{column}_se"], **style)
    panel.set_xscale("log", base=2)
    panel.set_yscale("log")
