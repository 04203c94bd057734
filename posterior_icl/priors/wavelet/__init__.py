"""Random wavelet series: the Besov prior, and all that the multi-index prior shares with it."""

from .besov import Besov
from .prior import WaveletPrior

__all__ = ["Besov", "WaveletPrior"]
