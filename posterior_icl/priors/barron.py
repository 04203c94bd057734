"""A class of functions with a finite Fourier parameter, as in Li et al. (arXiv:2506.05200)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..batching import sum_examples
from ..checks import positive, whole
from ..errors import LimitError
from ..hyperpriors import checked_noise
from ..inference import Batch, uniforms
from ..inference.gaussian import check_precision
from ..inference.uniform_regression import Regression
from ..inference.uniform_solver import UniformSolver
from ..kernels import Array
from ..streams import generator
from .coefficients import CoefficientPrior
from .inputs import draw_inputs

MAX_DIM = 100
MAX_WAVES = 128


@dataclass(frozen=True)
class Barron(CoefficientPrior):
    """Sums of waves a cos ωᵀx + b sin ωᵀx on the unit ball, with fixed ω, and a and b uniform on [-1, 1].

    Args:
        dim: The dimension of x, up to 100.
        waves: The number of frequencies ω, up to 128.
        bandwidth: The radius of the ball from which the frequencies are drawn, once for the whole class.
        noise: The standard deviation of y - g(x), which is Gaussian, or a SciPy distribution of it.
        scale: The sum is multiplied by `scale` / √`waves`.
        frequency_seed: The seed of the frequencies.
        inputs: The distribution of x, as for `Prior`. It is uniform on the unit ball by default.

    Example:
        >>> from posterior_icl import Barron
        >>> Barron(dim=2, waves=8).frequencies.shape
        (8, 2)
    """

    dim: int = 2
    waves: int = 8
    bandwidth: float = 4.0
    noise: Any = 0.1
    scale: float = 1.0
    frequency_seed: int = 0
    inputs: Any = None

    may_be_noiseless = False
    domain = default_inputs = "ball"

    def checked_settings(self) -> dict[str, Any]:
        sizes = {name: whole(name, getattr(self, name), 1) for name in ("dim", "waves")}
        if sizes["dim"] > MAX_DIM or sizes["waves"] > MAX_WAVES:
            raise LimitError(f"Barron takes dim up to {MAX_DIM} and waves up to {MAX_WAVES}, not {sizes}")
        scales = {name: positive(name, getattr(self, name)) for name in ("bandwidth", "scale")}
        scales["noise"] = checked_noise(self.noise)
        return {**sizes, **scales, "frequency_seed": whole("frequency_seed", self.frequency_seed)}

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The frequencies ω, [waves, dim]."""
        rng = generator(self.frequency_seed, "class")
        return self.bandwidth * draw_inputs("ball", rng, (self.waves, self.dim))

    @property
    def amplitude(self) -> float:
        """The factor on each wave."""
        return self.scale / math.sqrt(self.waves)

    @property
    def bound(self) -> float:
        return math.sqrt(2) * self.amplitude * self.waves

    @property
    def fourier_parameter(self) -> float:
        """C_F = sup |f(0)| + ∫ ‖ω‖ sup |F_f(ω)| dω. Each wave puts at most 1/√2 of the amplitude on ±ω."""
        norms = np.linalg.norm(self.frequencies, axis=1)
        return self.amplitude * float(self.waves + math.sqrt(2) * norms.sum())

    @property
    def function_size(self) -> int:
        return 2 * self.waves

    def features(self, x: np.ndarray) -> np.ndarray:
        return self.amplitude * _waves(np, x @ self.frequencies.T)

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return 2 * uniforms(keys, 2 * self.waves) - 1

    def solver(self, tolerance: float) -> "BarronSolver":
        return BarronSolver(self, tolerance)


class BarronSolver(UniformSolver):
    """A regression on all the waves. There are so few that nothing has to be truncated."""

    def check(self, n: int) -> None:
        check_precision(n, self.prior.scale, self.prior.noise)

    def terms(self, plan: Any) -> int:
        return 2 * self.prior.waves

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        design = self.terms(plan) * (self.terms(plan) + n)
        return max(design, super().values_per_prompt(plan, n, points, refinement))

    def regressions(self, batch: Batch) -> list[Regression]:
        return [_WaveRegression(self.prior, batch)]


class _WaveRegression(Regression):
    def __init__(self, prior: Barron, batch: Batch) -> None:
        self.backend = backend = batch.backend
        self._prior = prior
        self._x = backend.put(batch.x)
        self._y = backend.put(batch.y / prior.noise)
        self._frequencies = backend.constant(prior.frequencies)
        self.values_per_point = terms = 2 * prior.waves
        self.ranges = backend.put(np.repeat([[-1.0], [1.0]], terms, axis=1))
        self.gram, self.moment = sum_examples(self._products, self._x, self._y, terms, backend.budget)
        self.log_scale = backend.full((len(batch.y),), batch.y.shape[1] * prior.likelihood.log_peak)

    def _features(self, x: Array) -> Array:
        return _waves(self.backend.xp, x @ self._frequencies.T) * self._prior.amplitude

    def _products(self, x: Array, y: Array) -> tuple[Array, Array]:
        features = self._features(x) / self._prior.noise
        return features.mT @ features, (y[:, None] @ features)[:, 0]

    def squared_residual(self, rows: Array, coefficients: Array, slope: Array) -> Array:
        def squares(x: Array, y: Array) -> tuple[Array]:
            fitted = (self._features(x) @ coefficients[..., None])[..., 0] / self._prior.noise
            return (((y - fitted) ** 2).sum(-1),)

        return sum_examples(
            squares, self._x[rows], self._y[rows], self.values_per_point, self.backend.budget
        )[0]

    def predictive(self, rows: Array, points: Array) -> tuple[Array, Any, Any]:
        return self._features(points), 0.0, 0.0

    def root(self, row: Array, points: Array) -> np.ndarray:
        return np.zeros((points.shape[1], 0))


def _waves(xp: Any, angles: Array) -> Array:
    return xp.concat([xp.cos(angles), xp.sin(angles)], axis=-1)
