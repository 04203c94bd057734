"""Every kernel here is an isotropic one of unit lengthscale, once the points have been moved and scaled."""

import math
from typing import Any

import numpy as np


def embedded(x: np.ndarray, lengthscale: Any, period: Any) -> np.ndarray:
    """Return points [..., d] in units of the lengthscale. A `period` first winds each axis onto a circle.

    The settings broadcast against the points. On circles, the RBF kernel is the periodic one.
    """
    if period is None:
        return x / lengthscale
    angles = x * (math.tau / period)
    return np.concatenate([np.cos(angles) / lengthscale, np.sin(angles) / lengthscale], axis=-1)


def node_settings(prior: Any, z: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the lengthscales [N, 1, 1 or d] and any periods [N, 1, 1], at the latents [N, k] of a prior."""
    lengthscales = prior.hyperpriors.values("lengthscale", z).reshape(len(z), 1, np.size(prior.lengthscale))
    return lengthscales, None if prior.period is None else prior.hyperpriors.values("period", z)[
        :, None, None
    ]
