"""A user's own features, with Gaussian weights that are integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..batching import CALL_BUDGET, slices
from ..checks import whole
from ..errors import LimitError
from ..hyperpriors import checked_noise, positive_or_random
from ..inference import Solver, derive, normals
from ..inference.collapsed import CollapsedSolver
from .base import Prior
from .coefficients import MAX_DIM
from .design_solver import DesignSolver
from .draws import Draws
from .inputs import Recorded, fingerprint
from .linear import Linear
from .linear_models import FeatureModel
from .user_function import UserFunction, probe_blocks

MAX_LATENTS = 128
MAX_SAMPLED_EXAMPLES = 100_000

_PROBED_PAIRS = 8  # latents at each point of a probe


@dataclass(frozen=True)
class FeaturePrior(Prior):
    """Your own features times independent Gaussian weights. Without latents, the posterior is exact.

    Args:
        features: Maps NumPy arrays z [M, latents] and x [P, dim] to K features of each point, [M, P, K], with
            K up to 1,024. Without latents it may return [P, K].
        latents: The number of standard normal latents that the features depend on, up to 128.
        dim: The dimension of x.
        noise: The standard deviation of y - g(x), or a SciPy distribution of it. Without latents it may be 0.
        scale: The standard deviation of each weight, or a SciPy distribution of it.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import FeaturePrior, PosteriorMean
        >>> sines = FeaturePrior(lambda z, x: np.sin(x * np.arange(1, 4)), noise=0.01)
        >>> x = np.linspace(0, 3, 10)
        >>> PosteriorMean(sines)(x, np.sin(2 * x), [np.pi / 4]).round(2)
        array([1.])
    """

    features: Callable[[np.ndarray, np.ndarray], Any]
    latents: int = 0
    dim: int = 1
    noise: Any = 0.1
    scale: Any = 1.0
    inputs: Any = None

    may_be_noiseless = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.features, Recorded) and self.width > MAX_DIM:
            raise LimitError(f"a FeaturePrior takes at most {MAX_DIM:,} features, not {self.width:,}")

    def checked_settings(self) -> dict[str, Any]:
        if not callable(self.features):
            raise ValueError(f"features must be a callable (z, x), not {self.features!r}")
        if (latents := whole("latents", self.latents)) > MAX_LATENTS:
            raise LimitError(f"latents must be from 0 to {MAX_LATENTS}, not {latents}")
        return {
            "latents": latents,
            "dim": whole("dim", self.dim, 1),
            "noise": checked_noise(self.noise, may_be_zero=not latents),
            "scale": positive_or_random("scale", self.scale),
        }

    @cached_property
    def _function(self) -> UserFunction:
        return UserFunction("features", self.features, _as_features, self)

    @property
    def width(self) -> int:
        """The number K of features."""
        return self._function.trial_values.shape[2]

    @property
    def function_size(self) -> int:
        return self.latents + self.width

    def evaluate_features(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the features [M, P, K] as a new array, for z [M, latents] and x [P, dim]."""
        return self._function(z, x) if len(z) and len(x) else np.zeros((len(z), len(x), self.width))

    def design(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features [..., K] of points [..., dim], and offsets of zero, without latents."""
        features = self.evaluate_features(np.empty((1, 0)), x.reshape(-1, self.dim))
        return features.reshape(*x.shape[:-1], self.width), np.zeros(x.shape[:-1])

    def draw(self, keys: np.ndarray) -> "_WeightedFeatures":
        weights = self.task_values("scale", keys)[:, None] * normals(keys, self.width)
        return _WeightedFeatures(self, normals(derive(keys, -1), self.latents), weights)

    def check_length(self, n: int) -> None:
        if self.latents and n > MAX_SAMPLED_EXAMPLES:
            raise LimitError(
                f"a FeaturePrior with latents takes at most {MAX_SAMPLED_EXAMPLES:,} examples, not {n:,}"
            )

    def solver(self, tolerance: float) -> Solver:
        if self.latents:
            return CollapsedSolver(self, tolerance, FeatureModel)
        return DesignSolver(
            self, tolerance, Linear(self.width, self.noise, self.scale).whole_solver(tolerance)
        )

    hyperprior_solver = solver

    @property
    def code_settings(self) -> tuple[str, ...]:
        return (*super().code_settings, "features")

    def probed_values(self, name: str) -> np.ndarray:
        if name != "features":
            return super().probed_values(name)
        # Random weights fold the features into one number, which changes with any of them.
        weights = normals(np.zeros(1, int), self.width)[0]
        parts = [self.evaluate_features(z[:_PROBED_PAIRS], x) for z, x in probe_blocks(self)]
        parts += [self.evaluate_features(z, x[:_PROBED_PAIRS]) for z, x in probe_blocks(self) if self.latents]
        return np.concatenate([np.ravel(each @ weights) for each in parts])

    def describe(self) -> dict[str, Any]:
        if isinstance(self.features, Recorded):
            return super().describe()
        return super().describe() | {"features": fingerprint(self._function.trial_values)}


def _as_features(values: np.ndarray, z: tuple[int, int], x: tuple[int, int]) -> np.ndarray:
    expected = z[0], x[0]
    if not z[1] and values.shape[:-1] in ((x[0],), (1, x[0])):
        values = np.broadcast_to(values, (*expected, values.shape[-1])).copy()
    if values.shape[:-1] != expected or not values.size:
        raise ValueError(
            f"features(z, x) gave shape {list(values.shape)} for z {list(z)} and x {list(x)}; expected "
            f"[{z[0]}, {x[0]}, K], with K features for each z and point"
        )
    return values


@dataclass(frozen=True)
class _WeightedFeatures(Draws):
    z: np.ndarray  # [M, latents]
    weights: np.ndarray  # [M, K]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        prior = self.prior
        values = np.empty(x.shape[:2])
        is_shared = not x.strides[0]
        if is_shared and not prior.latents and len(x):
            return self.weights @ prior.design(x[0])[0].T
        most = CALL_BUDGET // max(x.shape[1] * prior.width, 1) if is_shared or not prior.latents else 1
        for rows in slices(len(x), most):
            features = (
                prior.evaluate_features(self.z[rows], x[rows.start])
                if prior.latents
                else prior.design(x[rows])[0]
            )
            values[rows] = (features @ self.weights[rows, :, None])[..., 0]
        return values
