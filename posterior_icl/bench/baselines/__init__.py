"""Classical estimators. Each is tuned on the prompt alone and takes time linear in n."""

from .base import Baseline
from .kernel import KernelSmoother
from .projection import ProjectionPursuit
from .series import PolynomialSeries

__all__ = ["Baseline", "KernelSmoother", "PolynomialSeries", "ProjectionPursuit"]
