"""A class of functions with a finite Fourier parameter, as in Li et al. (arXiv:2506.05200)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..checks import positive, whole
from ..errors import LimitError
from ..kernels.numba_backend import uniforms
from ..streams import generator
from .inputs import draw_inputs
from .linear import FeaturePrior

MAX_DIM, MAX_WAVES = 100, 128


@dataclass(frozen=True, eq=False)
class Barron(FeaturePrior):
    """Σ (a cos ωᵀx + b sin ωᵀx) scale / √waves on the unit ball, with a and b uniform on [-1, 1].

    The frequencies ω belong to the class: `frequency_seed` draws them once, uniformly from the ball of
    radius `bandwidth`.
    """

    dim: int = 2
    waves: int = 8
    bandwidth: float = 4.0
    noise: float = 0.1
    scale: float = 1.0
    frequency_seed: int = 0
    inputs: Any = None

    domain = default_inputs = "ball"

    def _checked_settings(self) -> dict[str, Any]:
        sizes = {name: whole(name, getattr(self, name), 1) for name in ("dim", "waves")}
        if sizes["dim"] > MAX_DIM or sizes["waves"] > MAX_WAVES:
            raise LimitError(f"Barron takes dim up to {MAX_DIM} and waves up to {MAX_WAVES}, not {sizes}")
        scales = {name: positive(name, getattr(self, name)) for name in ("bandwidth", "noise", "scale")}
        return {**sizes, **scales, "frequency_seed": whole("frequency_seed", self.frequency_seed)}

    @cached_property
    def frequencies(self) -> np.ndarray:
        """[waves, d]."""
        rng = generator(self.frequency_seed, "class")
        return self.bandwidth * draw_inputs("ball", rng, (self.waves, self.dim))

    @property
    def amplitude(self) -> float:
        return self.scale / math.sqrt(self.waves)

    @property
    def bound(self) -> float:
        return math.sqrt(2) * self.amplitude * self.waves

    @property
    def fourier_parameter(self) -> float:
        """C_F = sup |f(0)| + ∫ ‖ω‖ sup |F_f(ω)| dω. Each wave puts at most 1/√2 of the amplitude on ±ω."""
        norms = np.linalg.norm(self.frequencies, axis=1)
        return self.amplitude * float(self.waves + math.sqrt(2) * norms.sum())

    def features(self, x: np.ndarray) -> np.ndarray:
        """[..., d] to [..., 2 waves]: g is these times the coefficients."""
        angles = x @ self.frequencies.T
        return self.amplitude * np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)

    def size(self, depth: int) -> int:
        return 2 * self.waves

    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        return 2 * uniforms(keys, 2 * self.waves) - 1
