"""The kernels on NumPy arrays. Each public function allocates; a compiled loop fills the result."""

from .design import gram, series_values, translate_values
from .random import uniforms

__all__ = ["gram", "series_values", "translate_values", "uniforms"]
