"""The models that lead from the wide limit, whose evidence is known, to the network.

At a *share* λ, from 1 down to 0, the function is √(1 - λ) times the network plus √λ times an independent
Gaussian process with the wide limit's kernel. Every model so has the same covariance of y. The process acts
as correlated noise, which is largest in the directions where the network is most flexible, so that one step
size suits all the directions that the examples constrain.
"""

import math
from typing import Any

import numpy as np

from ...inference import Batch
from ...inference.gaussian import check_precision
from ...inference.smc import TINY
from ...kernels.networks import NetworkModel
from ...kernels.numba_backend import example_order

MAX_PRECISION = 1e13  # n (scale ‖x‖ / noise)², past which float64 cannot factorise a network's covariance
LARGEST_STEP_SIZE = 0.8

_FLOAT32_ERROR = 3e-3  # the most that rounding may be of the least variance of the noise
_TANGENT_RATIO = 3  # about how many times the network's tangent kernel is its covariance
_PHASE = 2.2  # of a typical oscillation of the residuals, in one move
_MOST_STEPS = 100
_REACH = 3 * _MOST_STEPS  # a move that would need more steps gains little from the most that it may take


def wide_kernel(x: np.ndarray) -> np.ndarray:
    """Return the covariance [B, n, n] at x [B, n, dim] of a network of scale 1, which is any width's."""
    products = x @ x.mT
    norms = np.linalg.norm(x, axis=2)
    lengths = norms[:, :, None] * norms[:, None]
    angles = np.arccos(np.clip(products / (lengths + TINY), -1, 1))
    return (lengths * np.sin(angles) + (math.pi - angles) * products) / math.pi


class Path:
    """The models of B prompts, in a `unit` of y in which its variance is about 1.

    A *position* on the path runs from 0 at the wide limit to `end` at the network. It is the log of how
    much the noise has shrunk in its noisiest direction. Shares and positions are NumPy arrays [B].
    """

    def __init__(self, prior: Any, batch: Batch) -> None:
        self.backend = backend = batch.backend
        # Rounding grows along a trajectory, so the order in which the examples came must not matter.
        order = np.array([example_order(x, y, 0) for x, y in zip(batch.x, batch.y, strict=True)])
        x = prior.scale * np.take_along_axis(batch.x, order[..., None], axis=1)
        y = np.take_along_axis(batch.y, order, axis=1)
        self.n = n = y.shape[1]
        signal = np.sqrt((x**2).sum((1, 2)) / max(n, 1))
        check_precision(n, signal.max(), prior.noise, MAX_PRECISION)
        self.unit = np.hypot(signal, prior.noise)
        x /= self.unit[:, None, None]
        y /= self.unit[:, None]

        self.noise_variance = (prior.noise / self.unit) ** 2
        eigenvalues, axes = np.linalg.eigh(wide_kernel(x))
        self._eigenvalues = np.maximum(eigenvalues, 0)
        largest = np.maximum(self._eigenvalues.max(axis=1, initial=0), self.noise_variance)
        self._floor = self.noise_variance / largest
        self.end = np.log1p(1 / self._floor)
        self._rounding = np.finfo(np.float32).eps / 2 * np.sqrt(n) * np.maximum((y**2).sum(1) / max(n, 1), 1)

        variances = self._variances(np.ones(len(y)))
        terms = np.log(math.tau * variances) + (y[:, None] @ axes)[:, 0] ** 2 / variances
        self.wide_log_evidence = -0.5 * terms.sum(1) - n * np.log(self.unit)
        self.amplitude = prior.amplitude
        self.x = backend.put(x * math.sqrt(2 / prior.hidden))
        self.y = backend.put(y)
        self._axes = backend.put(axes)

    def model(self, position: np.ndarray) -> NetworkModel:
        share = self._share(position)
        variances = self._variances(share)
        deviations = self.backend.put(np.sqrt(variances))[:, None]
        root = self._axes * deviations
        whitener = self._axes / deviations
        allows_float32 = self._rounding < _FLOAT32_ERROR * variances.min(axis=1, initial=1)
        gain = np.sqrt(1 - share)
        return NetworkModel(
            self.x, self.y, gain, root @ root.mT, whitener @ whitener.mT, root, allows_float32
        )

    def trajectory(
        self, position: np.ndarray, relative_step: np.ndarray, wanted_time: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the step sizes and numbers of steps [B] of a Hamiltonian move.

        The `relative_step` is the step size times a guess at the highest frequency of the dynamics. The move
        lasts long enough to forget the residuals, or for the `wanted_time` if that is within reach.
        """
        share = self._share(position)
        stiffness = _TANGENT_RATIO * (1 - share[:, None]) * self._eigenvalues / self._variances(share)
        frequencies = np.sqrt(1 + stiffness) if self.n else np.ones((len(share), 1))
        step_size = np.minimum(relative_step / frequencies[:, -1], LARGEST_STEP_SIZE)
        time = np.minimum(_PHASE / frequencies[:, self.n // 2], math.pi / 2)
        time = np.where(wanted_time < _REACH * step_size, np.maximum(time, wanted_time), time)
        return step_size, np.clip(np.rint(time / step_size), 1, _MOST_STEPS).astype(int)

    def _share(self, position: np.ndarray) -> np.ndarray:
        share = 1 + (1 + self._floor) * np.expm1(-position)
        return np.where(position < self.end, np.maximum(share, 0), 0.0)

    def _variances(self, share: np.ndarray) -> np.ndarray:
        """Return the eigenvalues [B, n] of the covariance of the process and the noise together."""
        return share[:, None] * self._eigenvalues + self.noise_variance[:, None]
