"""Linear regression with Gaussian weights, dense or sparse."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..checks import whole
from ..errors import LimitError
from ..hyperpriors import positive_or_random
from ..inference import Solver, normals, uniforms
from ..inference.collapsed import CollapsedSolver
from ..kernels.numba_backend import derive
from ..likelihoods import Likelihood
from ..prompts import as_finite
from .coefficients import CoefficientPrior
from .description import OPTIONAL
from .design_solver import DesignSolver
from .inputs import Recorded
from .label_solvers import LinearLabelSolver
from .linear_models import SpectralModel
from .responses import USUAL_NOISE, TakesLikelihood
from .ridge import weight_solver

MAX_SUPPORTS = 2**18
MAX_BLOCK_ENTRIES = 2**24  # of the covariances of all the supports together

_ROUNDING = 1e-6  # of a covariance that was held in float32
_FLOAT64_ROUNDING = 1e-14


@dataclass(frozen=True)
class Linear(TakesLikelihood, CoefficientPrior):
    """Linear functions g(x) = wᵀx with Gaussian weights. The posterior mean is ridge regression.

    Args:
        dim: The dimension of x, up to 1,024.
        noise: The standard deviation of y - g(x), which is Gaussian. It may be 0, or a SciPy distribution.
        scale: The standard deviation of each weight, or a SciPy distribution of it.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.
        likelihood: "logistic", "probit" or "poisson", in place of the noise. g is then E[y | x].
        mean: The mean of the weights, [dim]. It is zero by default.
        cov: Their covariance over `scale`², [dim, dim], or its diagonal [dim]. It may be singular.

    Example:
        >>> from posterior_icl import Linear, PosteriorMean
        >>> PosteriorMean(Linear(dim=1, noise=1))([1.0], [3.0], [1.0, 2.0]).round(3)
        array([1.5, 3. ])
    """

    dim: int = 20
    noise: Any = USUAL_NOISE
    scale: Any = 1.0
    inputs: Any = None
    likelihood: Likelihood = field(default=None, compare=False)  # type: ignore[assignment]
    mean: Any = field(default=None, metadata=OPTIONAL)
    cov: Any = field(default=None, metadata=OPTIONAL)

    def checked_settings(self) -> dict[str, Any]:
        checked = self._checked_sizes(self.dim, positive_or_random) | self.checked_responses()
        dim = checked["dim"]
        checked["mean"] = _checked_array("mean", self.mean, [(dim,)])
        checked["cov"] = cov = _checked_array("cov", self.cov, [(dim, dim), (dim,)])
        if isinstance(cov, np.ndarray):
            checked["cov"] = np.diag(cov) if cov.ndim == 1 else cov
            checked["_cov_root"] = _symmetric_root(checked["cov"])
        return checked

    def design(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return features [..., K] and offsets [...] such that f = offset + features · N(0, scale² I)."""
        features = x if self.cov is None else x @ self._cov_root
        return features, np.zeros(x.shape[:-1]) if self.mean is None else x @ self._weight_mean

    def whitened(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `design` for weights that are standard normal."""
        features, offsets = self.design(x)
        return self.scale * features, offsets

    @cached_property
    def _cov_root(self) -> np.ndarray:
        return self.cov() if isinstance(self.cov, Recorded) else _symmetric_root(self.cov)

    @property
    def _weight_mean(self) -> np.ndarray:
        return self.mean() if isinstance(self.mean, Recorded) else self.mean

    @property
    def nonzeros(self) -> int:
        """The number of weights that are not zero: all of them."""
        return self.dim

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return self.weights_at(normals(keys, self.dim), self.task_values("scale", keys)[:, None])

    def weights_at(self, z: np.ndarray, scale: Any) -> np.ndarray:
        """Return the weights [M, dim] that standard normal latents [M, dim] give at this scale."""
        weights = scale * (z if self.cov is None else z @ self._cov_root.T)
        return weights if self.mean is None else self._weight_mean + weights

    def solver(self, tolerance: float) -> Solver:
        if not self.has_noise:
            return LinearLabelSolver(self, tolerance)
        if self.mean is not None or self.cov is not None:
            return DesignSolver(
                self, tolerance, Linear(self.dim, self.noise, self.scale).whole_solver(tolerance)
            )
        return (
            CollapsedSolver(self, tolerance, SpectralModel)
            if self.hyperpriors
            else weight_solver(self, tolerance)
        )

    def hyperprior_solver(self, tolerance: float) -> Solver:
        return (
            self.solver(tolerance) if self.has_noise and self.noise else super().hyperprior_solver(tolerance)
        )


def _checked_array(name: str, values: Any, shapes: list[tuple[int, ...]]) -> Any:
    if values is None or isinstance(values, Recorded):
        return values
    array = as_finite(name, values).copy()
    if array.shape not in shapes:
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(
            f"with dim={shapes[0][0]}, {name} must have shape {expected}, not {list(array.shape)}"
        )
    return array


def _symmetric_root(cov: np.ndarray) -> np.ndarray:
    """Return L [d, d] with LLᵀ = `cov`. It is the correlations that are judged, so units do not matter."""
    deviations = np.sqrt(np.abs(cov.diagonal()))
    units = np.where(deviations > 0, deviations, 1)
    correlations = cov / np.outer(units, units)
    if np.abs(correlations - correlations.T).max() > _ROUNDING:
        raise ValueError("cov must be symmetric")
    variances, axes = np.linalg.eigh(correlations)
    if variances[0] < -_ROUNDING * variances[-1]:
        raise ValueError(
            f"cov must have no negative eigenvalue, but that of its correlations is {variances[0]:.3g}"
        )
    variances[variances < _FLOAT64_ROUNDING * variances[-1]] = 0
    # The symmetric root does not depend on the signs or the order that LAPACK gives the axes.
    return deviations[:, None] * (axes * np.sqrt(variances)) @ axes.T


@dataclass(frozen=True)
class SparseLinear(CoefficientPrior):
    """Linear functions g(x) = wᵀx whose Gaussian weights are zero outside a few random coordinates.

    Args:
        dim: The dimension of x, up to 1,024.
        nonzeros: The number of weights that are not zero. Every such support is equally likely.
        noise: The standard deviation of y - g(x), which is Gaussian. It may be 0, or a SciPy distribution.
        scale: The standard deviation of each weight in the support, or a SciPy distribution of it.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import SparseLinear
        >>> weights = SparseLinear(dim=20, nonzeros=3).functions(2)(np.eye(20))
        >>> np.count_nonzero(weights, axis=1).tolist()
        [3, 3]
    """

    dim: int = 20
    nonzeros: int = 3
    noise: Any = 0.1
    scale: Any = 1.0
    inputs: Any = None

    def checked_settings(self) -> dict[str, Any]:
        checked = self._checked_sizes(self.dim, positive_or_random) | {
            "nonzeros": whole("nonzeros", self.nonzeros, 1)
        }
        supports = math.comb(checked["dim"], checked["nonzeros"])
        if not supports:
            raise ValueError(f"nonzeros must be from 1 to dim = {self.dim}, not {self.nonzeros}")
        if supports > MAX_SUPPORTS or supports * checked["nonzeros"] ** 2 > MAX_BLOCK_ENTRIES:
            raise LimitError(
                f"dim={self.dim} with nonzeros={self.nonzeros} has {supports:,} supports; the limit is "
                f"{MAX_SUPPORTS:,}, and {MAX_BLOCK_ENTRIES:,} for their number times nonzeros²"
            )
        return checked

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        weights = self.task_values("scale", keys)[:, None] * normals(keys, self.dim)
        return self.on_support(weights, uniforms(derive(keys, -1), self.dim))

    def on_support(self, weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Keep the `weights` [M, dim] that have the lowest `scores`."""
        threshold = np.partition(scores, self.nonzeros - 1, axis=1)[:, self.nonzeros - 1, None]
        return weights * (scores <= threshold)

    def solver(self, tolerance: float) -> Solver:
        return weight_solver(self, tolerance)
