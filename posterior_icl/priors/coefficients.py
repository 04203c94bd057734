"""What the priors that are linear in a few known features share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..batching import map_points, slices
from ..checks import positive, whole
from ..errors import LimitError
from ..hyperpriors import checked_noise
from ..inference import Batch, Solver
from ..inference.gaussian import check_precision
from ..kernels import Array
from .base import Prior
from .draws import FeatureDraws

MAX_DIM = 1024
QR_EXAMPLES = 1024  # factorised at once, so that they stay in the cache


class CoefficientPrior(Prior, ABC):
    """f(x) is `features(x)` times random `coefficients`."""

    noise: Any
    scale: Any

    may_be_noiseless = True

    def features(self, x: np.ndarray) -> np.ndarray:
        """Return the features [..., K] of points [..., dim]."""
        return x

    @abstractmethod
    def coefficients(self, keys: np.ndarray) -> np.ndarray:
        """Return the coefficients [M, K] of one function for each key."""

    def draw(self, keys: np.ndarray) -> FeatureDraws:
        return FeatureDraws(self, self.coefficients(keys))

    def _checked_sizes(self, dim: object, check_scale: Any = positive) -> dict[str, Any]:
        if whole("dim", dim, 1) > MAX_DIM:
            raise LimitError(f"{type(self).__name__} takes dim from 1 to {MAX_DIM}, not {dim}")
        noise = checked_noise(self.noise, self.may_be_noiseless)
        return {"dim": whole("dim", dim), "noise": noise, "scale": check_scale("scale", self.scale)}


class WeightSolver(Solver):
    """The base of the exact solvers for f(x) = wᵀx, which go through the posterior moments of w."""

    def check(self, n: int) -> None:
        check_precision(n, self.prior.scale, self.prior.noise)

    def residual_factors(self, batch: Batch) -> Array:
        """Return upper R [B, d + 1, d + 1] such that ‖R (w, -1)‖ is the residual of w, in units of the noise.

        Unlike the sums of products, it gives a small residual without cancellation. The factorisation is
        the host's, since that of a GPU takes the matrices one at a time.
        """
        count, n, dim = batch.x.shape
        factors = np.zeros((count, 0, dim + 1))
        for part in slices(n, max(QR_EXAMPLES, 4 * dim)):
            rows = np.concatenate([batch.x[:, part], batch.y[:, part, None]], axis=2)
            factors = np.asarray(np.linalg.qr(np.concatenate([factors, rows], axis=1), mode="r"))
        square = np.zeros((count, dim + 1, dim + 1))
        square[:, : factors.shape[1]] = factors / self.prior.noise
        return batch.backend.put(square)

    @staticmethod
    def moments(batch: Batch, mean: Array, covariance: Array) -> Sequence[Array]:
        """Return the mean and variance of f at the queries, from those of w: [B, d] and [B, d, d]."""
        backend = batch.backend

        def at_points(x: Array) -> tuple[Array, Array]:
            return (mean[:, None] @ x.mT)[:, 0], backend.xp.vecdot(x @ covariance, x)

        return map_points(at_points, backend.put(batch.x_query), mean.shape[1], backend.budget)
