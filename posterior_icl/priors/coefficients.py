"""What the priors that are linear in a few known features share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..checks import positive, whole
from ..errors import LimitError
from ..hyperpriors import checked_noise
from .base import Prior
from .draws import FeatureDraws

MAX_DIM = 1024


class CoefficientPrior(Prior, ABC):
    """f(x) is `features(x)` times random `coefficients`."""

    noise: Any
    scale: Any

    may_be_noiseless = True

    def features(self, x: np.ndarray) -> np.ndarray:
        """Return the features [..., K] of points [..., dim]."""
        return x

    @abstractmethod
    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        """Return the coefficients [M, K] of one function for each key."""

    def draw(self, keys: np.ndarray) -> FeatureDraws:
        return FeatureDraws(self, self.coefficients(keys))

    def _checked_sizes(self, dim: object, check_scale: Any = positive) -> dict[str, Any]:
        if whole("dim", dim, 1) > MAX_DIM:
            raise LimitError(f"{type(self).__name__} takes dim from 1 to {MAX_DIM}, not {dim}")
        noise = checked_noise(self.noise, self.may_be_noiseless)
        return {"dim": whole("dim", dim), "noise": noise, "scale": check_scale("scale", self.scale)}
