"""The kernels on NumPy arrays. Each public function allocates; a compiled loop fills the result."""

import numpy as np

from ...threads import map_threads as map_jobs
from ...threads import thread_count as job_count
from .design import gram, most_crowded, scatter_sum, series_values, translate_values
from .evidence import direction_evidence
from .pool import pool_moments
from .projected import weigh_projected
from .quantiles import mixture_quantiles
from .random import example_order, normals, prompt_keys, uniforms
from .sites import match_sites
from .stationary import correlations
from .triangular import cholesky, draw_block, invert_upper, solve, whiten
from .weighing import as_located, locate, weigh

__all__ = [
    "as_located",
    "budget",
    "cholesky",
    "constant",
    "correlations",
    "direction_evidence",
    "draw_block",
    "example_order",
    "get",
    "gram",
    "invert_upper",
    "job_count",
    "locate",
    "map_jobs",
    "match_sites",
    "mixture_quantiles",
    "most_crowded",
    "normals",
    "pool_moments",
    "prompt_keys",
    "put",
    "scatter_sum",
    "series_values",
    "solve",
    "translate_values",
    "uniforms",
    "weigh",
    "weigh_projected",
    "whiten",
    "xp",
]

xp = np
put = constant = get = np.asarray
budget = 2**21

# Once it has freed a block this large, glibc's allocator keeps a job's arrays for the next job. Otherwise
# it returns them to the system, and a fifth of the time goes on faulting them in again.
np.empty(2 * budget - 2**16)
