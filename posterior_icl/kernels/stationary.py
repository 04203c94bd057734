"""The correlation functions of the Gaussian processes, for both backends."""

from typing import Any

from numba.extending import register_jitable

from .elementwise import exp, sqrt


@register_jitable(forceinline=True)
def correlation(squared_distance: Any, smoothness: float) -> Any:
    """Return Matérn's for ν = `smoothness` of 0.5, 1.5 or 2.5; past that, its limit, the RBF kernel."""
    if smoothness > 2.5:
        return exp(-0.5 * squared_distance)
    distance = sqrt(2.0 * smoothness * squared_distance)
    linear = 1.0 if smoothness > 1 else 0.0
    quadratic = 1 / 3 if smoothness > 2 else 0.0
    return (1.0 + distance * (linear + quadratic * distance)) * exp(-distance)
