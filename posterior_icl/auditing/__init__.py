"""The audit of an oracle: bounds on the Bayes risk, tests of calibration, and a verdict."""

from .runner import audit

__all__ = ["audit"]
