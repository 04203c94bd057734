"""The kernels on NumPy arrays. Each public function allocates; a compiled loop fills the result."""

import numpy as np

from ...threads import map_threads as map_jobs
from .design import gram, most_crowded, series_values, translate_values
from .random import prompt_keys, uniforms
from .triangular import cholesky, draw_block, invert_upper
from .weighing import locate, weigh

__all__ = [
    "cholesky",
    "constant",
    "draw_block",
    "get",
    "gram",
    "invert_upper",
    "job_values",
    "locate",
    "map_jobs",
    "most_crowded",
    "prompt_keys",
    "put",
    "series_values",
    "translate_values",
    "uniforms",
    "weigh",
    "xp",
]

xp = np
put = constant = get = np.asarray
job_values = 2**19
