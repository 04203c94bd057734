"""The public face of the oracle."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..batching import slices
from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..kernels import select_backend
from ..priors import Functions, Prior
from ..priors.base import check_size
from ..prompts import Prompts, as_finite, first_position, read_prompts
from ..streams import Seed, generator
from ..threads import extremes
from .auto import AutoMethod
from .distribution import Distribution
from .estimate import Posterior
from .estimator import OnePromptRegressor
from .prior_draws import PriorMethod

DEFAULT_PRIOR_DRAWS = 100_000
MAX_DRAWS = 10**10
MIN_TOLERANCE = 0.005
MAX_JOINT_QUERIES = 2**13
_EXTENDED_VALUES = 2**22
_Y_LIMIT = 100  # times sup|g| + noise


class PosteriorMean(OnePromptRegressor):
    """The posterior regression function g_π of equation (3), as a predictor `(x, y, x_query) -> [B, q]`.

    `method="auto"` samples until `mc_error` is at most `tolerance` times `std`, in root mean square over
    fixed probe points; `draws`, if given, caps the draws for a prompt. `method="prior"` is Lemma 9 with
    `draws` functions from the prior: a number (100,000 by default) or the result of `prior.functions`.
    `backend` is "numba", "torch", "fused" (torch with `torch.compile`) or "auto", which is numba on the
    CPU and torch on any other `device`.
    """

    _built: tuple[tuple[Any, ...], Any] = (object(),), None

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
        select_backend(backend, device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_built"}

    def __repr__(self) -> str:
        return f"PosteriorMean({self.prior!r}, method={self.method!r}, tolerance={self.tolerance!r})"

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        prompts = self._read(x, y, x_query)
        return prompts.restore(self._solve(prompts).mean)

    def posterior(self, x: Any, y: Any, x_query: Any) -> Posterior:
        """The mean with its spread and diagnostics, for x [B, n, d], y [B, n] and x_query [B, q, d]."""
        prompts = self._read(x, y, x_query)
        return self._solve(prompts).map(prompts.restore)

    def prefixes(self, x: Any, y: Any) -> Any:
        """[B, n], like a causal model: column i predicts g(x_i) from the examples before it."""
        prompts = self._read(x, y, x)
        x, y, means = prompts.x, prompts.y, np.empty(prompts.y.shape)
        self.check(max(y.shape[1] - 1, 0))
        for n in range(y.shape[1]):
            prefix = replace(prompts, x=x[:, :n].copy(), y=y[:, :n].copy(), x_query=x[:, n : n + 1].copy())
            means[:, n] = self._solve(prefix).mean[:, 0]
        return prompts.restore(means)

    def quantiles(self, x: Any, y: Any, x_query: Any, levels: Any = (0.05, 0.95), noise: bool = False) -> Any:
        """[B, q, levels]: the posterior quantiles of g at the queries or, with `noise`, of new responses."""
        prompts, levels = self._read(x, y, x_query), as_finite("levels", levels)
        if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"levels must be numbers between 0 and 1, exclusive, not {levels.tolist()}")
        result = np.empty((*prompts.x_query.shape[:2], levels.size))
        self._fill(result, prompts, self.tolerance / 2, lambda _, it: it.quantiles(levels.ravel(), noise))
        return prompts.restore(result if levels.ndim else result[..., 0])

    def sample(self, x: Any, y: Any, x_query: Any, count: int = 100) -> Any:
        """[B, count, q]: functions from the posterior, each at all the queries of its prompt."""
        prompts, count = self._read(x, y, x_query), whole("count", count, 1)
        batch, queries = prompts.x_query.shape[:2]
        if queries > MAX_JOINT_QUERIES:
            raise LimitError(f"joint draws take at most {MAX_JOINT_QUERIES:,} queries, not {queries:,}")
        check_size(batch * count * queries)
        result = np.empty((batch, count, queries))
        self._fill(result, prompts, min(self.tolerance, count**-0.5), lambda _, it: it.draws(count))
        return prompts.restore(result)

    def log_density(self, x: Any, y: Any, x_query: Any, y_query: Any) -> Any:
        """[B, q]: the log predictive density of each noisy response, given the examples alone."""
        prompts, responses = self._read(x, y, x_query), as_finite("y_query", y_query)
        self._check_responses("y_query", responses)
        responses = prompts.responses(responses)
        result, tolerance = np.empty(responses.shape), self.tolerance
        evidence = self._fill(
            result, prompts, tolerance / 2, lambda row, it: it.log_density(responses[row], tolerance)
        ).log_evidence
        # Where the draws missed a response, it joins the examples: the density is a ratio of evidences.
        missed = np.argwhere(np.isnan(result))
        for part in slices(len(missed), _EXTENDED_VALUES // (prompts.x[:1].size + 1)):
            rows, queries = missed[part].T
            x = np.concatenate([prompts.x[rows], prompts.x_query[rows, queries, None]], axis=1)
            y = np.concatenate([prompts.y[rows], responses[rows, queries, None]], axis=1)
            extended = self._solve(replace(prompts, x=x, y=y, x_query=x[:, :0]))
            result[rows, queries] = extended.log_evidence - evidence[rows]
        return prompts.restore(result)

    def check(self, n: int) -> None:
        """Raise `LimitError` if ordinary prompts of this length are past the limits."""
        self._method().check(whole("n", n))

    def _solve(self, prompts: Prompts) -> Posterior:
        return self._method()(select_backend(self.backend, self.device), prompts)

    def _fill(
        self,
        result: np.ndarray,
        prompts: Prompts,
        tolerance: float,
        read: Callable[[int, Distribution], np.ndarray],
    ) -> Posterior:
        """Set each row of `result` to what `read` finds in that prompt's distribution."""
        method = self._method()
        if not isinstance(method, AutoMethod):
            raise ValueError('quantiles, draws and densities need method="auto"')

        def visit(row: int, distribution: Distribution) -> None:
            result[row] = read(row, distribution)

        method = replace(method, tolerance=max(tolerance, MIN_TOLERANCE))
        return method(select_backend(self.backend, self.device), prompts, visit)

    def _method(self) -> AutoMethod | PriorMethod:
        """For the settings, which callers may have changed since the last call."""
        settings = self.prior, self.method, self.tolerance, self.draws, self.seed
        earlier, method = self._built
        if not all(map(operator.is_, settings, earlier)):
            method = self._build_method()
            self._built = settings, method
        return method

    def _build_method(self) -> AutoMethod | PriorMethod:
        if not isinstance(self.prior, Prior):
            raise ValueError(
                f"prior must be a prior, such as Besov, LatentPrior or Mixture, not {self.prior!r}"
            )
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
        self.prior.check_inputs("x", prompts.x[as_given])
        self.prior.check_inputs("x_query", prompts.x_query[as_given])
        self._check_responses("y", prompts.y[as_given])
        return prompts

    def _check_responses(self, name: str, y: np.ndarray) -> None:
        limit = min(_Y_LIMIT * (self.prior.bound + max(each.noise for each in self.prior.components)), 1e50)
        if max(map(abs, extremes(y))) > limit:
            position = first_position(np.abs(y) > limit)
            raise ValueError(
                f"{name}{list(position)} is {y[position]:g}, outside [-{limit:.4g}, {limit:.4g}], which is "
                f"{_Y_LIMIT} times the prior's bound on g plus its noise; rescale y or raise scale"
            )
