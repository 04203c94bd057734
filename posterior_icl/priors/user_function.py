"""Calling a user's function of latents and points, and not trusting it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..batching import slices
from ..prompts import as_finite
from .description import PROBE_DRAWS
from .inputs import probe_generator

_TRIAL_SIZES = 67, 13  # latents and points; odd and unequal, so that a wrong axis shows
_PROBE_BLOCK = 128  # latents and points in one call of a probe
_MOST_DRAWN_AT_ONCE = 512  # latents of each function, for which all the draws of a probe fit in memory
_one_call_at_a_time = threading.RLock()


class UserFunction:
    """A function from z [M, latents] and x [P, dim] to values [M, P, ...], which is tried out on `prior`.

    `shaped(values, z.shape, x.shape)` returns its values in that shape, or raises a ValueError.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], shaped: Callable[..., np.ndarray], prior: Any
    ) -> None:
        self._name = f"{name}(z, x)"
        self._function = function
        self._shaped = shaped
        self.refills_its_output = False
        z, x = trial_arguments(prior)
        self.trial_values = self(z, x)
        corner = self(z[-1:], x[-5:])
        held = function(z.copy(), x.copy())
        before = as_finite(self._name, held).copy()
        self(z[::-1], x[::-1])
        self.refills_its_output = not np.array_equal(as_finite(self._name, held), before)
        expected = self.trial_values[-1:, -5:]
        rounding = 1e-4 * np.abs(self.trial_values).max()
        if corner.shape != expected.shape or not np.allclose(expected, corner, rtol=0, atol=rounding):
            raise ValueError(
                f"{self._name}[i, j] must depend on z[i] and x[j] alone, but it changed with the other "
                "rows or between calls; take all randomness from z, and do not normalise over a batch"
            )

    def __call__(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the values as a new array. The function gets copies of `z` and `x`, which it may edit."""
        try:
            # Another thread must not refill the function's array before it is copied.
            with _one_call_at_a_time if self.refills_its_output else nullcontext():
                values = as_finite(self._name, self._function(z.copy(), x.copy())).copy()
        except Exception as error:
            error.add_note(f"in the prior's function, for z {list(z.shape)} and x {list(x.shape)}")
            raise
        return self._shaped(values, z.shape, x.shape)


def trial_arguments(prior: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the fixed z and x on which a prior's function is tried."""
    rng = probe_generator()
    draws, points = _TRIAL_SIZES
    return rng.standard_normal((draws, prior.latents)), prior.draw_inputs(rng, points)


def probe_blocks(prior: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the pairs of latents and points on which to `probe` a prior's function."""
    rng = probe_generator()
    size = PROBE_DRAWS if prior.latents <= _MOST_DRAWN_AT_ONCE else _PROBE_BLOCK
    for _ in range(PROBE_DRAWS // size):
        z = rng.standard_normal((size, prior.latents))
        x = prior.draw_inputs(rng, size)
        yield from ((z[block], x[block]) for block in slices(size, _PROBE_BLOCK))
