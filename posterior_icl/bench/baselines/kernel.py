"""The Nadaraya-Watson estimator on binned data, with a leave-one-out bandwidth."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from .base import Baseline
from .grid import Grid, to_unit_box

_MOST_BINS = {1: 512, 2: 96, 3: 32}
_PULL_TO_MEAN = 1e-8  # a weight that only counts where no example is in reach


@dataclass(frozen=True)
class KernelSmoother(Baseline):
    """This baseline predicts a local average of the responses, under a Gaussian kernel.

    It is the Nadaraya-Watson estimator on binned inputs. Leave-one-out cross-validation chooses the bandwidth
    for each prompt. It maps x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q].

    Args:
        dim: The dimension d of the inputs, from 1 to 3.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.bench.baselines import KernelSmoother
        >>> x = np.linspace(0, 1, 200)
        >>> KernelSmoother()(x, x**2, x_query=[0.3, 0.5]).round(2)
        array([0.09, 0.25])
    """

    def __post_init__(self) -> None:
        if self.dim not in _MOST_BINS:
            raise ValueError(f"KernelSmoother takes dim from 1 to 3, got {self.dim}")

    def _bins_per_axis(self, n: int) -> int:
        return min(_MOST_BINS[self.dim], round((16 * n) ** (1 / self.dim)), round(32 * n**0.25))

    def _floats_per_prompt(self, n: int, queries: int) -> int:
        return self._bins_per_axis(n) ** self.dim + 2 * (n + queries)

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        x, x_query = to_unit_box(x, x_query)
        bins = self._bins_per_axis(y.shape[1])
        grid = Grid(x, bins)
        counts = grid.total()
        sums = grid.total(y)
        means = sums / np.maximum(counts, 1)
        spread = np.maximum(grid.total(y * y) - sums * means, 0)
        best_fit = np.zeros(grid.shape)
        best_score = np.full(len(y), np.inf)
        for bandwidth in 2 ** np.arange(-1, np.log2(bins), 0.5):
            weight = _smooth(counts, bandwidth) + _PULL_TO_MEAN
            fit = _smooth(sums, bandwidth) / weight
            # An example has weight 1 in its own bin: leaving it out scales its residual by this.
            inflation = weight / np.maximum(weight - 1, _PULL_TO_MEAN)
            squares = spread + counts * (means - fit) ** 2
            score = (squares * inflation**2).reshape(len(y), -1).sum(axis=1)
            better = score < best_score
            best_fit[better] = fit[better]
            best_score[better] = score[better]
        prompt = np.broadcast_to(np.arange(len(y))[:, None], x_query.shape[:2])
        position = np.moveaxis(x_query * bins - 0.5, -1, 0)
        return ndimage.map_coordinates(best_fit, [prompt, *position], order=1, mode="nearest")


def _smooth(values: np.ndarray, bandwidth: float) -> np.ndarray:
    """Convolve [B, bins, ...] along every axis but the first. The bandwidth is in bins."""
    offsets = np.arange(values.shape[1])
    profile = np.exp(-0.5 * (offsets / bandwidth) ** 2)
    profile[profile < 1e-20] = 0  # subnormal numbers would slow the products down
    kernel = linalg.toeplitz(profile)
    for _ in range(values.ndim - 1):
        values = np.tensordot(values, kernel, axes=(1, 0))
    return values
