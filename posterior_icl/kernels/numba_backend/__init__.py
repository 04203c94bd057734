"""The kernels on NumPy arrays. Each public function allocates; a compiled loop fills the result."""

import numpy as np

from ...batching import CPU_BUDGET
from ...threads import map_threads as map_jobs
from ...threads import thread_count as job_count
from . import labels, networks, trees
from .design import gram, most_crowded, scatter_sum, series_values, translate_values
from .evidence import direction_evidence
from .gaussians import cholesky, draw_block, invert_upper, match_sites, solve, whiten
from .pool import pool_moments
from .projected import weigh_projected
from .quantiles import mixture_quantiles
from .random import derive, example_order, normals, prompt_keys, take, uniforms
from .stationary import correlations
from .weighing import as_located, locate, weigh

__all__ = [
    "as_located",
    "budget",
    "cholesky",
    "constant",
    "correlations",
    "derive",
    "direction_evidence",
    "draw_block",
    "example_order",
    "full",
    "get",
    "gram",
    "invert_upper",
    "job_count",
    "labels",
    "locate",
    "map_jobs",
    "match_sites",
    "mixture_quantiles",
    "most_crowded",
    "networks",
    "normals",
    "pool_moments",
    "prompt_keys",
    "put",
    "scatter_sum",
    "series_values",
    "solve",
    "take",
    "translate_values",
    "trees",
    "uniforms",
    "weigh",
    "weigh_projected",
    "whiten",
    "xp",
]

xp = np
put = constant = get = np.asarray
full = np.full
budget = CPU_BUDGET

# Once it has freed a block this large, glibc's allocator keeps a job's arrays for the next job. Otherwise
# it returns them to the system, and a fifth of the time goes on faulting them in again.
np.empty(2 * budget - 2**16)
