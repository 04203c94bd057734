"""The prior over decision trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from ...checks import whole
from ...errors import LimitError
from ...hyperpriors import checked_noise, positive_or_random
from ...inference import normals
from ..base import Prior
from .solver import TreeSolver
from .trees import Trees

MAX_DIM = 1024
MAX_DEPTH = 12


@dataclass(frozen=True)
class DecisionTree(Prior):
    """Full binary trees with Gaussian leaves, as in Garg et al. (arXiv:2208.01066).

    Each node draws a coordinate uniformly, with replacement, and sends x to the right if that coordinate
    is above 0. The posterior is exact.

    Args:
        dim: The dimension of x.
        depth: The number of splits between the root and each of the 2^depth leaves.
        noise: The standard deviation of y - g(x), which is Gaussian. It may be 0, or a SciPy distribution.
        scale: The standard deviation of a leaf's value, or a SciPy distribution of it.
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.

    Example:
        >>> from posterior_icl import DecisionTree, PosteriorMean
        >>> oracle = PosteriorMean(DecisionTree(dim=2, depth=1, noise=0))
        >>> x = [[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0]]
        >>> oracle(x, [0.5, 0.5, 2.0], [[-3.0, -3.0]]).round(3)
        array([2.])
    """

    dim: int = 20
    depth: int = 4
    noise: Any = 0.1
    scale: Any = 1.0
    inputs: Any = None

    may_be_noiseless = True

    def checked_settings(self) -> dict[str, Any]:
        sizes = {"dim": whole("dim", self.dim, 1), "depth": whole("depth", self.depth, 1)}
        for name, most in (("dim", MAX_DIM), ("depth", MAX_DEPTH)):
            if sizes[name] > most:
                raise LimitError(f"DecisionTree takes {name} from 1 to {most}, not {sizes[name]}")
        noise = checked_noise(self.noise, self.may_be_noiseless)
        return sizes | {"noise": noise, "scale": positive_or_random("scale", self.scale)}

    @property
    def function_size(self) -> int:
        return 2 ** (self.depth + 1) - 1  # one number for each node

    def draw(self, keys: np.ndarray) -> Trees:
        of_splits, of_leaves = np.split(normals(keys, self.function_size), [2**self.depth - 1], axis=1)
        splits = np.minimum(ndtr(of_splits) * self.dim, self.dim - 1).astype(np.intp)
        return Trees(self, splits, self.task_values("scale", keys)[:, None] * of_leaves)

    def solver(self, tolerance: float) -> TreeSolver:
        return TreeSolver(self, tolerance)
