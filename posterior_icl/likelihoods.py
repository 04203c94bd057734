"""Likelihoods: the only code that knows how a response y comes from a function's value f."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .hyperpriors import Hyperprior

__all__ = ["Likelihood"]

_TRIAL_DRAWS = 1024
_RARELY_HIGHER = 6.0  # the latent of a random noise that one task in a billion exceeds
_CHANCE_REPEATS = 4  # more than continuous responses have, even in float32


class Likelihood(ABC):
    """The distribution of a response y, given the value f that a task's function has at its input.

    A subclass defines `sample`, `log_prob` and `mean`, which all work elementwise on NumPy arrays. The
    regression function g, which predictors are scored against, is `mean(f)`.

    Example:
        >>> import numpy as np
        >>> from scipy import stats
        >>> from posterior_icl import LatentPrior, Likelihood
        >>> class Counts(Likelihood):
        ...     def sample(self, rng, f):
        ...         return rng.poisson(np.exp(f))
        ...     def log_prob(self, y, f):
        ...         return stats.poisson.logpmf(y, np.exp(f))
        ...     def mean(self, f):
        ...         return np.exp(f)
        >>> prior = LatentPrior(lambda z, x: z @ x.T, latents=1, likelihood=Counts())
        >>> y = prior.sample(5, n=10).y
        >>> bool((y == y.round()).all())
        True
    """

    @abstractmethod
    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        """Draw one response for each value in `f`, with all randomness from `rng`."""

    @abstractmethod
    def log_prob(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Return the log density or log probability of each `y` given `f`. The two broadcast."""

    @abstractmethod
    def mean(self, f: np.ndarray) -> np.ndarray:
        """Return the expectation of the response for each value in `f`."""

    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Return `log_prob` summed over the last axis. Samplers spend their time here."""
        return self.log_prob(y, f).sum(axis=-1)

    def marginal_variance(self, variance: np.ndarray) -> np.ndarray | None:
        """Return the variance of y if a Gaussian f of this `variance` makes y Gaussian around its mean.

        It is None otherwise. Quantiles of y are then simulated, and densities are ratios of evidences.
        """
        return None

    def log_marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the log density of `y` if f is Gaussian with this `mean` and `variance`, or else NaN."""
        total = self.marginal_variance(variance)
        if total is None:
            return np.where(variance > 0, np.nan, self.log_prob(y, mean))
        return -0.5 * ((y - mean) ** 2 / total + np.log(math.tau * total))

    def responses(self, name: str, y: np.ndarray) -> np.ndarray:
        """Return a user's `y` as `log_prob` takes it, or raise a ValueError that calls it by this `name`."""
        return y

    @property
    def log_peak(self) -> float:
        """An upper bound on `log_prob`. A finite one saves work in mixtures and in `log_density`."""
        return math.inf

    @property
    def noise_scale(self) -> float:
        """The typical size of y - g, or infinity if there is none. It serves to spot absurd responses."""
        return math.inf

    @property
    def is_discrete(self) -> bool:
        """Whether `log_prob` gives probabilities and not densities. By default, whether responses repeat."""
        f = np.full(_TRIAL_DRAWS, 0.5)  # which is valid as a probability, a rate or a mean
        distinct = len(np.unique(self.sample(np.random.default_rng(0), f)))
        return distinct < _TRIAL_DRAWS - _CHANCE_REPEATS


def check_comparable(likelihoods: Sequence[Likelihood]) -> None:
    """Raise a ValueError unless the evidences under these likelihoods can be weighed against each other."""
    if len(likelihoods) > 1 and len({each.is_discrete for each in likelihoods}) > 1:
        names = " and ".join(sorted({type(each).__name__ for each in likelihoods}))
        raise ValueError(
            f"a Mixture of {names} would weigh probabilities against densities; its components must all have "
            "discrete responses, or all continuous ones"
        )


def restricted(likelihoods: list[Likelihood]) -> list[Likelihood]:
    """Return these likelihoods if each of them checks its `responses`, and otherwise none."""
    return [] if any(type(each).responses is Likelihood.responses for each in likelihoods) else likelihoods


def read_responses(likelihoods: Sequence[Likelihood], name: str, y: np.ndarray) -> np.ndarray:
    """Return responses as the first of a mixture's likelihoods that could have given them reads them."""
    for likelihood in likelihoods[:-1]:
        with suppress(ValueError):
            return likelihood.responses(name, y)
    return likelihoods[-1].responses(name, y)


@dataclass(frozen=True)
class _AdditiveNoise(Likelihood):
    """y is f plus symmetric noise. `scale` is as in SciPy: the standard deviation only for the Gaussian."""

    scale: float

    def __init_subclass__(cls) -> None:
        # Closed forms and fast paths rely on these classes, and would ignore what a subclass redefines.
        if cls.__module__ != __name__:
            raise TypeError(f"{cls.__name__} must derive from Likelihood, not from a built-in noise")

    @abstractmethod
    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray: ...

    def log_prob(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return self.log_likelihood(y[..., None], f[..., None])

    def mean(self, f: np.ndarray) -> np.ndarray:
        return f

    @property
    def noise_scale(self) -> float:
        return self.scale

    @property
    def is_discrete(self) -> bool:
        return False


class GaussianNoise(_AdditiveNoise):
    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return f + self.scale * rng.standard_normal(f.shape)

    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        residuals = f - y
        squares = np.einsum("...i,...i->...", residuals, residuals)
        return residuals.shape[-1] * self.log_peak - squares * (0.5 / self.scale**2)

    def marginal_variance(self, variance: np.ndarray) -> np.ndarray:
        return variance + self.scale**2

    @property
    def log_peak(self) -> float:
        return -math.log(math.sqrt(math.tau) * self.scale)


class NoNoise(_AdditiveNoise):
    """y is f itself. Posteriors are the limits of those under ever less Gaussian noise."""

    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return f

    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        raise ValueError('with noise=0 a response has no density, which method="prior" needs; add some noise')

    def marginal_variance(self, variance: np.ndarray) -> np.ndarray:
        return variance


class LaplaceNoise(_AdditiveNoise):
    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return f + self.scale * rng.laplace(size=f.shape)

    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        distances = np.abs(f - y)
        return distances.shape[-1] * self.log_peak - np.einsum("...i->...", distances) / self.scale

    @property
    def log_peak(self) -> float:
        return -math.log(2 * self.scale)


@dataclass(frozen=True)
class StudentNoise(_AdditiveNoise):
    df: float

    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return f + self.scale * rng.standard_t(self.df, f.shape)

    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        terms = np.log(1 + np.square(f - y) * (1 / (self.df * self.scale**2)))
        return terms.shape[-1] * self.log_peak - np.einsum("...i->...", terms) * ((self.df + 1) / 2)

    @property
    def log_peak(self) -> float:
        log_ratio = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2)
        return log_ratio - math.log(math.sqrt(math.pi * self.df) * self.scale)


@dataclass(frozen=True)
class RandomNoise(Likelihood):
    """Additive noise whose `scale` has a hyperprior. Responses follow only once each task's is `given`."""

    unit: Any  # the same noise at a scale of 1
    scale: Hyperprior

    def given(self, scales: np.ndarray) -> "ScaledNoise":
        """Return the likelihood for values f [M, ...] whose rows have these scales, [M]."""
        return ScaledNoise(self.unit, scales)

    def sample(self, *_: Any) -> np.ndarray:  # type: ignore[override]
        raise ValueError("a random noise belongs to a task: use the prior's task_likelihood(keys)")

    log_prob = sample  # type: ignore[assignment]

    def mean(self, f: np.ndarray) -> np.ndarray:
        return f

    @property
    def noise_scale(self) -> float:
        return float(self.scale(_RARELY_HIGHER))

    @property
    def is_discrete(self) -> bool:
        return False


@dataclass(frozen=True)
class ScaledNoise(Likelihood):
    """The noise `unit`, times one of the `scales` [M] in each row of f."""

    unit: Likelihood
    scales: np.ndarray

    def _by_row(self, f: np.ndarray) -> np.ndarray:
        return self.scales.reshape(-1, *[1] * (f.ndim - 1))

    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return f + self._by_row(f) * self.unit.sample(rng, np.zeros(f.shape))

    def log_prob(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        scales = self._by_row(f)
        return self.unit.log_prob(np.zeros(1), (f - y) / scales) - np.log(scales)

    def mean(self, f: np.ndarray) -> np.ndarray:
        return f


def at_noise(likelihood: Likelihood, scale: float | None) -> Likelihood:
    """Return a random noise at one of its scales, and any other likelihood as it is."""
    return replace(likelihood.unit, scale=scale) if isinstance(likelihood, RandomNoise) else likelihood


def additive_noise(family: str, scale: Any, df: float | None = None) -> Likelihood:
    """Return the likelihood of settings that have been checked."""
    if isinstance(scale, Hyperprior):
        return RandomNoise(additive_noise(family, 1.0, df), scale)
    if df:
        return StudentNoise(scale, df)
    if family == "laplace":
        return LaplaceNoise(scale)
    return GaussianNoise(scale) if scale else NoNoise(0.0)
