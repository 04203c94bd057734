"""Calling a user's function of latents and points, and not trusting it."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..batching import slices
from ..prompts import as_finite
from .description import PROBE_DRAWS
from .inputs import probe_generator

_TRIAL_SIZES = 67, 13  # latents and points; odd and unequal, so that a wrong axis shows
_PROBE_BLOCK = 128  # latents and points in one call of a probe
_one_call_at_a_time = threading.RLock()


class UserFunction:
    """A function from z [M, latents] and x [P, dim] to values [M, P, ...], which is tried out on `prior`.

    `shaped(values, (M, P))` returns its values in that shape, or raises a ValueError.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], shaped: Callable[..., np.ndarray], prior: Any
    ) -> None:
        self._name = f"{name}(z, x)"
        self._function = function
        self._shaped = shaped
        self._refills_its_output = False
        z, x = _trial_arguments(prior, *_TRIAL_SIZES)
        self.trial_values = self(z, x)
        corner = self(z[-1:], x[-5:])
        held = function(z.copy(), x.copy())
        before = as_finite(self._name, held).copy()
        self(z[::-1], x[::-1])
        self._refills_its_output = not np.array_equal(as_finite(self._name, held), before)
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
            with _one_call_at_a_time if self._refills_its_output else nullcontext():
                values = as_finite(self._name, self._function(z.copy(), x.copy())).copy()
        except Exception as error:
            error.add_note(f"in the prior's function, for z {list(z.shape)} and x {list(x.shape)}")
            raise
        return self._shaped(values, z.shape, x.shape)


def _trial_arguments(prior: Any, draws: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    rng = probe_generator()
    return rng.standard_normal((draws, prior.latents)), prior.draw_inputs(rng, points)


def probe_blocks(prior: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the pairs of latents and points on which to `probe` a prior's function."""
    z, x = _trial_arguments(prior, PROBE_DRAWS, PROBE_DRAWS)
    return [(z[block], x[block]) for block in slices(PROBE_DRAWS, _PROBE_BLOCK)]
