"""The form in which every sampler hands over a whole posterior distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Atoms:
    """Weighted Gaussian processes for g, for one prompt. Their weights sum to a component's evidence.

    An atom is a draw of the random coefficients, a support or a task; its variance is what that leaves
    open. Each run of `sharing` atoms has one covariance.
    """

    log_weights: np.ndarray  # [S]
    moments: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Any]]  # of some atoms at points [P, d]
    root: Callable[[int, np.ndarray], np.ndarray] | None = None  # [P, rank], of a run's covariance
    sharing: int = 1
    member: int = 0  # the component, among those of the sampler
