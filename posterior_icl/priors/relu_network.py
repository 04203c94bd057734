"""The family ReluNetwork."""

from .base import Prior


class ReluNetwork(Prior):
    """To be built."""
