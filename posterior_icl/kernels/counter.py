"""Counter-based random numbers: a pure function of a key and a position, the same on every backend.

The formulas take int64 scalars in compiled code, and int64 arrays or tensors outside it. The mixing
constants are those of SplitMix64 (Steele, Lea and Flood, 2014).
"""

from typing import Any

from numba.extending import register_jitable

_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64
UNIT = 2.0**-52


@register_jitable
def derive(key: Any, position: Any) -> Any:
    """Return 64 well-mixed bits, which serve as a further key. The masks make signed shifts logical."""
    bits = key + (position + 0 * key) * _STRIDE  # a Python integer must wrap as the key does
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _FIRST
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _SECOND
    return bits ^ ((bits >> 31) & (2**33 - 1))


@register_jitable
def grid_point(key: Any, position: Any) -> Any:
    """Return an integer i such that (i + 0.5) * UNIT is uniform, strictly inside (0, 1)."""
    return (derive(key, position) >> 12) & (2**52 - 1)
