"""What the oracle believes: about one prompt, and about the smoothness."""

import copy
import warnings
from pathlib import Path

import numpy as np
import seaborn

from ...figure_style import PALETTE, panels, shared_legend
from ...oracle import PosteriorMean
from ...priors import Tasks
from ...priors.wavelet.features import project
from ...streams import generator
from ..attempts import named_prompts, partial_posterior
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
    component = component.given(np.zeros(len(component.hyperpriors)))  # at the median of a random noise
    seed = lineup.settings.seed
    rng = generator(seed, "tasks")
    function = component.draw_functions(rng, 1, [component.truncated(n, 1e-3)])
    direction = function.groups[0].directions[0]  # type: ignore[index]
    x = component.draw_inputs(rng, n)
    y = function(x)[0] + component.noise * rng.standard_normal(n)
    line = np.linspace(-1, 1, 200)[:, None] * direction.T
    t = project(line, direction)[:, 0]
    truth = function(line)[0]
    posterior, converged = partial_posterior(lineup.oracle, x[None], y[None], line[None])
    curves = {ORACLE: posterior.mean[0]}
    curves |= {name: model(x, y, line) for name, model in lineup.transformer_at(n).items()}
    with panels(stem, 1, 2, (3.45, 2.4)) as axes:
        for panel, offset, data in zip(axes, (0, truth), (y, y - function(x)[0]), strict=True):
            band = (posterior.mean[0] + sign * 2 * posterior.std[0] - offset for sign in (-1, 1))
            panel.fill_between(t, *band, color="0.85", linewidth=0, label="± 2 posterior s.d.")
            panel.plot(t, truth - offset, "--", color=PALETTE[0], label="true $g$")
            for name, values in curves.items():
                panel.plot(t, values - offset, **look(name) | {"marker": ""})
            panel.plot(project(x, direction)[:, 0], data, "o", color="0.35", zorder=6, label="examples")
            panel.set(xlabel=r"$(u^\top x + 1)\,/\,2$", xlim=(0, 1))
        axes[0].set(ylabel="$y$", title=rf"one prompt, $\alpha$ = {component.alpha:g}, $n$ = {n}")
        axes[1].set(ylabel="$y - g(x)$", title="the same, less the true function")
        if not converged.all():
            _caption(axes, stem, "The oracle missed its tolerance on this prompt, so its curve may be wrong.")
        shared_legend(axes)


def draw_component_probs(lineup: Lineup, stem: Path) -> None:
    """Draw the probability of each α as a prompt grows, averaged over prompts of each true β."""
    components = lineup.settings.prior.components
    oracle = copy.copy(lineup.oracle)
    oracle.tolerance = _TOLERANCE
    colours = seaborn.color_palette("viridis", len(components))
    unconverged = []
    with panels(stem, 1, len(components), (6.9 / max(len(components), 2), 2.0), sharey=True) as axes:
        for index, (panel, truth) in enumerate(zip(axes, components, strict=True)):
            tasks = truth.sample(_PROMPTS, _LENGTHS[-1], 0, (lineup.settings.seed, index))
            probs = np.array([_component_probs(oracle, tasks, n) for n in _LENGTHS])
            for length, prompt in np.argwhere(np.isnan(probs[..., 0])):
                unconverged.append(f"{prompt} (β = {truth.alpha:g}, n = {_LENGTHS[length]})")
            for component, colour, own in zip(components, colours, probs.transpose(2, 0, 1), strict=True):
                mean, low, high = _mean_and_band(own)
                panel.plot(_LENGTHS, mean, "o-", color=colour, label=rf"$\alpha$ = {component.alpha:g}")
                panel.fill_between(_LENGTHS, low, high, color=colour, alpha=0.2, linewidth=0)
            panel.set_xscale("log", base=2)
            panel.set(xlabel="examples $n$", ylim=(0, 1), title=title(f"{truth.alpha:g}", NO_SHIFT))
        axes[0].set_ylabel("posterior probability")
        if unconverged:
            missed = f"The oracle missed its tolerance on {named_prompts(unconverged)}."
            _caption(axes, stem, f"{missed} The bands allow any answer there.")
        shared_legend(axes)


def _component_probs(oracle: PosteriorMean, tasks: Tasks, n: int) -> np.ndarray:
    """Return the probabilities [B, components] after n examples. An unconverged prompt has NaN."""
    posterior, converged = partial_posterior(oracle, tasks.x[:, :n], tasks.y[:, :n], tasks.x_query)
    return np.where(converged[:, None], posterior.component_probs, np.nan)


def _mean_and_band(probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average [lengths, B] over the prompts. The band is one standard error, and any value for a NaN."""
    known = np.ma.masked_invalid(probs)
    error = known.std(axis=1, ddof=1).filled(0) / _PROMPTS**0.5
    low = known.filled(0).mean(axis=1) - error
    high = known.filled(1).mean(axis=1) + error
    return known.mean(axis=1).filled(np.nan), low, high


def _caption(axes: np.ndarray, stem: Path, text: str) -> None:
    """Put a caveat above the panels, and in the command's output."""
    axes[0].figure.suptitle(text, fontsize="small", wrap=True)
    warnings.warn(f"in the figure {stem.name!r}: {text}", RuntimeWarning, stacklevel=2)
