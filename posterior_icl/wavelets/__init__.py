"""Wavelet bases on [0, 1] and their tensor products."""

from functools import cache

from .basis import Basis, LineBasis, PeriodicBasis
from .cdv import CDVBasis
from .daubechies import vanishing_moments
from .tensor import TensorBasis

__all__ = ["BASES", "Basis", "TensorBasis", "tensor_basis", "vanishing_moments"]

_CLASSES: dict[str, type[Basis]] = {"periodic": PeriodicBasis, "line": LineBasis, "cdv": CDVBasis}
BASES = tuple(_CLASSES)


@cache
def tensor_basis(name: str, wavelet: str, dim: int) -> TensorBasis:
    """Return the one shared instance, so that equal bases share their tables and compare by identity."""
    return TensorBasis(_CLASSES[name](wavelet), dim)
