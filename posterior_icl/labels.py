"""The likelihoods of binary labels and of counts."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from .errors import LimitError
from .kernels import links
from .kernels.numba_backend.labels import log_marginals
from .likelihoods import Likelihood
from .prompts import first_position

MAX_COUNT = 2.0**53  # past it float64 skips whole numbers

_STIRLING_COUNT = 1e3  # from here on Stirling's series is more exact than a difference of large logarithms


@dataclass(frozen=True)
class LinkLikelihood(Likelihood):
    """A likelihood of whole numbers that is log-concave in f, and that the kernels know by its `link`."""

    link: ClassVar[int]

    def __init_subclass__(cls) -> None:
        # The kernels would ignore what a subclass redefines.
        if cls.__module__ != __name__:
            raise TypeError(f"{cls.__name__} must derive from Likelihood, not from a built-in likelihood")

    @abstractmethod
    def is_possible(self, y: np.ndarray) -> np.ndarray:
        """Tell which responses this likelihood can give. In a mixture, the rest are another component's."""

    def log_best(self, y: np.ndarray) -> np.ndarray:
        """Return the least upper bound on `log_prob` over f, which the kernels leave out."""
        return np.where(self.is_possible(y), 0.0, -np.inf)

    def log_marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        if not np.any(variance):
            return self.log_prob(y, mean)
        return self.log_best(y) + log_marginals(self.link, y * self.is_possible(y), mean, variance)

    @property
    def log_peak(self) -> float:
        return 0.0

    @property
    def is_discrete(self) -> bool:
        return True


class BinaryLikelihood(LinkLikelihood):
    """y is 1 with probability `mean(f)`, and otherwise 0."""

    @abstractmethod
    def log_mean(self, f: np.ndarray) -> np.ndarray:
        """Return the log of `mean`, also where that underflows."""

    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return (rng.random(np.shape(f)) < self.mean(f)).astype(float)

    def log_prob(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return self.log_best(y) + self.log_mean((2 * y - 1) * f)

    def is_possible(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1)

    def responses(self, name: str, y: np.ndarray) -> np.ndarray:
        is_possible = self.is_possible(y)
        if is_possible.all():
            return y
        rule = "binary labels must be 0 or 1, False or True, or -1 or 1"
        if (is_wrong := ~is_possible & (y != -1)).any():
            raise ValueError(f"{_first_entry(name, y, is_wrong)}; {rule}")
        if (y == 0).any():
            both = f"{_first_entry(name, y, y == -1)} and {_first_entry(name, y, y == 0)}"
            raise ValueError(f"{both}; {rule}, and not a mix of those")
        return np.maximum(y, 0.0)


class Logistic(BinaryLikelihood):
    """y is 1 with probability 1 / (1 + exp(-f))."""

    link = links.LOGISTIC

    def mean(self, f: np.ndarray) -> np.ndarray:
        return special.expit(f)

    def log_mean(self, f: np.ndarray) -> np.ndarray:
        return np.minimum(f, 0) - np.log1p(np.exp(-np.abs(f)))  # NumPy vectorises these, unlike `log_expit`


class Probit(BinaryLikelihood):
    """y is 1 with probability Φ(f)."""

    link = links.PROBIT

    def mean(self, f: np.ndarray) -> np.ndarray:
        return special.ndtr(f)

    def log_mean(self, f: np.ndarray) -> np.ndarray:
        return special.log_ndtr(f)


class Poisson(LinkLikelihood):
    """y is a Poisson count with mean exp(f)."""

    link = links.POISSON

    def mean(self, f: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(f)

    def sample(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        rates = self.mean(f)
        # NumPy refuses the largest rates, whose counts differ from them only past the eighth digit.
        return np.where(rates > MAX_COUNT, rates, rng.poisson(np.minimum(rates, MAX_COUNT)))

    def log_prob(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        # Measured from the best rate, so that nothing cancels for a large count.
        at_least_one = np.maximum(y, 1)
        gap = f - np.log(at_least_one)
        with np.errstate(over="ignore"):
            return self.log_best(y) - (y == 0) + y * gap - at_least_one * np.expm1(gap)

    def log_best(self, y: np.ndarray) -> np.ndarray:
        small = np.clip(y, 0, _STIRLING_COUNT)
        large = np.maximum(y, _STIRLING_COUNT)
        exact = special.xlogy(small, small) - small - special.gammaln(small + 1)
        stirling = -0.5 * np.log(math.tau * large) - 1 / (12 * large)
        return super().log_best(y) + np.where(y < _STIRLING_COUNT, exact, stirling)

    def is_possible(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y))

    def responses(self, name: str, y: np.ndarray) -> np.ndarray:
        if (is_wrong := ~self.is_possible(y)).any():
            raise ValueError(
                f"{_first_entry(name, y, is_wrong)}; Poisson counts must be whole numbers from 0"
            )
        if (is_huge := y > MAX_COUNT).any():
            raise LimitError(
                f"{_first_entry(name, y, is_huge)}; counts go up to 2⁵³, past which float64 skips some. "
                "If the prior drew it, lower its scale"
            )
        return y


def _first_entry(name: str, y: np.ndarray, is_chosen: np.ndarray) -> str:
    position = first_position(is_chosen)
    return f"{name}{list(position)} is {str(float(y[position])).removesuffix('.0')}"


NAMED_LIKELIHOODS: dict[str, Likelihood] = {"logistic": Logistic(), "probit": Probit(), "poisson": Poisson()}
