"""Prompts for a prior without noise, which a task has to fit as closely as their numbers were rounded."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..inference import Batch
from ..inference.solver import FLOAT32_ROUNDING, FLOAT64_ROUNDING
from ..prompts import Prompts
from .solvers import Solution


def solve_exactly(
    solve: Callable[[Batch], Solution], batch: Batch, rows: np.ndarray, prompts: Prompts
) -> Solution:
    """Solve these `rows` of the prompts, or raise a `ValueError` that names one which no task fits."""
    # Among a million tasks, one often fits an example by chance to the precision of float32. So that much
    # error is allowed only to responses that float32 holds, and to a prompt that nothing fits otherwise.
    with np.errstate(over="ignore"):
        is_rounded = (batch.y.astype(np.float32) == batch.y).all(axis=1)
    while True:
        solution = solve(replace(batch, rounding=np.where(is_rounded, FLOAT32_ROUNDING, FLOAT64_ROUNDING)))
        is_misfit = ~solution.has_mass.any(axis=1)
        if not is_misfit.any():
            return solution
        if is_rounded[is_misfit].all():
            prompt = f"prompt {rows[is_misfit][0]}" if prompts.batched else "the prompt"
            raise ValueError(
                f"no task of the prior fits the {batch.y.shape[1]} example(s) of {prompt} exactly, as "
                "noise=0 requires; if the data are noisy, rounded more coarsely than to float32, or from "
                "another kind of task, give the prior some noise"
            )
        is_rounded |= is_misfit
