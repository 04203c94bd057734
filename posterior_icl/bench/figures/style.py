"""How the figures of `bench` show predictors, tests and intervals."""

import re
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from ...figure_style import PALETTE, plain
from ..cases import NO_SHIFT, WHOLE_PRIOR
from ..oracle_check import is_distrusted
from ..scoring import ORACLE, ORACLE_MU, ORACLES, TRANSFORMER

_LOOKS: dict[str, dict[str, Any]] = {
    ORACLE: {"color": "black", "marker": "o", "label": r"oracle $g_\pi$", "zorder": 4},
    ORACLE_MU: {"color": PALETTE[9], "marker": "s", "label": r"oracle $g_\mu$", "markersize": 4.5},
    TRANSFORMER: {"color": PALETTE[3], "marker": "D", "zorder": 5},
    "series": {"color": PALETTE[2], "marker": "^"},
    **{name: {"color": PALETTE[4], "marker": "v"} for name in ("kernel", "projection")},
}
_DOUBT: dict[str, Any] = {"color": "red", "markersize": 7, "markerfacecolor": "none", "zorder": 6}
_USER_COLOURS = [PALETTE[index] for index in (1, 0, 5, 6, 8, 7)]


def drawable_interval(
    panel: Axes, x: pd.Series, rows: pd.DataFrame, name: str, colour: Any
) -> tuple[pd.Series, pd.Series]:
    """Return the ends of a column's intervals. An open end is cut at the estimate and drawn as an arrow."""
    ends = []
    for suffix, open_end, arrow in (("_low", 0, r"$\downarrow$"), ("_high", np.inf, r"$\uparrow$")):
        is_open = (rows[name + suffix] == open_end) & (rows[name] != open_end)
        if is_open.any():
            marker = MarkerStyle(arrow, transform=Affine2D().translate(0, 0.6 if open_end else -0.6))
            style: dict[str, Any] = {"linestyle": "", "markersize": 8, "markeredgewidth": 0, "clip_on": False}
            panel.plot(x[is_open], rows.loc[is_open, name], marker=marker, color=colour, **style)
        ends.append(rows[name + suffix].where(~is_open, rows[name]))
    return ends[0], ends[1]


def mark_doubts(panel: Axes, x: pd.Series, rows: pd.DataFrame, name: str) -> None:
    """Mark the points of a curve that an adverse check, or an unconverged prompt, bears on."""
    is_oracle = rows["predictor"].isin(ORACLES)
    is_widened = (rows["unconverged"] > 0) & (is_oracle | (name == "bayes_ratio"))
    marks = (
        (is_distrusted(rows) & is_oracle, "x", "not Bayes: check not passed"),
        (is_widened, "o", "widened: unconverged prompts"),
    )
    for is_marked, marker, label in marks:
        if (is_marked := is_marked & rows[name].notna()).any():
            panel.plot(x[is_marked], rows.loc[is_marked, name], marker, label=label, **_DOUBT)


def look(predictor: str, lineup: Iterable[str] = ()) -> dict[str, Any]:
    """Return the colour, marker and label of a predictor's curve, among those of the `lineup`."""
    users = [name for name in dict.fromkeys([*lineup, predictor]) if name not in _LOOKS]
    colours = {name: {"color": colour, "marker": "P"} for name, colour in zip(users, cycle(_USER_COLOURS))}
    return {"label": plain(predictor), **(_LOOKS | colours)[predictor]}


def is_model(predictor: str) -> bool:
    """Tell whether this is the transformer or one of the user's, as opposed to an oracle or a baseline."""
    return predictor == TRANSFORMER or predictor not in _LOOKS


def mark_extrapolation(panel: Axes, curve: pd.DataFrame, name: str) -> None:
    """Box the points of a curve whose n lies outside the transformer's training."""
    outside = curve[curve["extrapolated"]]
    if len(outside):
        style: dict[str, Any] = _DOUBT | {"color": "0.3"}
        panel.plot(outside["n"], outside[name], "s", label="$n$ outside its training", **style)


def by_smoothness(beta: str) -> tuple[bool, float]:
    """Return a sort key for a `beta` label: numbers as they rise, then names, then the whole prior."""
    number = re.match(r"[\d.]+(e[+-]\d+)?", beta)
    return beta == WHOLE_PRIOR, float(number[0]) if number else np.inf


def title(beta: str, shift: str = NO_SHIFT) -> str:
    heading = r"whole prior $\pi$" if beta == WHOLE_PRIOR else plain(beta).replace(" r=", ", $r$ = ")
    if beta[0].isdigit():
        heading = rf"$\beta$ = {heading}"
    return heading if shift == NO_SHIFT else f"{heading}, {shift_label(shift)}"


def shift_label(shift: str) -> str:
    return "no shift" if shift == NO_SHIFT else plain(shift).replace("coarse_range=", "shift to ")
