"""Drawn functions, and weighing them by their likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..batching import CALL_BUDGET, slices
from ..kernels import Array, Backend
from ..kernels.sums import weighted_sums
from ..likelihoods import GaussianNoise, Likelihood
from ..prompts import as_finite, like


@dataclass(frozen=True)
class Draws(ABC):
    """M functions from one component. Every field that is an array has a row for each.

    `Prior.draw` may return a subclass in place of a plain function, to give `method="prior"` a faster way
    to `weigh` them.
    """

    prior: Any

    @abstractmethod
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return each function at its own points: f [M, P] for x [M, P, d]."""

    @property
    def likelihood(self) -> Likelihood:
        return self.prior.likelihood

    def __len__(self) -> int:
        return len(next(iter(self._arrays().values())))

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{name: values[rows] for name, values in self._arrays().items()})

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | Draws)}

    def locate(self, backend: Backend, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Any:
        """Return B prompts in the form that `weigh` takes, for all draws from this component."""
        return x, y, x_query

    def weigh(self, backend: Backend, prompts: Any, best: np.ndarray) -> np.ndarray:
        """Return the sums over these functions for each prompt, [B, 3 + 2q].

        They are a reference log-likelihood r and, with w = exp(log-likelihood - r): Σw, Σw², Σwg and Σwg².
        `best` [B] is a log-likelihood that other draws have reached; r is never below it.
        """
        x, y, x_query = prompts
        likelihood = self.likelihood
        most_points = max(CALL_BUDGET // len(self), 1)
        sums = []
        for rows in slices(len(y), most_points // max(y.shape[1], x_query.shape[1], 1)):
            log_likelihoods = np.zeros((len(self), rows.stop - rows.start))
            for part in slices(y.shape[1], most_points):
                log_likelihoods += likelihood.log_likelihood(y[rows, part], self._at_shared(x[rows, part]))
            at_queries = (
                likelihood.mean(self._at_shared(x_query[rows, part])).transpose(1, 2, 0)
                for part in slices(x_query.shape[1], most_points)
            )
            sums.append(weighted_sums(log_likelihoods.T, at_queries, best[rows]))
        return np.concatenate(sums)

    def _at_shared(self, x: np.ndarray) -> np.ndarray:
        """Return every function at the points of every prompt: f [M, B, P] for x [B, P, d]."""
        points = x.reshape(-1, x.shape[2])
        return self(np.broadcast_to(points, (len(self), *points.shape))).reshape(len(self), *x.shape[:2])


@dataclass(frozen=True)
class KernelDraws(Draws):
    """Draws that the backend's kernels weigh, as long as the noise is Gaussian."""

    @abstractmethod
    def locate_points(self, backend: Backend, x: np.ndarray) -> Any:
        """Return points [B, P, d] in the form that the kernel takes."""

    @abstractmethod
    def weigh_located(self, backend: Backend, prompts: Any, noise: float, best: Array) -> Array:
        """Return what `Backend.weigh` does."""

    def locate(self, backend: Backend, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Any:
        if not isinstance(self.prior.likelihood, GaussianNoise):
            return super().locate(backend, x, y, x_query)
        return self.locate_points(backend, x), backend.put(y), self.locate_points(backend, x_query)

    def weigh(self, backend: Backend, prompts: Any, best: np.ndarray) -> np.ndarray:
        likelihood = self.prior.likelihood
        if not isinstance(likelihood, GaussianNoise):
            return super().weigh(backend, prompts, best)
        constant = prompts[1].shape[1] * likelihood.log_peak  # which the kernels leave out
        sums = backend.get(
            self.weigh_located(backend, prompts, likelihood.scale, backend.put(best - constant))
        )
        sums[:, 0] += constant
        return sums


@dataclass(frozen=True)
class FeatureDraws(KernelDraws):
    """Functions that are the prior's `features(x)` times coefficients."""

    coefficients: np.ndarray  # [M, features]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (self.prior.features(x) @ self.coefficients[..., None])[..., 0]

    def locate_points(self, backend: Backend, x: np.ndarray) -> Any:
        return backend.as_located(backend.put(self.prior.features(x)))

    def weigh_located(self, backend: Backend, prompts: Any, noise: float, best: Array) -> Array:
        examples, y, queries = prompts
        return backend.weigh(backend.put(self.coefficients), examples, y, queries, noise, best)


@dataclass(frozen=True)
class _KeyedDraws(Draws):
    """The plain functions of a user's `draw`, held by their keys."""

    keys: np.ndarray  # [M]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if not x.size:
            return np.zeros(x.shape[:2])
        name = f"{type(self.prior).__name__}.draw(keys)(x)"
        values = as_finite(name, self.prior.draw(self.keys.copy())(x.copy()))
        if values.shape != x.shape[:2]:
            raise ValueError(
                f"{name} gave shape {list(values.shape)} for x {list(x.shape)}; expected {list(x.shape[:2])}"
            )
        return values.copy()  # the function may refill its array


@dataclass(frozen=True)
class _NoisyDraws(Draws):
    """Functions whose tasks each have a noise of their own."""

    keys: np.ndarray  # [M]
    functions: Draws

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.functions(x)

    @property
    def likelihood(self) -> Likelihood:
        return self.prior.task_likelihood(self.keys)


def as_draws(prior: Any, keys: np.ndarray) -> Draws:
    """Return the functions that a single prior draws for these keys."""
    drawn = prior.draw(keys.copy())
    draws = drawn if isinstance(drawn, Draws) else _KeyedDraws(prior, keys)
    return _NoisyDraws(prior, keys, draws) if "noise" in prior.hyperpriors.names else draws


@dataclass(frozen=True)
class Functions:
    """Independent draws from a prior. Call them at points, or give them to `PosteriorMean` as `draws`.

    `Prior.functions` makes them.

    Args:
        prior: The prior that they come from.
        component: The component of each of the M functions, [M].
        groups: The functions of each component, in the order of `component`.

    Example:
        >>> from posterior_icl import Besov
        >>> functions = Besov(2).functions(100)
        >>> functions[:10]([0.2, 0.5, 0.7]).shape
        (10, 3)
    """

    prior: Any
    component: np.ndarray
    groups: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.component)

    def __getitem__(self, rows: slice) -> "Functions":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(f"functions take a slice such as [2:5], not {rows!r}")
        first = rows.indices(len(self))[0]
        skipped = np.bincount(self.component[:first], minlength=len(self.groups))
        kept = np.bincount(self.component[rows], minlength=len(self.groups))
        groups = (it[skip : skip + count] for it, skip, count in zip(self.groups, skipped, kept, strict=True))
        return Functions(self.prior, self.component[rows], tuple(groups))

    def __call__(self, x: Any) -> Any:
        """Return g [M, P] at shared points `x` [P, d] (or [P] when d = 1), or at their own [M, P, d]."""
        points = as_finite("x", x)
        dim = self.prior.dim
        if dim == 1 and points.ndim == 1:
            points = points[:, None]
        if (
            points.ndim not in (2, 3)
            or points.shape[-1] != dim
            or points.shape[:-2] not in ((), (len(self),))
        ):
            raise ValueError(f"expected x [P, {dim}] or [{len(self)}, P, {dim}]; got {list(np.shape(x))}")
        self.prior.check_inputs("x", points)
        values = np.empty((len(self), points.shape[-2]))
        for index, draws in enumerate(self.groups):
            rows = self.component == index
            own = points[rows] if points.ndim == 3 else np.broadcast_to(points, (len(draws), *points.shape))
            values[rows] = draws.prior.likelihood.mean(draws(own))
        return like(x, values)
