"""The domain of X and its distribution."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..prompts import as_finite, first_position
from ..streams import generator

_ROUNDING = 1e-6  # a unit vector rounded to float32 is still in the ball


@dataclass(frozen=True)
class Cube:
    dim: int

    def uniform(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.random((count, self.dim))

    def check(self, name: str, x: np.ndarray) -> None:
        if x.size and (x.min() < -_ROUNDING or x.max() > 1 + _ROUNDING):
            position = first_position((x < -_ROUNDING) | (x > 1 + _ROUNDING))
            raise ValueError(f"{name}{list(position)} is {x[position]:g}, outside the domain [0, 1]")


@dataclass(frozen=True)
class Ball:
    dim: int

    def uniform(self, rng: np.random.Generator, count: int) -> np.ndarray:
        x = rng.standard_normal((count, self.dim))
        x *= (rng.random(count) ** (1 / self.dim) / np.sqrt(np.einsum("ij,ij->i", x, x)))[:, None]
        return x

    def check(self, name: str, x: np.ndarray) -> None:
        norms = np.sqrt(np.einsum("...i,...i->...", x, x))
        if (norms > 1 + _ROUNDING).any():
            position = first_position(norms > 1 + _ROUNDING)
            raise ValueError(
                f"{name}{list(position)} has norm {norms[position]:g}, outside the domain: "
                "the unit ball, with norms in [0, 1]"
            )


Domain = Cube | Ball


@dataclass(frozen=True)
class RecordedInputs:
    """Stands for custom `inputs` in a prior that was read from a file, since files hold no code."""

    fingerprint: str

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        raise ValueError("this prior was read from a file and had custom inputs; build it again to sample")


def draw_inputs(inputs: Any, domain: Domain, rng: np.random.Generator, count: int) -> np.ndarray:
    """[count, d] from `inputs`: None for uniform, a SciPy distribution, or a function (rng, shape)."""
    if inputs is None:
        return domain.uniform(rng, count)
    shape = count, domain.dim
    if hasattr(inputs, "rvs"):
        x = inputs.rvs(size=shape, random_state=rng)
    elif callable(inputs):
        x = inputs(rng, shape)
    else:
        raise ValueError(
            f"inputs must be None, a SciPy distribution or a function (rng, shape), not {inputs!r}"
        )
    x = as_finite("inputs", x)
    if x.shape != shape:
        raise ValueError(f"inputs was asked for shape {list(shape)} and gave {list(x.shape)}")
    domain.check("inputs", x)
    return x


def fingerprint(inputs: Any, domain: Domain) -> str | None:
    """Equal for two samplers that draw the same points from the same generator."""
    if inputs is None:
        return None
    if isinstance(inputs, RecordedInputs):
        return inputs.fingerprint
    x = draw_inputs(inputs, domain, generator(0, "probes"), 64)
    return hashlib.sha256(x.astype(np.float32).tobytes()).hexdigest()[:16]
