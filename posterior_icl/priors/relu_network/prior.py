"""The two-layer networks of Garg et al. (arXiv:2208.01066)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...batching import CALL_BUDGET, FEWEST_POINTS, slices
from ...checks import whole
from ...errors import LimitError
from ...hyperpriors import checked_noise, positive_or_random
from ...inference import normals
from ..base import Prior
from ..draws import Draws
from .solver import NetworkSolver

MAX_WEIGHTS = 2**17


@dataclass(frozen=True)
class ReluNetwork(Prior):
    """Networks g(x) = scale √(2 / hidden) Σ aⱼ relu(wⱼᵀx), with standard normal weights and no biases.

    These are the tasks of Garg et al. (arXiv:2208.01066). The variance of g(x) is (scale ‖x‖)².

    Args:
        dim: The dimension of x.
        hidden: The number of hidden units. The network has hidden × (dim + 1) weights, up to 131,072.
        noise: The standard deviation of y - g(x), which is Gaussian.
        scale: A factor on g.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.

    Example:
        >>> from posterior_icl import PosteriorMean, ReluNetwork
        >>> oracle = PosteriorMean(ReluNetwork(dim=1, hidden=50))
        >>> oracle([1.0, -1.0], [1.0, 0.5], [2.0, -2.0]).round(1)
        array([2., 1.])
    """

    dim: int = 20
    hidden: int = 100
    noise: Any = 0.1
    scale: Any = 1.0
    inputs: Any = None

    def checked_settings(self) -> dict[str, Any]:
        sizes = {name: whole(name, getattr(self, name), 1) for name in ("dim", "hidden")}
        if sizes["hidden"] * (sizes["dim"] + 1) > MAX_WEIGHTS:
            raise LimitError(f"ReluNetwork takes up to {MAX_WEIGHTS:,} for hidden × (dim + 1), not {sizes}")
        return sizes | {"noise": checked_noise(self.noise), "scale": positive_or_random("scale", self.scale)}

    @property
    def amplitude(self) -> float:
        """The factor on each unit."""
        return self.scale * math.sqrt(2 / self.hidden)

    @property
    def function_size(self) -> int:
        return self.hidden * (self.dim + 1)

    def draw(self, keys: np.ndarray) -> "NetworkDraws":
        weights = normals(keys, self.function_size).reshape(-1, self.hidden, self.dim + 1)
        weights[..., -1] *= math.sqrt(2 / self.hidden) * self.task_values("scale", keys)[:, None]
        return NetworkDraws(self, weights)

    def solver(self, tolerance: float) -> NetworkSolver:
        return NetworkSolver(self, tolerance)


@dataclass(frozen=True)
class NetworkDraws(Draws):
    """Each row of a network's `weights` holds one unit's w, and then its a times the factor on each unit."""

    weights: np.ndarray  # [M, hidden, dim + 1]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        f = np.empty(x.shape[:2])
        hidden = self.prior.hidden
        for points in slices(x.shape[1], max(FEWEST_POINTS, CALL_BUDGET // hidden)):
            for rows in slices(len(x), CALL_BUDGET // (hidden * (points.stop - points.start))):
                units = x[rows, points] @ self.weights[rows, :, :-1].mT
                f[rows, points] = (np.maximum(units, 0, out=units) @ self.weights[rows, :, -1:])[..., 0]
        return f
