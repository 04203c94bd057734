"""The posterior of a Gaussian function that is seen through binary labels or counts.

`basis.py` writes the function in as few standard normal latents as the examples see. `propagation.py` fits a
Gaussian to their posterior, `importance.py` and `annealing.py` weigh draws from it, and `posterior.py`
turns the draws into moments. `solver.py` sets the effort and the limits.
"""

from .basis import Basis, Located
from .solver import LabelSolver

__all__ = ["Basis", "LabelSolver", "Located"]
