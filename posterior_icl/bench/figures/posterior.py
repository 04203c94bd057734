"""What the oracle believes: about one prompt, and about the smoothness."""

import copy
from pathlib import Path

import numpy as np
import seaborn

from ...figure_style import PALETTE, panels, shared_legend
from ...priors.wavelet.features import project
from ...streams import generator
from ..cases import NO_SHIFT
from ..lineup import Lineup
from ..scoring import ORACLE
from .style import look, title

_LENGTHS = (2, 4, 8, 16, 32, 64, 128, 256, 512)
_PROMPTS = 32
_TOLERANCE = 0.3  # the spread between prompts is far larger


def draw_prompt(lineup: Lineup, n: int, stem: Path) -> None:
    """Draw one prompt of the first component along its true direction, which no predictor is told."""
    component = lineup.settings.prior.components[0]
    seed = lineup.settings.seed
    rng = generator(seed, "tasks")
    function = component.draw_functions(rng, 1, [component.truncated(n, 1e-3)])
    direction = function.groups[0].directions[0]  # type: ignore[index]
    x = component.draw_inputs(rng, n)
    y = function(x)[0] + component.noise * rng.standard_normal(n)
    line = np.linspace(-1, 1, 200)[:, None] * direction.T
    t = project(line, direction)[:, 0]
    truth = function(line)[0]
    posterior = lineup.oracle.posterior(x, y, line)
    curves = {ORACLE: posterior.mean}
    curves |= {name: model(x, y, line) for name, model in lineup.transformer_at(n).items()}
    with panels(stem, 1, 2, (3.45, 2.4)) as axes:
        for panel, offset, data in zip(axes, (0, truth), (y, y - function(x)[0]), strict=True):
            band = (posterior.mean + sign * 2 * posterior.std - offset for sign in (-1, 1))
            panel.fill_between(t, *band, color="0.85", linewidth=0, label="± 2 posterior s.d.")
            panel.plot(t, truth - offset, "--", color=PALETTE[0], label="true $g$")
            for name, values in curves.items():
                panel.plot(t, values - offset, **look(name) | {"marker": ""})
            panel.plot(project(x, direction)[:, 0], data, "o", color="0.35", zorder=6, label="examples")
            panel.set(xlabel=r"$(u^\top x + 1)\,/\,2$", xlim=(0, 1))
        axes[0].set(ylabel="$y$", title=rf"one prompt, $\alpha$ = {component.alpha:g}, $n$ = {n}")
        axes[1].set(ylabel="$y - g(x)$", title="the same, less the true function")
        shared_legend(axes)


def draw_component_probs(lineup: Lineup, stem: Path) -> None:
    """Draw the probability of each α as a prompt grows, averaged over prompts of each true β."""
    components = lineup.settings.prior.components
    oracle = copy.copy(lineup.oracle)
    oracle.tolerance = _TOLERANCE
    colours = seaborn.color_palette("viridis", len(components))
    with panels(stem, 1, len(components), (6.9 / max(len(components), 2), 2.0), sharey=True) as axes:
        for index, (panel, truth) in enumerate(zip(axes, components, strict=True)):
            tasks = truth.sample(_PROMPTS, _LENGTHS[-1], 0, (lineup.settings.seed, index))
            probs = np.array(
                [
                    oracle.posterior(tasks.x[:, :n], tasks.y[:, :n], tasks.x_query).component_probs
                    for n in _LENGTHS
                ]
            )
            means = probs.mean(axis=1).T
            errors = probs.std(axis=1, ddof=1).T / _PROMPTS**0.5
            for component, colour, mean, error in zip(components, colours, means, errors, strict=True):
                panel.plot(_LENGTHS, mean, "o-", color=colour, label=rf"$\alpha$ = {component.alpha:g}")
                panel.fill_between(_LENGTHS, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
            panel.set_xscale("log", base=2)
            panel.set(xlabel="examples $n$", ylim=(0, 1), title=title(f"{truth.alpha:g}", NO_SHIFT))
        axes[0].set_ylabel("posterior probability")
        shared_legend(axes)
