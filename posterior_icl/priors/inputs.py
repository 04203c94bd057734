"""The distribution of X, and the fingerprints that stand for a user's code."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..prompts import as_finite
from ..streams import generator


def _in_ball(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    x = rng.standard_normal(shape)
    x *= (rng.random(shape[0]) ** (1 / shape[1]) / np.sqrt(np.einsum("ij,ij->i", x, x)))[:, None]
    return x


NAMED_INPUTS: dict[str, Any] = {
    "cube": np.random.Generator.random,
    "ball": _in_ball,
    "normal": np.random.Generator.standard_normal,
}


@dataclass(frozen=True)
class Recorded:
    """Stands for a user's function in a prior that was read from a file, since files hold no code."""

    fingerprint: str
    probe: str | None = None  # see `Prior.probe`; not every file has it

    def __call__(self, *arguments: Any) -> np.ndarray:
        raise ValueError(
            "this prior was read from a file, which cannot hold its code or its pool; build it again"
        )


def draw_inputs(inputs: Any, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Draw from a name in `NAMED_INPUTS`, a SciPy distribution, or a function (rng, shape)."""
    if isinstance(inputs, str) and inputs in NAMED_INPUTS:
        return NAMED_INPUTS[inputs](rng, shape)
    if hasattr(inputs, "rvs") and hasattr(inputs, "dim"):  # multivariate; SciPy drops axes of length 1
        x = np.reshape(inputs.rvs(size=shape[0], random_state=rng) if shape[0] else [], (-1, inputs.dim))
    elif hasattr(inputs, "rvs"):
        x = inputs.rvs(size=shape, random_state=rng)
    elif callable(inputs):
        x = inputs(rng, shape)
    else:
        raise ValueError(
            f"inputs must be None, one of {', '.join(map(repr, NAMED_INPUTS))}, a SciPy distribution or "
            f"a function (rng, shape), not {inputs!r}"
        )
    x = as_finite("inputs", x).copy()  # the function may refill its array on the next call
    if x.shape != shape:
        raise ValueError(f"inputs was asked for shape {list(shape)} and gave {list(x.shape)}")
    return x


def probe_generator() -> np.random.Generator:
    return generator(0, "probes")


def fingerprint(values: np.ndarray) -> str:
    """Return a digest that is equal for arrays that agree in float32."""
    return hashlib.sha256(np.ascontiguousarray(values, dtype=np.float32).tobytes()).hexdigest()[:16]
