"""Adaptive quadrature over the random settings of a prior."""

from .solver import SettingsSolver

__all__ = ["SettingsSolver"]
