"""The Besov prior: a random wavelet series on the unit cube."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import LimitError
from ...inference import Batch
from ...inference.uniform_regression import Regression
from ...inference.uniform_solver import UniformSolver
from .prior import WaveletPrior
from .regression import series_regressions, values_per_regression
from .truncation import Truncation, Truncator

MAX_DIM = 3

_SPARE_TERMS = 64  # so few cost next to nothing, and take the bias far below the Monte Carlo error


@dataclass(frozen=True)
class Besov(WaveletPrior):
    """Random functions of a given smoothness on the unit cube, as wavelet series with uniform coefficients.

    This is equation (7) of Ma, Wang and Samworth (arXiv:2510.23254).

    Args:
        alpha: The smoothness. Roughly, a function has this many derivatives.
        dim: The dimension of x, up to 3.
        noise: The standard deviation of y - g(x), which is Gaussian, or a SciPy distribution of it.
        scale: A factor on the whole function.
        basis: How the wavelets meet the ends of [0, 1]: "periodic", "line" or "cdv".
        wavelet: A Daubechies wavelet or a symlet, by its name in PyWavelets.
        coarse_range: The range of the coarse coefficients. The others are uniform on [-1, 1].
        inputs: The distribution of x, as for `Prior`. It is uniform on the cube by default.
        extra_levels: Truncate the series this much deeper than the automatic choice.

    Example:
        >>> from posterior_icl import Besov
        >>> Besov(alpha=2, dim=2).sample(4, n=10).x.shape
        (4, 10, 2)
    """

    alpha: float
    dim: int = 1
    noise: Any = 0.1
    scale: float = 2.0
    basis: str = "periodic"
    wavelet: str = "db6"
    coarse_range: tuple[float, float] = (-1.0, 1.0)
    inputs: Any = None
    extra_levels: int = 0

    domain = default_inputs = "cube"

    @property
    def index_dim(self) -> int:  # type: ignore[override]
        """The number of coordinates that g depends on: all of them."""
        return self.dim

    def checked_settings(self) -> dict[str, Any]:
        checked = super().checked_settings()
        if checked["dim"] > MAX_DIM:
            raise LimitError(
                f"Besov takes dim from 1 to {MAX_DIM}, not {self.dim}: each level has 2^dim times the "
                "terms of the last. MultiIndex takes more"
            )
        return checked

    def directions(self, keys: np.ndarray) -> None:
        return None

    def solver(self, tolerance: float) -> "BesovSolver":
        return BesovSolver(self, tolerance)


class BesovSolver(UniformSolver):
    """A regression on the terms that the data can see. The plan is a `Truncation` for each component."""

    solves_mixtures = True  # the components share one pass over the examples

    def __init__(self, prior: Any, tolerance: float) -> None:
        super().__init__(prior, tolerance)
        self._truncators = [
            Truncator(each.series, each.noise, tolerance, each.extra_levels, _SPARE_TERMS)
            for each in prior.components
        ]

    def check(self, n: int) -> None:
        for truncator in self._truncators:
            truncator.choose(n)

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> list[tuple[Truncation, ...]]:
        return list(zip(*(each.for_prompts(x, lack_of_fit) for each in self._truncators), strict=True))

    def terms(self, plan: tuple[Truncation, ...]) -> int:
        return max(len(each.drawn) for each in plan)

    def values_per_prompt(self, plan: tuple[Truncation, ...], n: int, points: int, refinement: int) -> int:
        design = max(values_per_regression(each, n, 0) for each in plan)
        return max(design, super().values_per_prompt(plan, n, points, refinement))

    def regressions(self, batch: Batch) -> Sequence[Regression]:
        backend = batch.backend
        return series_regressions(backend, batch.plan, backend.put(batch.x), backend.put(batch.y))
