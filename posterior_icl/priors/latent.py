"""A user's own prior, as a function of standard normal latents."""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..batching import slices
from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..kernels.numba_backend import normals
from ..prompts import as_finite
from .component import PROBE_DRAWS, Component
from .inputs import Recorded, fingerprint, probe_generator
from .noise import NOISE_FAMILIES, Noise

MAX_LATENTS = 512
CALL_VALUES = 2**17  # that the oracle asks of the function at once; it may need many times as much
_PROBE_BLOCK = 128  # latents and points in one call of a probe
_one_call_at_a_time = threading.RLock()


@dataclass(frozen=True, eq=False)
class LatentPrior(Component):
    """g = `function`(z, ·) for z ~ N(0, I) with `latents` coordinates.

    `function` maps NumPy arrays z [M, latents] and x [P, dim] to the values [M, P] of each of the M
    functions at each point. `noise` is the scale of the `noise_family`, as in SciPy: "gaussian",
    "laplace", or "student-t" with `noise_df` degrees of freedom.
    """

    function: Callable[[np.ndarray, np.ndarray], Any]
    latents: int
    dim: int = 1
    noise: float = 0.1
    noise_family: str = "gaussian"
    noise_df: float | None = None
    inputs: Any = None

    _refills_its_output = False

    def __post_init__(self) -> None:
        super().__post_init__()
        function = self.function
        vars(self)["_function_fingerprint"] = (
            function.fingerprint if isinstance(function, Recorded) else self._try()
        )

    def _checked_settings(self) -> dict[str, Any]:
        if not callable(self.function):
            raise ValueError(f"function must be a callable (z, x), not {self.function!r}")
        checked: dict[str, Any] = {name: whole(name, getattr(self, name), 1) for name in ("latents", "dim")}
        if checked["latents"] > MAX_LATENTS:
            raise LimitError(f"latents must be from 1 to {MAX_LATENTS}, not {self.latents}")
        if one_of("noise_family", self.noise_family, NOISE_FAMILIES) == "student-t":
            checked["noise_df"] = positive("noise_df", self.noise_df)
        elif self.noise_df is not None:
            raise ValueError('noise_df goes with noise_family="student-t"')
        return checked | {"noise": positive("noise", self.noise)}

    def _try(self) -> str:
        """Check that the function is a function of one z and one x at a time; return its fingerprint."""
        rng = probe_generator()
        z, x = rng.standard_normal((67, self.latents)), self.draw_inputs(rng, 13)
        values, corner = self.evaluate(z, x), self.evaluate(z[-1:], x[-5:])
        held = self.function(z.copy(), x.copy())
        before = as_finite("function(z, x)", held).copy()
        self.evaluate(z[::-1], x[::-1])
        vars(self)["_refills_its_output"] = not np.array_equal(as_finite("function(z, x)", held), before)
        if not np.allclose(values[-1:, -5:], corner, rtol=0, atol=1e-4 * np.abs(values).max()):
            raise ValueError(
                "function(z, x)[i, j] must depend on z[i] and x[j] alone, but it changed with the other "
                "rows or between calls; take all randomness from z, and do not normalise over a batch"
            )
        return fingerprint(values)

    def evaluate(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The function's values [M, P], checked. It gets copies, which it may edit."""
        shape = len(z), len(x)
        if not all(shape):
            return np.zeros(shape)
        try:
            # Another thread must not refill the function's array before it is copied.
            with _one_call_at_a_time if self._refills_its_output else nullcontext():
                values = as_finite("function(z, x)", self.function(z.copy(), x.copy())).copy()
        except Exception as error:
            error.add_note(f"in the prior's function, for z {list(z.shape)} and x {list(x.shape)}")
            raise
        if values.shape not in (shape, (*shape, 1)):
            raise ValueError(
                f"the prior's function gave shape {list(values.shape)} for z {list(z.shape)} and "
                f"x {list(x.shape)}; expected {list(shape)}, one value for each z and point"
            )
        return values.reshape(shape)

    @property
    def code_settings(self) -> tuple[str, ...]:
        return (*super().code_settings, "function")

    def _probed_values(self, name: str) -> np.ndarray:
        if name != "function":
            return super()._probed_values(name)
        rng = probe_generator()
        z = rng.standard_normal((PROBE_DRAWS, self.latents))
        x = self.draw_inputs(rng, PROBE_DRAWS)
        return np.stack([self.evaluate(z[block], x[block]) for block in slices(PROBE_DRAWS, _PROBE_BLOCK)])

    @property
    def noise_law(self) -> Noise:
        return Noise(self.noise, self.noise_family, self.noise_df or math.inf)

    def size(self, depth: int) -> int:
        return self.latents

    def draw(self, keys: np.ndarray, depth: int) -> "LatentDraws":
        return LatentDraws(self, normals(keys, self.latents))

    def values(self, keys: np.ndarray, depth: int, x: np.ndarray, x_query: np.ndarray) -> list[np.ndarray]:
        values = self.draw(keys, depth)(np.concatenate([x, x_query], axis=1))  # one call a task
        return np.split(values, [x.shape[1]], axis=1)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"function": vars(self)["_function_fingerprint"]}


@dataclass(frozen=True)
class LatentDraws:
    prior: LatentPrior
    z: np.ndarray  # [M, latents]
    depth = 0

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: Any) -> "LatentDraws":
        return LatentDraws(self.prior, self.z[rows])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if len(x) and not x.strides[0]:  # the same points for all
            return self.prior.evaluate(self.z, x[0])
        rows = [self.prior.evaluate(z, points) for z, points in zip(self.z[:, None], x, strict=True)]
        return np.reshape(rows, x.shape[:2])
