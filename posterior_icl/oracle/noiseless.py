"""Prompts for a prior without noise, which a task has to fit as closely as their numbers were rounded."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..inference import Batch
from ..inference.solver import FLOAT32_ROUNDING, FLOAT64_ROUNDING
from ..prompts import Prompts
from .solvers import Solution

# Among a million tasks, one often fits an example by chance to the precision of float32. So a prompt starts
# at the precision that its responses show, and is allowed more error only if nothing fits. The last is enough
# for a text file with seven digits.
_ROUNDINGS = np.array([FLOAT64_ROUNDING, FLOAT32_ROUNDING, 3 * FLOAT32_ROUNDING])


def solve_exactly(
    solve: Callable[[Batch], Solution], batch: Batch, rows: np.ndarray, prompts: Prompts
) -> Solution:
    """Solve these `rows` of the prompts, or raise a `ValueError` that names one which no task fits."""
    with np.errstate(over="ignore"):
        levels = (batch.y.astype(np.float32) == batch.y).all(axis=1).astype(int)
    while True:
        solution = solve(replace(batch, rounding=_ROUNDINGS[levels]))
        is_misfit = ~solution.has_mass.any(axis=1)
        if not is_misfit.any():
            return solution
        levels += is_misfit
        if len(refused := rows[levels == len(_ROUNDINGS)]):
            prompt = f"prompt {refused[0]}" if prompts.batched else "the prompt"
            raise ValueError(
                f"no task of the prior fits the {batch.y.shape[1]} example(s) of {prompt} exactly, as "
                "noise=0 requires; if the data are noisy, rounded more coarsely than to float32, or from "
                "another kind of task, give the prior some noise"
            )
