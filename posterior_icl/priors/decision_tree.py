"""The family DecisionTree."""

from .base import Prior


class DecisionTree(Prior):
    """To be built."""
