"""Linear regression with Gaussian weights, dense or sparse."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..checks import whole
from ..errors import LimitError
from ..inference import Solver, normals, uniforms
from ..kernels.numba_backend import derive
from ..likelihoods import Likelihood
from .coefficients import CoefficientPrior
from .label_solvers import LinearLabelSolver
from .responses import USUAL_NOISE, TakesLikelihood
from .ridge import weight_solver

MAX_SUPPORTS = 2**18
MAX_BLOCK_ENTRIES = 2**24  # of the covariances of all the supports together


@dataclass(frozen=True)
class Linear(TakesLikelihood, CoefficientPrior):
    """Linear functions g(x) = wᵀx with Gaussian weights. The posterior mean is ridge regression.

    Args:
        dim: The dimension of x, up to 1,024.
        noise: The standard deviation of y - g(x), which is Gaussian.
        scale: The standard deviation of each weight.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.
        likelihood: "logistic", "probit" or "poisson", in place of the noise. g is then E[y | x].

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

    def checked_settings(self) -> dict[str, Any]:
        return self._checked_sizes(self.dim) | self.checked_responses()

    def whitened(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return features [..., K] and offsets [...] such that f is the offset plus features · N(0, I)."""
        return self.scale * x, np.zeros(x.shape[:-1])

    @property
    def nonzeros(self) -> int:
        """The number of weights that are not zero: all of them."""
        return self.dim

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return self.scale * normals(keys, self.dim)

    def solver(self, tolerance: float) -> Solver:
        return weight_solver(self, tolerance) if self.has_noise else LinearLabelSolver(self, tolerance)


@dataclass(frozen=True)
class SparseLinear(CoefficientPrior):
    """Linear functions g(x) = wᵀx whose Gaussian weights are zero outside a few random coordinates.

    Args:
        dim: The dimension of x, up to 1,024.
        nonzeros: The number of weights that are not zero. Every such support is equally likely.
        noise: The standard deviation of y - g(x), which is Gaussian.
        scale: The standard deviation of each weight in the support.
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
    noise: float = 0.1
    scale: float = 1.0
    inputs: Any = None

    def checked_settings(self) -> dict[str, Any]:
        checked = self._checked_sizes(self.dim) | {"nonzeros": whole("nonzeros", self.nonzeros, 1)}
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
        return self.on_support(normals(keys, self.dim), uniforms(derive(keys, -1), self.dim))

    def on_support(self, weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Scale standard normal `weights` [M, dim], and keep those that have the lowest `scores`."""
        threshold = np.partition(scores, self.nonzeros - 1, axis=1)[:, self.nonzeros - 1, None]
        return self.scale * weights * (scores <= threshold)

    def solver(self, tolerance: float) -> Solver:
        return weight_solver(self, tolerance)
