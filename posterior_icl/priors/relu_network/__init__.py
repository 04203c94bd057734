"""Two-layer ReLU networks with Gaussian weights, and their solver."""

from .prior import ReluNetwork

__all__ = ["ReluNetwork"]
