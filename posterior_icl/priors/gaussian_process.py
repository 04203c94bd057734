"""Stationary Gaussian processes with fixed hyperparameters."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..batching import FEWEST_POINTS, map_points
from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..inference import Batch, Conditioned, GaussianMixture, Solver, normals
from ..inference.gaussian import check_precision, covariance_root
from ..kernels import Array, Backend
from ..kernels.numba_backend import correlations, derive
from ..likelihoods import Likelihood
from .draws import Draws
from .label_solvers import ProcessLabelSolver
from .responses import USUAL_NOISE, TakesLikelihood

MAX_DIM = 1024
MAX_POINTS = 2**14
# The variance is the prior's less nearly all of it, so it needs more spare digits than a mean does.
MAX_PRECISION = 2e12

_SMOOTHNESS = (0.5, 1.5, 2.5)
_WAVES = 1024  # in a drawn function, whose values are then Gaussian to about a thousandth


@dataclass(frozen=True)
class GaussianProcess(TakesLikelihood):
    """A centred Gaussian process, with the kernel that scikit-learn calls `RBF` or `Matern`.

    Args:
        kernel: "rbf" or "matern".
        lengthscale: One number, or one for each coordinate.
        dim: The dimension of x, up to 1,024.
        noise: The standard deviation of y - g(x), which is Gaussian.
        scale: The standard deviation of g(x).
        nu: The smoothness of "matern": 0.5, 1.5 or, by default, 2.5.
        inputs: The distribution of x, as for `Prior`. It is uniform on the unit cube by default.
        likelihood: "logistic", "probit" or "poisson", in place of the noise. g is then E[y | x].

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
    scale: float = 1.0
    nu: float | None = None
    inputs: Any = None
    likelihood: Likelihood = field(default=None, compare=False)  # type: ignore[assignment]

    default_inputs = "cube"
    has_exact_functions = False

    def checked_settings(self) -> dict[str, Any]:
        checked = self.checked_responses() | {"scale": positive("scale", self.scale)}
        if (dim := whole("dim", self.dim, 1)) > MAX_DIM:
            raise LimitError(f"GaussianProcess takes dim from 1 to {MAX_DIM}, not {dim}")
        lengths = tuple(positive("lengthscale", each) for each in np.ravel(self.lengthscale))
        if len(lengths) not in (1, dim):
            raise ValueError(f"lengthscale must be one number or dim = {dim} of them, not {len(lengths)}")
        if one_of("kernel", self.kernel, ("rbf", "matern")) == "matern":
            if self.nu not in (None, *_SMOOTHNESS):
                raise ValueError(f"nu must be one of {_SMOOTHNESS}, not {self.nu!r}")
            checked["nu"] = float(self.nu or _SMOOTHNESS[-1])
        elif self.nu is not None:
            raise ValueError('nu goes with kernel="matern"')
        return checked | {"dim": dim, "lengthscale": lengths if len(lengths) > 1 else lengths[0]}

    @property
    def smoothness(self) -> float:
        """Matérn's ν, which is infinite for the RBF kernel."""
        return self.nu or math.inf

    @property
    def function_size(self) -> int:
        return _WAVES * (self.dim + 2)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Return points [..., dim] as `Backend.correlations` takes them."""
        return x / self.lengthscale

    def check_length(self, n: int) -> None:
        _check_points(n)

    def values(self, keys: np.ndarray, x: np.ndarray, x_query: np.ndarray) -> list[np.ndarray]:
        """Return exact joint draws, which a function that must take any points later cannot give."""
        joined = np.concatenate([x, x_query], axis=1) / self.lengthscale
        _check_points(joined.shape[1])
        values = self.scale * normals(keys, joined.shape[1])
        for index, (at, row) in enumerate(zip(joined[:, None], values, strict=True)):
            if not index or not np.array_equal(at[0], joined[index - 1]):  # a pooled batch shares its points
                root = covariance_root(correlations(at, at, self.smoothness)[0])
            row[:] = root @ row[: root.shape[1]]
        return np.split(values, [x.shape[1]], axis=1)

    def draw(self, keys: np.ndarray) -> "_WaveDraws":
        shape = len(keys), _WAVES, -1 if len(keys) else 1
        frequencies = normals(derive(keys, -1), _WAVES * self.dim).reshape(shape) / self.lengthscale
        if self.nu is not None:  # the spectral density is Student's t with 2ν degrees of freedom
            squares = normals(derive(keys, -2), _WAVES * round(2 * self.nu)).reshape(shape) ** 2
            frequencies /= np.sqrt(squares.mean(axis=2, keepdims=True))
        amplitudes = normals(keys, 2 * _WAVES).view(complex) * (self.scale / math.sqrt(_WAVES))
        return _WaveDraws(self, frequencies, amplitudes)

    def solver(self, tolerance: float) -> Solver:
        return (GaussianProcessSolver if self.has_noise else ProcessLabelSolver)(self, tolerance)


def _check_points(points: int) -> None:
    if points > MAX_POINTS:
        raise LimitError(f"a Gaussian process takes at most {MAX_POINTS:,} points at once, not {points:,}")


@dataclass(frozen=True)
class _WaveDraws(Draws):
    """Sums of waves from the spectral density, which have the exact covariance and are all but Gaussian."""

    frequencies: np.ndarray  # [M, waves, d]
    amplitudes: np.ndarray  # [M, waves], complex

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = np.empty(x.shape[:2])
        for row, (frequencies, amplitudes) in enumerate(zip(self.frequencies, self.amplitudes, strict=True)):
            values[row] = np.cos(x[row] @ frequencies.T + np.angle(amplitudes)) @ np.abs(amplitudes)
        return values


class GaussianProcessSolver(Solver):
    """Gaussian process regression through a Cholesky factor."""

    def check(self, n: int) -> None:
        _check_points(n)
        check_precision(n, self.prior.scale, self.prior.noise, MAX_PRECISION)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        return 2 * (n + self.prior.dim) * (n + min(points, FEWEST_POINTS))

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        prior = self.prior
        backend = batch.backend
        n = batch.y.shape[1]
        x = backend.put(batch.x / prior.lengthscale)
        y = backend.put(batch.y / prior.scale)
        noise = backend.xp.full_like(y, (prior.noise / prior.scale) ** 2)
        factor = backend.cholesky(backend.correlations(x, x, prior.smoothness), noise)
        fit = _Fit(prior, backend, x, factor, backend.whiten(factor, y[:, None]))
        log_densities = -0.5 * fit.targets[:, 0] ** 2 - backend.xp.log(backend.xp.linalg.diagonal(factor))
        log_evidence = log_densities.sum(-1) - n * math.log(math.sqrt(math.tau) * prior.scale)

        def distribution(row: int) -> list[GaussianMixture]:
            rows = slice(row, row + 1)
            own = _Fit(prior, backend, x[rows], factor[rows], fit.targets[rows])

            def moments(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                mean, variance = own.moments(points[None])
                return backend.get(mean), backend.get(variance)

            return [
                GaussianMixture(backend.get(log_evidence[rows]), moments, lambda _, points: own.root(points))
            ]

        mean, variance = map_points(fit.moments, batch.x_query, n, backend.budget)
        return Conditioned.exact(log_evidence, mean, variance, distribution)


@dataclass(frozen=True)
class _Fit:
    """The regressions of B prompts, in units of the lengthscale and of the prior's scale."""

    prior: GaussianProcess
    backend: Backend
    x: Array  # [B, n, d]
    factor: Array  # [B, n, n], of the covariance of the responses
    targets: Array  # [B, 1, n], the whitened responses

    def _gain(self, scaled: Array) -> Array:
        """Return the whitened correlations with the examples, [B, P, n]."""
        return self.backend.whiten(
            self.factor, self.backend.correlations(scaled, self.x, self.prior.smoothness)
        )

    def moments(self, points: np.ndarray) -> tuple[Array, Array]:
        gain = self._gain(self.backend.put(points / self.prior.lengthscale))
        unexplained = (1 - self.backend.xp.vecdot(gain, gain)).clip(min=0.0)
        return self.prior.scale * (gain @ self.targets.mT)[..., 0], self.prior.scale**2 * unexplained

    def root(self, points: np.ndarray) -> np.ndarray:
        """Return, for a single prompt, a root of the posterior covariance at points [P, d]."""
        scaled = self.backend.put(points[None] / self.prior.lengthscale)
        gain = self._gain(scaled)
        covariance = self.backend.correlations(scaled, scaled, self.prior.smoothness) - gain @ gain.mT
        return self.prior.scale * covariance_root(self.backend.get(covariance[0]))
