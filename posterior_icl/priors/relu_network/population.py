"""Weighted networks on their way along the path, in independent runs."""

import math
from typing import Any

import numpy as np

from ...inference import Particles, derive
from ...kernels import Array
from ...kernels.networks import NetworkModel
from .path import Path

_JITTER = 0.2  # of a step size, either way, so that no trajectory always returns to its start
_START, _COLLAPSE, _RESAMPLE, _MOMENTA, _CHOICES = range(5)  # the uses of random numbers


class Population:
    """For each of B prompts, `runs` runs of `size` networks, which start as draws from the prior.

    The networks of a run share random numbers, unless they `are_chains`. Each method that needs some takes a
    `clock` [B], which must be new for each of its calls.
    """

    def __init__(
        self, prior: Any, path: Path, keys: np.ndarray, runs: int, size: int, are_chains: bool = False
    ) -> None:
        self._stride = size if are_chains else 1
        self._path = path
        self._backend = backend = path.backend
        self._keys = keys
        self._shape = len(keys), runs, size
        self.model = path.model(np.zeros(len(keys)))
        weights = backend.normals(self._run_keys(_START, 0), prior.function_size * size)
        self.weights = weights.reshape(len(keys), runs, prior.hidden, prior.dim + 1, size)
        self.log_weights = backend.full(self._shape, 0.0)

    def advance(self, position: np.ndarray, clock: np.ndarray, resample_below: float) -> Array:
        """Reweight for the model at a position, resample, and return the logs of the factors [B, R, N]."""
        model = self._path.model(position)
        log_factors = self._collapse(self.model, model, clock)
        self.model = model
        # To `Particles` each run is a problem of its own, so that its networks stay together in memory.
        size = self._shape[2]
        state = {"weights": self.weights.reshape(-1, math.prod(self.weights.shape[2:4]), size)}
        particles = Particles((self.log_weights + log_factors).reshape(-1, 1, size), state)
        uniforms = self._backend.uniforms(self._run_keys(_RESAMPLE, clock), 1).reshape(-1, 1)
        particles = particles.resampled(uniforms, self._backend, below=resample_below)
        self.weights = particles.state["weights"].reshape(self.weights.shape)
        self.log_weights = particles.log_weights.reshape(self._shape)
        return log_factors

    def log_weights_at(self, model: NetworkModel, clock: np.ndarray) -> Array:
        """Return the log weights [B, R, N] that the hidden layers have for another model.

        The output weights are drawn afresh, for the present one.
        """
        return self.log_weights - self._collapse(model, self.model, clock)

    def _collapse(self, old: NetworkModel, new: NetworkModel, clock: np.ndarray) -> Array:
        normals = self._normals(_COLLAPSE, clock, self.weights.shape[2] + self._path.n)
        return self._backend.networks.collapse(self.weights, old, new, normals)

    def move(self, step_size: np.ndarray, steps: np.ndarray, clock: np.ndarray) -> Array:
        """Make a Hamiltonian move of so many `steps` [B], and return its log Metropolis ratios [B, R, N]."""
        backend = self._backend
        size = self._shape[2]
        momenta = self._normals(_MOMENTA, clock, math.prod(self.weights.shape[2:4]))
        uniforms = backend.uniforms(self._run_keys(_CHOICES, clock), 2 * size)
        step_sizes = backend.put(step_size)[:, None, None] * (1 + _JITTER * (2 * uniforms[..., :size] - 1))
        thresholds = backend.xp.log(uniforms[..., size:])
        return backend.networks.move(self.weights, self.model, step_sizes, steps, momenta, thresholds)

    def _normals(self, use: int, clock: np.ndarray, count: int) -> Array:
        return self._backend.normals(self._run_keys(use, clock), count * self._stride + self._shape[2])

    def _run_keys(self, use: int, clock: Any) -> Array:
        prompts, runs, _ = self._shape
        keys = derive(derive(self._keys, use), clock)
        run_keys = derive(keys.repeat(runs), np.tile(np.arange(runs), prompts))
        return self._backend.put(run_keys.reshape(prompts, runs))
