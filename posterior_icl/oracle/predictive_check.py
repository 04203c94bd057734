"""A prior predictive check: the mean, spread and residual of y, beside those of tasks at the same inputs."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..priors import Mixture, Prior

# A prompt from the prior lies beyond all of these 4,096 tasks, on one given side, once in 4,097 times.
# Nearly all such prompts are cleared by the first round, and so do not pay for the others.
_ROUNDS = (16, 48, 192, *[256] * 15)
_MARGIN = 1.5  # the factor by which the range of the tasks is widened
_ROUNDING = 1e-4  # of the size of y: a smaller difference says nothing, even if there is no noise


class _Summary(NamedTuple):
    """The figures that are compared, for one prompt or as arrays for many."""

    mean: Any
    spread: Any
    residual: Any

    @classmethod
    def of(cls, y: np.ndarray, g: np.ndarray) -> "_Summary":
        return cls(y.mean(axis=-1), y.std(axis=-1), np.sqrt(np.square(y - g).mean(axis=-1)))


class _AtInputs(Mixture):
    """A prior whose tasks all have the same queries."""

    def __init__(self, prior: Prior, x: np.ndarray) -> None:
        super().__init__([prior])
        self._x = x

    def draw_inputs(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.resize(self._x, (count, self.dim))


class PredictiveCheck:
    """Holds the responses y [n] at x [n, d] against tasks of the prior, which it draws as they are needed."""

    def __init__(self, prior: Prior, x: np.ndarray, y: np.ndarray) -> None:
        self._prior = prior
        self._x = x
        self._y = y
        self._rounds: list[_Summary] = []

    def findings(self, posterior_mean: np.ndarray | None = None, is_quick: bool = False) -> list[str]:
        """Describe each figure that lies well outside the range of the tasks.

        Args:
            posterior_mean: At x. Without it the residual is not checked. By Jensen's inequality, its
                residual is no more prone to be large than that of the true function, which the tasks give.
            is_quick: Use the first round alone, which can describe a poor fit but not prove one.
        """
        observed = _Summary.of(self._y, self._y if posterior_mean is None else posterior_mean)
        for rounds in range(1, len(_ROUNDS) + 1):
            try:
                simulated = self._simulated(rounds)
            except ValueError:  # the prior has only a solver, or its responses overflow at these inputs
                return []
            findings = _outside(observed, simulated)
            if is_quick or not findings:
                break
        return findings

    def _simulated(self, rounds: int) -> _Summary:
        """Return the figures of the tasks of at least so many rounds."""
        points = len(self._x)
        for seed in range(len(self._rounds), rounds):
            prior = _AtInputs(self._prior, self._x)
            with np.errstate(over="ignore", invalid="ignore"):
                tasks = prior.sample(_ROUNDS[seed], 0, points, seed, "probes", cut_for=points)
                self._rounds.append(_Summary.of(tasks.y_query, tasks.truth))
        return _Summary(*np.hstack(self._rounds))


def _outside(observed: _Summary, simulated: _Summary) -> list[str]:
    least = _Summary(*map(np.min, simulated))
    most = _Summary(*map(np.max, simulated))
    overhang = (_MARGIN - 1) / 2 * (most.mean - least.mean)
    lower = _Summary(least.mean - overhang, least.spread / _MARGIN, 0.0)
    upper = _Summary(most.mean + overhang, most.spread * _MARGIN, most.residual * _MARGIN)
    slack = _ROUNDING * math.hypot(observed.mean, observed.spread)
    names = "the mean of y", "the standard deviation of y", "the residual"
    return [
        f"{name} is about {value:.3g}, where the prior expects {_usual_range(draws)}"
        for name, value, draws, low, high in zip(names, observed, simulated, lower, upper, strict=True)
        if value < low - slack or value > high + slack
    ]


def _usual_range(draws: np.ndarray) -> str:
    low, high = np.quantile(draws, [0.05, 0.95])
    return f"{low:.2g} to {high:.2g}"
