"""The figures of Section 5 of Ma, Wang and Samworth, with the Bayes risk drawn in."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import ConvergenceError
from ...figure_style import PALETTE, panels, shared_legend
from ...priors import Besov, WaveletPrior
from ..cases import Case
from ..rate_range import RateTarget
from ..runner import Results
from ..scoring import ORACLE, TRANSFORMER
from .posterior import draw_component_probs, draw_prompt
from .style import drawable_interval, look, mark_doubts, shift_label


def draw_paper_figures(results: Results, n: int) -> None:
    """Draw Figures 2 and 3 at length n, one prompt, and the posterior over α, for a single-index prior."""
    settings = results.lineup.settings
    shifts = dict.fromkeys(case.shift for case in results.cases)
    colours = {shift: PALETTE[index % len(PALETTE)] for index, shift in enumerate(shifts)}
    _draw_risks(results.risks[results.risks["n"] == n], results.cases, colours, results.folder / "figure3")
    side_figures = {
        "figure2": partial(_draw_functions, results.cases, colours, settings.seed),
        "prompt": partial(draw_prompt, results.lineup, n),
        "smoothness": partial(draw_component_probs, results.lineup),
    }
    for name, draw in side_figures.items():
        try:
            draw(results.folder / name)
        except (ConvergenceError, ValueError) as error:  # no side figure may cost the run or another figure
            warnings.warn(f"the figure {name!r} is not drawn: {error}", RuntimeWarning, stacklevel=2)


def _draw_functions(cases: list[Case], colours: dict[str, tuple], seed: int, stem: Path) -> None:
    """Draw Figure 2: random link functions at the lowest and the highest smoothness."""
    alphas = [case.prior.components[0].alpha for case in cases]
    extremes = sorted({min(alphas), max(alphas)})
    t = np.linspace(0, 1, 400)
    with panels(stem, 1, len(extremes), (3.45, 2.3), sharey=True) as axes:
        for panel, alpha in zip(axes, extremes, strict=True):
            for index, case in enumerate(cases):
                if alphas[index] == alpha:
                    values = _link(case.prior.components[0]).functions(5, (seed, index))(t)
                    panel.plot(t, values.T, color=colours[case.shift])[0].set_label(shift_label(case.shift))
            panel.set(title=rf"$\alpha$ = {alpha:g}", xlabel="$t$", xlim=(0, 1))
        axes[0].set_ylabel("$g(t)$")
        shared_legend(axes)


def _link(component: WaveletPrior) -> Besov:
    shared = "noise", "scale", "basis", "wavelet", "coarse_range"
    return Besov(component.alpha, **{name: getattr(component, name) for name in shared})


def _draw_risks(risks: pd.DataFrame, cases: list[Case], colours: dict[str, tuple], stem: Path) -> None:
    """Draw Figure 3: the risk against α, and its logarithm against the exponent, with 95% intervals."""
    components = {case.name: case.prior.components[0] for case in cases}
    risks = risks[risks["test"].isin(components) & risks["predictor"].isin([ORACLE, TRANSFORMER])]
    risks = risks.assign(
        alpha=[components[test].alpha for test in risks["test"]],
        exponent=[-RateTarget(components[test]).theory for test in risks["test"]],
    ).sort_values("alpha", kind="stable")
    with panels(stem, 1, 2, (3.45, 2.6)) as axes:
        for (shift, predictor), curve in risks.groupby(["shift", "predictor"], sort=False):
            style = look(predictor)
            style.update(color=colours[shift], markersize=3.5, capsize=2)
            style["label"] += f", {shift_label(shift)}"
            if predictor == ORACLE:
                style |= {"linestyle": "--", "markerfacecolor": "white"}
            for panel, x in zip(axes, (curve["alpha"], curve["exponent"]), strict=True):
                low, high = drawable_interval(panel, x, curve, "risk", style["color"])
                panel.errorbar(x, curve["risk"], [curve["risk"] - low, high - curve["risk"]], **style)
                mark_doubts(panel, x, curve, "risk")
        axes[0].set(xlabel=r"$\alpha$", ylabel="risk", xticks=risks["alpha"].unique(), title="(a)")
        axes[0].set_ylim(bottom=0)
        axes[0].ticklabel_format(axis="y", scilimits=(0, 0), useMathText=True)
        axes[1].set(xlabel=r"$2\alpha\,/\,(2\alpha + 1)$", ylabel="risk", yscale="log", title="(b)")
        shared_legend(axes, columns=len(colours))
