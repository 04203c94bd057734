"""What the backends' kernels for two-layer ReLU networks have in common.

They take B prompts, each with R runs of N networks, as `weights` [B, R, hidden, dim + 1, N]. A unit's last
weight is its output weight a, and the others are its w. All have standard normal priors.

Normal random numbers come as [B, R, count × stride + N], and network i reads every stride-th from position i
on. With a stride of N the networks are independent. With a stride of 1 they share their normals, shifted, for
1 / N of the cost. Each one's own are still independent, which is all that an unbiased evidence needs.
"""

from typing import Any, NamedTuple

import numpy as np

# The force rounds off each kink over this many steps on either side. That halves the share of moves
# that are rejected. It cannot bias them, since the accept step uses the true density.
KINK_WIDTH = 0.9

# A move that changes the energy by more, either way, has diverged, and overflow may have given it any sign.
LARGEST_ENERGY_CHANGE = 1000.0


class NetworkModel(NamedTuple):
    """The likelihood y ~ N(gain Σ a relu(wᵀx), covariance), for B prompts."""

    x: Any  # [B, n, dim]
    y: Any  # [B, n]
    gain: np.ndarray  # [B], on the host
    covariance: Any  # [B, n, n]
    precision: Any  # its inverse
    root: Any  # which times its own transpose is the covariance
    allows_float32: np.ndarray  # [B], on the host: whether the covariance is far above that rounding error


def stride_of(normals: Any, count: int, size: int) -> int:
    """Return the stride of `normals` that hold `count` numbers for each of `size` networks."""
    return (normals.shape[-1] - size) // count
