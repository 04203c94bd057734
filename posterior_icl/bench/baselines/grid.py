"""Equal bins over the bounding box of each prompt: how the baselines stay linear in n."""

import numpy as np


def to_unit_box(x: np.ndarray, x_query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both arrays in coordinates where each prompt's examples just fill [0, 1]^d."""
    low = x.min(axis=1, keepdims=True)
    width = x.max(axis=1, keepdims=True) - low
    width[width == 0] = 1
    return (x - low) / width, (x_query - low) / width


class Grid:
    """A grid holds the bin of each example of a batch of prompts [B, n, d] in the unit box."""

    def __init__(self, x: np.ndarray, bins_per_axis: int) -> None:
        count, _, dim = x.shape
        self.shape = (count, *[bins_per_axis] * dim)
        along_axes = np.minimum((x * bins_per_axis).astype(np.intp), bins_per_axis - 1)
        flat = np.arange(count)[:, None]
        for axis in range(dim):
            flat = flat * bins_per_axis + along_axes[..., axis]
        self._flat = flat.ravel()

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return the sum of `values` [B, n] in each bin, or the number of examples: [B, bins, ...]."""
        weights = None if values is None else values.ravel()
        totals = np.bincount(self._flat, weights, minlength=int(np.prod(self.shape)))
        return totals.reshape(self.shape).astype(float)
