"""The log-likelihood of latents that live on a device, and an approximation to its gradient.

A `Likelihood` is written in NumPy. The accept step calls it on the host, once for a whole trajectory. The
leapfrog steps read its slopes from a table on the device, whose errors that accept step corrects.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...batching import CALL_BUDGET, CPU_BUDGET, slices
from ...kernels import Backend
from ..fits import PromptLikelihood
from ..sample import IMPOSSIBLE
from .function import TensorFunction

_CELLS = 256  # of the table, for each example
_POINTS_A_CALL = 256
_FEWEST_ROWS = 64  # fewer particles at once would turn products of matrices into products of vectors
_LEAST_WIDTH = 1e-6  # of the finely divided part of a table, relative to f

# The cells are even in u / (1 + |u|), so they are fine near the middle and still reach far.
_EVEN = np.linspace(-1, 1, _CELLS + 1) * (1 - 1 / _CELLS)
_EDGES = _EVEN / (1 - np.abs(_EVEN))
_CELLS_PER_UNIT = _CELLS / (_EVEN[-1] - _EVEN[0])


class _Table(NamedTuple):
    """The slope in f of the log-likelihood of each of P examples, in cells around the `middle` of its f."""

    examples: slice
    middle: Tensor  # [P]
    width: Tensor  # [P]; half of the cells lie this near the middle
    slopes: Tensor  # [cells, P]

    def read(self, powers: Tensor, f: Tensor) -> Tensor:
        """Return the slopes at values f [M, P], for the likelihoods to these `powers` [P]."""
        offsets = f - self.middle
        places = offsets.div_(offsets.abs().add_(self.width)).mul_(_CELLS_PER_UNIT).add_(_CELLS / 2)
        cells = places.nan_to_num_().long().clamp_(0, _CELLS - 1)
        return self.slopes.gather(0, cells).mul_(powers)


def device_of(backend: Backend) -> torch.device:
    """Return the torch device of a backend, which is the CPU for numba."""
    return torch.device(getattr(backend, "device", "cpu"))


class DeviceLikelihood:
    """The log-likelihood of one prompt, for tensors z [M, latents] on the backend's device."""

    def __init__(self, fit: PromptLikelihood, backend: Backend) -> None:
        function: TensorFunction = fit.prior.tensor_function
        self.backend = backend
        self.device = device_of(backend)
        self.latents = fit.prior.latents
        self._function = function
        self._likelihood = fit.prior.likelihood
        self._y = fit.y
        self._x = self.put(fit.x)
        self._budget = CALL_BUDGET * backend.budget // CPU_BUDGET
        self._tables: list[_Table] = []
        if self.device != function.device and fit.n:
            function.check_device(self._x.new_zeros(1, self.latents), self._x[:1])

    def put(self, array: np.ndarray) -> Tensor:
        """Return an array as a tensor on the device."""
        return torch.as_tensor(array, device=self.device)

    def blocks(self, count: int) -> list[slice]:
        """Split so many particles into blocks that the function can take at once."""
        values = max(min(len(self._y), _POINTS_A_CALL), self.latents)
        return slices(count, max(_FEWEST_ROWS, self._budget // values))

    def __call__(self, z: Tensor, examples: slice) -> np.ndarray:
        """Return the log-likelihoods [M] on some examples. Where one is not finite, z is impossible."""
        totals = np.zeros(len(z))
        for part in _parts(examples):
            with np.errstate(all="ignore"):
                totals += self._likelihood.log_likelihood(self._y[part], self._values(z, part))
        return np.where(np.isfinite(totals), np.maximum(totals, IMPOSSIBLE), IMPOSSIBLE)

    def _values(self, z: Tensor, part: slice) -> np.ndarray:
        blocks = [self._function(z[rows], self._x[part]) for rows in self.blocks(len(z))]
        return torch.cat(blocks).cpu().numpy()

    def tabulate(self, z: Tensor, examples: slice) -> None:
        """Tabulate the slope of each example's log-likelihood, most finely where these latents put f."""
        self._tables = []
        for part in _parts(examples):
            low, middle, high = np.quantile(self._values(z, part), [0.15, 0.5, 0.85], axis=0)
            width = np.maximum(high - low, _LEAST_WIDTH * (1 + np.abs(middle)))
            edges = middle + width * _EDGES[:, None]
            with np.errstate(all="ignore"):
                slopes = np.diff(self._likelihood.log_prob(self._y[part], edges), axis=0)
                slopes /= np.diff(edges, axis=0)
            slopes[~np.isfinite(slopes)] = 0
            self._tables.append(_Table(part, self.put(middle), self.put(width), self.put(slopes)))

    def gradient(self, z: Tensor, powers: Tensor) -> Tensor:
        """Return the gradient on the tabulated examples, each with its likelihood to one of the `powers`."""
        total = None
        for table in self._tables:
            part = table.examples
            term = self._function.gradient(z, self._x[part], partial(table.read, powers[part]))
            total = term if total is None else total + term
        # Any force is valid, as long as it depends on z alone.
        return torch.zeros_like(z) if total is None else total.nan_to_num(0, 0, 0)


def _parts(examples: slice) -> list[slice]:
    parts = slices(examples.stop - examples.start, _POINTS_A_CALL)
    return [slice(examples.start + it.start, examples.start + it.stop) for it in parts]
