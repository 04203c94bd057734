"""The prior of a stationary Gaussian process, and its draws."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...checks import one_of, whole
from ...errors import LimitError
from ...hyperpriors import Hyperprior, positive_or_random
from ...inference import Solver, normals
from ...inference.collapsed import CollapsedSolver
from ...inference.gaussian import covariance_root
from ...kernels.numba_backend import correlations, derive
from ...likelihoods import Likelihood
from ..description import OPTIONAL
from ..draws import Draws
from ..label_solvers import ProcessLabelSolver
from ..responses import USUAL_NOISE, TakesLikelihood
from .embedding import embedded, node_settings
from .model import ProcessModel
from .regression import GaussianProcessSolver

MAX_DIM = 1024
MAX_POINTS = 2**14
MAX_RANDOM_LENGTHSCALES = 20

_SMOOTHNESS = (0.5, 1.5, 2.5)
_WAVES = 1024  # in a drawn function, whose values are then Gaussian to about a thousandth


@dataclass(frozen=True)
class GaussianProcess(TakesLikelihood):
    """A centred Gaussian process, with scikit-learn's kernel `RBF`, `Matern` or `ExpSineSquared`.

    `lengthscale`, `noise`, `scale` and `period` may be SciPy distributions, for each task to draw from.

    Args:
        kernel: "rbf", "matern" or "periodic".
        lengthscale: One value for all the coordinates, or a list with one for each.
        dim: The dimension of x, up to 1,024.
        noise: The standard deviation of y - g(x), which is Gaussian.
        scale: The standard deviation of the process.
        nu: The smoothness of "matern": 0.5, 1.5 or, by default, 2.5.
        inputs: The distribution of x, as for `Prior`. It is uniform on the unit cube by default.
        likelihood: "logistic", "probit" or "poisson", in place of the noise. g is then E[y | x].
        period: That of "periodic" along each coordinate, 1 by default.

    Example:
        >>> from posterior_icl import GaussianProcess, PosteriorMean
        >>> oracle = PosteriorMean(GaussianProcess(lengthscale=0.1))
        >>> oracle.posterior([0.0], [1.0], [0.0, 1.0]).std.round(2)
        array([0.1, 1. ])
    """

    kernel: str = "rbf"
    lengthscale: Any = 0.2
    dim: int = 1
    noise: Any = USUAL_NOISE
    scale: Any = 1.0
    nu: float | None = None
    inputs: Any = None
    likelihood: Likelihood = field(default=None, compare=False)  # type: ignore[assignment]
    period: Any = field(default=None, metadata=OPTIONAL)

    default_inputs = "cube"
    has_exact_functions = False

    def checked_settings(self) -> dict[str, Any]:
        checked = self.checked_responses() | {"scale": positive_or_random("scale", self.scale)}
        if (dim := whole("dim", self.dim, 1)) > MAX_DIM:
            raise LimitError(f"GaussianProcess takes dim from 1 to {MAX_DIM}, not {dim}")
        lengths = tuple(positive_or_random("lengthscale", each) for each in np.ravel(self.lengthscale))
        if len(lengths) not in (1, dim):
            raise ValueError(f"lengthscale must be one number or dim = {dim} of them, not {len(lengths)}")
        if (random := sum(isinstance(each, Hyperprior) for each in lengths)) > MAX_RANDOM_LENGTHSCALES:
            raise LimitError(f"at most {MAX_RANDOM_LENGTHSCALES} lengthscales may be random, not {random}")
        if one_of("kernel", self.kernel, ("rbf", "matern", "periodic")) == "periodic":
            checked["period"] = positive_or_random("period", 1.0 if self.period is None else self.period)
        elif self.period is not None:
            raise ValueError('period goes with kernel="periodic"')
        if self.kernel == "matern":
            if self.nu not in (None, *_SMOOTHNESS):
                raise ValueError(f"nu must be one of {_SMOOTHNESS}, not {self.nu!r}")
            checked["nu"] = float(self.nu or _SMOOTHNESS[-1])
        elif self.nu is not None:
            raise ValueError('nu goes with kernel="matern"')
        return checked | {"dim": dim, "lengthscale": lengths if len(lengths) > 1 else lengths[0]}

    @property
    def smoothness(self) -> float:
        """Matérn's ν, which is infinite for the other kernels."""
        return self.nu or math.inf

    @property
    def function_size(self) -> int:
        return _WAVES * (self.dim + 2)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Return points [..., dim] as `Backend.correlations` takes them."""
        return embedded(x, self.lengthscale, self.period)

    def check_length(self, n: int) -> None:
        _check_points(n)

    def values(self, keys: np.ndarray, x: np.ndarray, x_query: np.ndarray) -> list[np.ndarray]:
        """Return exact joint draws, which a function that must take any points later cannot give."""
        settings = node_settings(self, self.task_latents(keys))
        joined = embedded(np.concatenate([x, x_query], axis=1), *settings)
        _check_points(joined.shape[1])
        values = self.task_values("scale", keys)[:, None] * normals(keys, joined.shape[1])
        for index, (at, row) in enumerate(zip(joined[:, None], values, strict=True)):
            if not index or not np.array_equal(at[0], joined[index - 1]):  # a pooled batch shares its points
                root = covariance_root(correlations(at, at, self.smoothness)[0])
            row[:] = root @ row[: root.shape[1]]
        return np.split(values, [x.shape[1]], axis=1)

    def draw(self, keys: np.ndarray) -> "_WaveDraws":
        lengthscales, periods = node_settings(self, self.task_latents(keys))
        axes = self.dim if periods is None else 2 * self.dim
        shape = len(keys), _WAVES, -1 if len(keys) else 1
        frequencies = normals(derive(keys, -1), _WAVES * axes).reshape(shape)
        if self.nu is not None:  # the spectral density is Student's t with 2ν degrees of freedom
            squares = normals(derive(keys, -2), _WAVES * round(2 * self.nu)).reshape(shape) ** 2
            frequencies /= np.sqrt(squares.mean(axis=2, keepdims=True))
        scales = self.task_values("scale", keys)[:, None]
        amplitudes = normals(keys, 2 * _WAVES).view(complex) * (scales / math.sqrt(_WAVES))
        return _WaveDraws(self, lengthscales, periods, frequencies, amplitudes)

    def solver(self, tolerance: float) -> Solver:
        return (GaussianProcessSolver if self.has_noise else ProcessLabelSolver)(self, tolerance)

    def hyperprior_solver(self, tolerance: float) -> Solver:
        if self.has_noise:
            return CollapsedSolver(self, tolerance, ProcessModel)
        if not ProcessModel.is_smooth(self):
            raise LimitError("a random period needs Gaussian noise, and not a likelihood")
        return super().hyperprior_solver(tolerance)


def _check_points(points: int) -> None:
    if points > MAX_POINTS:
        raise LimitError(f"a Gaussian process takes at most {MAX_POINTS:,} points at once, not {points:,}")


@dataclass(frozen=True)
class _WaveDraws(Draws):
    """Sums of waves from the spectral density, which have the exact covariance and are all but Gaussian."""

    lengthscales: np.ndarray  # [M, 1, 1 or d]
    periods: np.ndarray | None  # [M, 1, 1]
    frequencies: np.ndarray  # of the embedded points, [M, waves, d or 2d]
    amplitudes: np.ndarray  # [M, waves], complex

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = np.empty(x.shape[:2])
        for row, (frequencies, amplitudes) in enumerate(zip(self.frequencies, self.amplitudes, strict=True)):
            points = embedded(
                x[row], self.lengthscales[row], None if self.periods is None else self.periods[row]
            )
            values[row] = np.cos(points @ frequencies.T + np.angle(amplitudes)) @ np.abs(amplitudes)
        return values
