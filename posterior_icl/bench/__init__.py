"""Risks, rates, and the runner behind `posterior-icl bench`."""

from .evaluation import evaluate
from .exchange import export, score

__all__ = ["evaluate", "export", "score"]
