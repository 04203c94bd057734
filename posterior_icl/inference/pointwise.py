"""A posterior that is known exactly at each point, though only by draws as a whole."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .solver import GaussianMixture


@dataclass(frozen=True)
class PointwiseMixture(GaussianMixture):
    """Processes that serve for joint draws alone. Quantiles and densities come from `at_point`.

    Args:
        at_point: Maps one point [d] to the exact posterior of f there, with weights that sum to 1.
    """

    at_point: Callable[[np.ndarray], GaussianMixture] = field(kw_only=True)
