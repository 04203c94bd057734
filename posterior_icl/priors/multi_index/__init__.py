"""The multi-index prior, and the search for its directions.

A *frame* is a matrix U [d, p] with orthonormal columns. Particles hold frames as [B, p, d, N], so that
array operations run along the N particles.
"""

from .prior import MultiIndex

__all__ = ["MultiIndex"]
