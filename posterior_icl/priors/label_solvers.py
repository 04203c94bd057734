"""The solvers of Gaussian functions that are seen through labels or counts."""

from ..inference import Batch, Conditioned, Solver


class LinearLabelSolver(Solver):
    """The solver for a prior that has `whitened(x)`."""

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        raise NotImplementedError


class ProcessLabelSolver(LinearLabelSolver):
    """The solver for a prior that has `scaled(x)`, `smoothness` and `scale`."""
