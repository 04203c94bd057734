"""One look for every figure, sized for a page and left out of matplotlib's global settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .files import atomic_path

PALETTE = seaborn.color_palette("colorblind")

_SETTINGS = {
    **seaborn.axes_style("ticks"),
    **seaborn.plotting_context("paper", font_scale=0.9),
    **{f"{axis}tick.{kind}.width": 0.6 for axis in "xy" for kind in ("major", "minor")},
    **{f"{axis}tick.{kind}.size": size for axis in "xy" for kind, size in (("major", 3), ("minor", 1.5))},
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 2.8,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
    "text.usetex": False,
}


@contextmanager
def panels(
    stem: Path, rows: int, columns: int, size: tuple[float, float], **sharing: Any
) -> Iterator[np.ndarray]:
    """Yield a flat array of axes, each `size` inches, and save them as `stem`.png and `stem`.pdf."""
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(size[0] * columns, size[1] * rows + 0.3), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False, **sharing).ravel()
        for suffix in (".png", ".pdf"):
            with atomic_path(stem.with_suffix(suffix)) as partial:
                figure.savefig(partial)


def shared_legend(axes: np.ndarray, columns: int = 6) -> None:
    """Put one legend below the panels, with each label once."""
    entries = {
        label: handle
        for each in axes
        for handle, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    axes[0].figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)


def draw_band(panel: Axes, x: pd.Series, low: pd.Series, high: pd.Series, colour: Any) -> None:
    """Shade the uncertainty around a curve."""
    panel.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)


def plain(text: str) -> str:
    """Escape text, so that matplotlib neither reads it as mathematics nor hides it for its underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
