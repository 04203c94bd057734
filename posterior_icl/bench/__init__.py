"""Risks, rates, and the runner behind `posterior-icl bench`."""

from .evaluation import evaluate

__all__ = ["evaluate"]
