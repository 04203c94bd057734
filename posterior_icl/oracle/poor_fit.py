"""Whether a prior could have given one prompt, from a single solve.

There are two tests. One is a Bayes factor against a model that ignores x. The other is a prior predictive
check: it holds the mean, spread and residuals of y against those of tasks drawn at the same inputs.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from ..errors import ConvergenceError, LimitError
from ..inference.smc import log_sum_exp
from ..priors import Mixture, Prior
from .posterior import Posterior
from .prior_draws import COLLAPSED_BELOW

# By Markov's inequality, one prompt in this many from the prior gives any rival model so large a factor.
_DECISIVE_FACTOR = 1e4
_ALLOWANCE = 0.5  # in log evidence for each example, so that a long prompt does not expose a harmless flaw
_RIVAL_VARIANCES = 2.0 ** np.arange(-120, 120, 0.5)

_CHECKED_EXAMPLES = 32
# A prompt from the prior lies beyond all of these 4,096 tasks, on one given side, once in 4,097 times.
# Nearly all such prompts are cleared by the first round, and so do not pay for the others.
_ROUNDS = (16, 48, 192, *[256] * 15)
_MARGIN = 1.5  # the factor by which the range of the tasks is widened
_ROUNDING = 1e-4  # of the size of y: a smaller difference says nothing, even if there is no noise


class _Summary(NamedTuple):
    """What the predictive check compares, for one prompt or as arrays for many."""

    mean: Any
    spread: Any
    residual: Any

    @classmethod
    def of(cls, y: np.ndarray, g: np.ndarray) -> "_Summary":
        return cls(y.mean(axis=-1), y.std(axis=-1), np.sqrt(np.square(y - g).mean(axis=-1)))


class _AtInputs(Mixture):
    """A prior whose tasks all have the same queries."""

    def __init__(self, prior: Prior, x: np.ndarray) -> None:
        super().__init__(prior)
        self._x = x

    def draw_inputs(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.resize(self._x, (count, self.dim))


def poor_fit_message(prior: Prior, x: np.ndarray, y: np.ndarray, solve: Callable[..., Posterior]) -> str:
    """Say why the prior cannot explain x [n, d] and y [n], and what to do. It is empty if the prior can.

    `solve` is the oracle's `posterior`.
    """
    if not len(y):
        return ""
    rows = np.linspace(0, len(y) - 1, min(len(y), _CHECKED_EXAMPLES)).round().astype(int)
    posterior = _sound_posterior(solve, x, y, x[rows])
    is_outdone = posterior is not None and _is_outdone(prior, y, posterior.log_evidence)

    # By Jensen's inequality the posterior mean leaves no more, on average, than the true function does.
    observed = _Summary.of(y[rows], y[rows] if posterior is None else posterior.mean)
    findings: list[str] = []
    for simulated in _simulations(prior, x[rows]):
        findings = _findings(observed, simulated)
        if is_outdone or not findings:
            break
    if is_outdone:
        findings.append("a model that ignores X gives y a far higher likelihood")
    if not findings:
        return ""
    return f"the prior cannot explain these data: {'; '.join(findings)}. {_advice(prior)}"


def _sound_posterior(solve: Callable[..., Posterior], *prompt: np.ndarray) -> Posterior | None:
    """Return the posterior, or None if the oracle has none to trust, which `predict` then reports."""
    try:
        posterior = solve(*prompt)
    except (ConvergenceError, LimitError):
        return None
    return posterior if posterior.ess >= COLLAPSED_BELOW else None


def _is_outdone(prior: Prior, y: np.ndarray, log_evidence: float) -> bool:
    """Tell whether responses that are independent of x are a decisively better model than the prior."""
    likelihoods = [each.likelihood for each in prior.components]
    if not all(each.noise_scale for each in likelihoods):  # without noise there is no density to compare
        return False
    rival = _log_evidence_of_counts(y) if likelihoods[0].is_discrete else _log_evidence_of_reals(y)
    return rival - log_evidence > math.log(_DECISIVE_FACTOR) + _ALLOWANCE * len(y)


def _log_evidence_of_counts(y: np.ndarray) -> float:
    """Return the log probability of y as geometric draws, with a uniform prior on their parameter."""
    are_counts = (y >= 0).all() and (y == y.round()).all()
    return betaln(len(y) + 1, y.sum() + 1) if are_counts else -math.inf


def _log_evidence_of_reals(y: np.ndarray) -> float:
    """Return the log density of y as Gaussian draws, whose mean and spread may each have any size."""

    def log_density(squared_norm: float, dim: int) -> float:
        terms = -0.5 * (squared_norm / _RIVAL_VARIANCES + dim * np.log(math.tau * _RIVAL_VARIANCES))
        return float(log_sum_exp(terms)) - math.log(len(terms))

    # The rival gets no credit for y being constant or exactly centred, which only makes the test safer.
    if not np.ptp(y):
        return -math.inf
    along_ones = max(len(y) * y.mean() ** 2, y.var())
    # A rotation splits y into its part along (1, ..., 1) and the rest.
    return log_density(along_ones, 1) + log_density(len(y) * y.var(), len(y) - 1)


def _simulations(prior: Prior, x: np.ndarray) -> Iterator[_Summary | None]:
    """Yield, round by round, the summaries of all the tasks drawn so far at x. None means that it failed."""
    summaries = np.empty((len(_Summary._fields), 0))
    for seed, count in enumerate(_ROUNDS):
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                tasks = _AtInputs(prior, x).sample(count, 0, len(x), seed, "probes", cut_for=len(x))
                summaries = np.hstack([summaries, _Summary.of(tasks.y_query, tasks.truth)])
        except ValueError:  # the prior has only a solver, or its responses overflow at these inputs
            yield None
            return
        yield _Summary(*summaries)


def _findings(observed: _Summary, simulated: _Summary | None) -> list[str]:
    """Describe each figure of the data that lies well outside the range of the prior's tasks."""
    if simulated is None:
        return []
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


def _advice(prior: Prior) -> str:
    if prior.components[0].likelihood.is_discrete:
        return "Standardise X, add a constant column for an offset, or change the prior's scale or family"
    return (
        "Standardise X and y (as StandardScaler and TransformedTargetRegressor do), or set the prior's scale "
        "to suit them. Then set its noise near the size of the residuals, or search over prior__noise"
    )
