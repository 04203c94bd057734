"""The public face of the oracle."""

import math
from typing import Any

import numpy as np

from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..kernels import select_kernels
from ..priors import Functions, Prior
from ..prompts import Prompts, first_position, read_prompts
from ..streams import Seed, generator
from .auto import AutoMethod
from .estimate import Posterior
from .prior_draws import PriorMethod

DEFAULT_PRIOR_DRAWS = 100_000
MAX_DRAWS = 10**10
MIN_TOLERANCE = 0.005
_Y_LIMIT = 100  # times sup|g| + noise


class PosteriorMean:
    """The posterior regression function g_π of equation (3), as a predictor `(x, y, x_query) -> [B, q]`.

    `method="auto"` samples until `mc_error` is at most `tolerance` times `std`, in root mean square over
    fixed probe points; `draws`, if given, caps the draws for a prompt. `method="prior"` is Lemma 9 with
    `draws` functions from the prior: a number (100,000 by default) or the result of `prior.functions`.
    `backend` is "numba", "torch" or "auto", which is numba on the CPU and torch on any other `device`.
    """

    def __init__(
        self,
        prior: Prior,
        method: str = "auto",
        tolerance: float = 0.1,
        draws: int | Functions | None = None,
        backend: str = "auto",
        device: Any = "cpu",
        seed: Seed = 0,
    ) -> None:
        self.prior, self.method, self.tolerance, self.draws = prior, method, tolerance, draws
        self.backend, self.device, self.seed = backend, device, seed
        self._method()
        select_kernels(backend, device)

    def __repr__(self) -> str:
        return f"PosteriorMean({self.prior!r}, method={self.method!r}, tolerance={self.tolerance!r})"

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        prompts = self._read(x, y, x_query)
        return prompts.restore(self._solve(prompts).mean)

    def posterior(self, x: Any, y: Any, x_query: Any) -> Posterior:
        """The mean with its spread and diagnostics, for x [B, n, d], y [B, n] and x_query [B, q, d]."""
        prompts = self._read(x, y, x_query)
        return self._solve(prompts).map(prompts.restore)

    def fit(self, X: Any, y: Any) -> "PosteriorMean":
        """Keep one prompt, X [n, d] and y [n], as a scikit-learn regressor would."""
        prompts = self._read(X, y, np.empty((0, self.prior.dim)) if np.ndim(X) < 3 else X)
        if prompts.batched:
            raise ValueError(
                f"fit takes one prompt, X [n, {self.prior.dim}] and y [n]; call the oracle for a batch"
            )
        self.X_, self.y_ = prompts.x[0].copy(), prompts.y[0].copy()
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        if not hasattr(self, "X_"):
            raise ValueError("call fit(X, y) before predict")
        prompts = self._read(self.X_, self.y_, X)
        posterior = self._solve(prompts).map(prompts.restore)
        return (posterior.mean, posterior.std) if return_std else posterior.mean

    def check(self, n: int) -> None:
        """Raise `LimitError` if ordinary prompts of this length are past the limits."""
        self._method().check(whole("n", n))

    def _solve(self, prompts: Prompts) -> Posterior:
        return self._method()(select_kernels(self.backend, self.device), prompts)

    def _method(self) -> AutoMethod | PriorMethod:
        """Check the settings, which callers may have changed since the last call."""
        if not isinstance(self.prior, Prior):
            raise ValueError(f"prior must be a Besov, MultiIndex, Barron or Mixture, not {self.prior!r}")
        method, tolerance = (
            one_of("method", self.method, ("auto", "prior")),
            positive("tolerance", self.tolerance),
        )
        if not MIN_TOLERANCE <= tolerance <= 1:
            raise LimitError(f"tolerance must be from {MIN_TOLERANCE} to 1, not {tolerance:g}")
        generator(self.seed, "oracle")
        if isinstance(self.draws, Functions):
            if method != "prior":
                raise ValueError(
                    'functions given as draws are weighed by Lemma 9: pass method="prior" as well'
                )
            if self.draws.prior != self.prior or not len(self.draws):
                raise ValueError("draws must be one or more functions from this same prior")
            return PriorMethod(self.prior, self.draws, self.seed)
        draws = None if self.draws is None else whole("draws", self.draws, 1)
        if draws is not None and draws > MAX_DRAWS:
            raise LimitError(f"draws must be at most {MAX_DRAWS:,}, not {draws:,}")
        if method == "prior":
            return PriorMethod(self.prior, draws or DEFAULT_PRIOR_DRAWS, self.seed)
        return AutoMethod(self.prior, tolerance, draws or math.inf, self.seed)

    def _read(self, x: Any, y: Any, x_query: Any) -> Prompts:
        prompts = read_prompts(x, y, x_query, self.prior.dim)
        as_given = slice(None) if prompts.batched else 0
        self.prior.domain.check("x", prompts.x[as_given])
        self.prior.domain.check("x_query", prompts.x_query[as_given])
        limit = _Y_LIMIT * (self.prior.bound + max(each.noise for each in self.prior.components))
        targets = prompts.y[as_given]
        if targets.size and max(targets.max(), -targets.min()) > limit:
            position = first_position(np.abs(targets) > limit)
            raise ValueError(
                f"y{list(position)} is {targets[position]:g}, outside [-{limit:.4g}, {limit:.4g}], which is "
                f"{_Y_LIMIT} times the prior's bound on g plus its noise; rescale y or raise scale"
            )
        return prompts
