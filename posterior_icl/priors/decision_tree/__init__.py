"""Random decision trees, and their exact posterior."""

from .prior import DecisionTree

__all__ = ["DecisionTree"]
