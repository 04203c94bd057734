"""What a prior must say of its Gaussian function for `LabelSolver`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...kernels import Array, Backend


class Located(NamedTuple):
    """f at P points is `offsets` + `features` · z, plus a Gaussian that the examples say nothing about."""

    features: Array  # [B, P, r]
    offsets: Array  # [B, P]
    unseen_variance: Array  # [B, P]


@dataclass(frozen=True)
class Basis(ABC):
    """The functions of B prompts in terms of r standard normal latents z, which determine f at the examples.

    Every field that is an array has a row for each prompt.
    """

    backend: Backend
    features: np.ndarray  # [B, n, r], at the examples
    offsets: np.ndarray  # [B, n]

    @abstractmethod
    def locate(self, points: np.ndarray) -> Located:
        """Return the function at points [B, P, d], in the backend's arrays."""

    @abstractmethod
    def unseen_root(self, points: np.ndarray) -> np.ndarray:
        """Return, for a single prompt, a root of the covariance of f at points [P, d] given z."""

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, **{name: it[rows] for name, it in vars(self).items() if hasattr(it, "shape")})
