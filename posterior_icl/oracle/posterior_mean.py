"""The public face of the oracle."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..batching import CPU_BUDGET, slices
from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..kernels import HOST, Backend, select_backend
from ..likelihoods import Likelihood, check_comparable, read_responses, restricted
from ..priors import Functions, Prior
from ..priors.tasks import check_size
from ..prompts import Prompts, as_finite, check_domains, first_position, read_prompts
from ..streams import Seed, generator
from ..threads import extremes
from .deferred import DeferredPosterior, DeferringMethod
from .distribution import Distribution, Part
from .estimator import OnePromptRegressor
from .pointwise import PointwiseDistribution
from .posterior import Posterior
from .prior_draws import PriorMethod
from .refinement import AutoMethod, Visitor
from .settings import SettingDraws

DEFAULT_PRIOR_DRAWS = 100_000
MAX_DRAWS = 10**10
MIN_TOLERANCE = 0.005
MAX_JOINT_QUERIES = 2**13

_ABSURD = 100  # times the prior's bound on g plus its noise: a response that can only be a mistake
_LARGEST_RESPONSE = 1e50  # its square has to stay far from overflow

Method = AutoMethod | DeferringMethod | PriorMethod


@dataclass(frozen=True)
class _Prepared:
    """What follows from the oracle's settings alone."""

    settings: tuple[Any, ...]
    method: Method
    is_on_host: bool
    largest_response: float
    restricted: list[Likelihood]  # all the components' likelihoods, unless one takes any response


class PosteriorMean(OnePromptRegressor):
    """The Bayes-optimal predictor for a prior: the posterior mean of g, given the examples of a prompt.

    Call it as `oracle(x, y, x_query)`, with x [B, n, d], y [B, n] and x_query [B, q, d], for predictions
    [B, q]. The batch axis may be left out, and so may the last axis when d = 1. Tensors give tensors. It is
    also a scikit-learn regressor.

    Args:
        prior: The distribution of the tasks.
        method: "auto" uses the prior's solver, which is exact or samples until it meets `tolerance`.
            "prior" weighs a fixed number of functions from the prior by their likelihood.
        tolerance: The largest `mc_error` over `std`, in root mean square over fixed probe points.
        draws: For "prior", a number (100,000 by default) or the result of `prior.functions`. For "auto",
            a cap on the draws for one prompt.
        backend: "numba", "torch", "fused" (torch with `torch.compile`) or "auto", which is numba on the
            CPU and torch elsewhere.
        device: Any torch device with float64.
        seed: An answer depends on this and on its own prompt alone.

    Example:
        >>> from posterior_icl import Besov, PosteriorMean
        >>> tasks = Besov(2).sample(16, n=32, queries=8)
        >>> PosteriorMean(Besov(2))(tasks.x, tasks.y, tasks.x_query).shape
        (16, 8)
    """

    _prepared: _Prepared | None = None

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
        self.prior = prior
        self.method = method
        self.tolerance = tolerance
        self.draws = draws
        self.backend = backend
        self.device = device
        self.seed = seed
        self._prepare()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    def __repr__(self) -> str:
        return f"PosteriorMean({self.prior!r}, method={self.method!r}, tolerance={self.tolerance!r})"

    def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
        """Return the posterior mean [B, q], for `x` [B, n, d], `y` [B, n] and `x_query` [B, q, d]."""
        prompts = self._read(x, y, x_query)
        return prompts.restore(self._solve(prompts).mean)

    def posterior(self, x: Any, y: Any, x_query: Any) -> Posterior:
        """Return the mean, its spread and errors for `x` [B, n, d], `y` [B, n] and `x_query` [B, q, d]."""
        prompts = self._read(x, y, x_query)
        posterior = self._solve(prompts)
        if isinstance(posterior, DeferredPosterior):
            return posterior.mapped(prompts.restore)
        return Posterior(*map(prompts.restore, vars(posterior).values()))

    def prefixes(self, x: Any, y: Any) -> Any:
        """Return [B, n], like a causal model: column i predicts g at `x[:, i]` from the `y` before it."""
        prompts = self._read(x, y, x)
        means = np.empty_like(prompts.y)
        self.check(max(means.shape[1] - 1, 0))
        for n in range(means.shape[1]):
            prefix = replace(prompts, x=prompts.x[:, :n].copy(), y=prompts.y[:, :n].copy())
            means[:, n] = self._solve(replace(prefix, x_query=prompts.x[:, n : n + 1].copy())).mean[:, 0]
        return prompts.restore(means)

    def quantiles(self, x: Any, y: Any, x_query: Any, levels: Any = (0.05, 0.95), noise: bool = False) -> Any:
        """Return posterior quantiles, [B, q, levels].

        Args:
            x: The inputs of the examples, [B, n, d].
            y: Their responses, [B, n].
            x_query: The queries, [B, q, d].
            levels: A probability, or a list of them.
            noise: Give the quantiles of a new response, and not of g.
        """
        prompts = self._read(x, y, x_query)
        levels = as_finite("levels", levels)
        if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"levels must be numbers between 0 and 1, exclusive, not {levels.tolist()}")
        result = np.empty((*prompts.x_query.shape[:2], levels.size))
        tolerance = self.tolerance / 2
        self._fill(result, prompts, tolerance, lambda _, it: it.quantiles(levels.ravel(), noise, tolerance))
        return prompts.restore(result if levels.ndim else result[..., 0])

    def sample(self, x: Any, y: Any, x_query: Any, count: int = 100) -> Any:
        """Return `count` joint draws of g at `x_query` [B, q, d], given `x` and `y`, as [B, count, q]."""
        prompts = self._read(x, y, x_query)
        count = whole("count", count, 1)
        batch, queries = prompts.x_query.shape[:2]
        if queries > MAX_JOINT_QUERIES:
            raise LimitError(f"joint draws take at most {MAX_JOINT_QUERIES:,} queries, not {queries:,}")
        check_size(batch * count * queries)
        result = np.empty((batch, count, queries))
        self._fill(result, prompts, min(self.tolerance, count**-0.5), lambda _, it: it.draws(count))
        return prompts.restore(result)

    def sample_settings(self, x: Any, y: Any, count: int = 1000) -> dict[str, Any]:
        """Return `count` joint draws from the posterior of the prior's random settings, given `x` and `y`.

        Each name, such as "noise", has an array [B, count]. A list of lengthscales has [B, count, dim]. In a
        `Mixture`, a draw is NaN if it comes from a component in which that setting is not random.
        """
        prompts = self._read(x, y, x)
        count = whole("count", count, 1)
        check_size(len(prompts.y) * count * max(len(each.hyperpriors) for each in self.prior.components))
        draws = SettingDraws(self.prior, len(prompts.y), count)
        self._visit(prompts, self.tolerance / 2, draws.fill)
        return {name: prompts.restore(values) for name, values in draws.values.items()}

    def log_density(self, x: Any, y: Any, x_query: Any, y_query: Any) -> Any:
        """Return the log density [B, q] of each `y_query` at its `x_query`, given `x` and `y` alone."""
        prompts = self._read(x, y, x_query)
        responses = prompts.responses(self._checked_responses("y_query", as_finite("y_query", y_query)))
        if not all(each.likelihood.noise_scale for each in self.prior.components):
            raise ValueError(
                "with noise=0 a response has no density, which log_density needs; add some noise"
            )
        result = np.empty(responses.shape)

        def read(row: int, distribution: Distribution) -> np.ndarray:
            return distribution.log_density(responses[row], self.tolerance)

        posterior = self._fill(result, prompts, self.tolerance / 2, read)
        # Where the draws missed a response, it joins the examples: the density is a ratio of evidences.
        missed = np.argwhere(np.isnan(result))
        for part in slices(len(missed), 2 * CPU_BUDGET // (prompts.x[:1].size + 1)):
            rows, queries = missed[part].T
            x = np.concatenate([prompts.x[rows], prompts.x_query[rows, queries, None]], axis=1)
            y = np.concatenate([prompts.y[rows], responses[rows, queries, None]], axis=1)
            extended = self._solve(replace(prompts, x=x, y=y, x_query=x[:, :0]))
            result[rows, queries] = extended.log_evidence - posterior.log_evidence[rows]
        return prompts.restore(result)

    def check(self, n: int) -> None:
        """Raise `LimitError` if ordinary prompts of `n` examples are past the limits."""
        self._prepare().method.check(whole("n", n))

    def _solve(self, prompts: Prompts) -> Posterior:
        return self._prepare().method(self._backend(), prompts)

    def _backend(self) -> Backend:
        # A GPU's backend is made for each call, since it sizes its batches by the memory that is free.
        return HOST if self._prepare().is_on_host else select_backend(self.backend, self.device)

    def _fill(
        self,
        result: np.ndarray,
        prompts: Prompts,
        tolerance: float,
        read: Callable[[int, Distribution], np.ndarray],
    ) -> Posterior:
        """Set each row of `result` to what `read` finds in that prompt's distribution."""

        def visit(row: int, parts: list[Part], rng: np.random.Generator) -> None:
            result[row] = read(row, PointwiseDistribution(parts, prompts.x_query[row], rng))

        return self._visit(prompts, tolerance, visit)

    def _visit(self, prompts: Prompts, tolerance: float, visit: Visitor) -> Posterior:
        if self.method != "auto":
            raise ValueError('quantiles, draws and densities need method="auto"')
        method = self._auto_method(max(tolerance, MIN_TOLERANCE))
        return method(self._backend(), replace(prompts, x_query=prompts.x_query[:, :0]), visit)

    def _prepare(self) -> _Prepared:
        """Check the settings, which callers may have changed since the last call, and act on them."""
        settings = self.prior, self.method, self.tolerance, self.draws, self.backend, self.device, self.seed
        prepared = self._prepared
        if prepared is None or not all(map(operator.is_, settings, prepared.settings)):
            method = self._build_method()
            likelihoods = [each.likelihood for each in self.prior.components]
            check_comparable(likelihoods)
            noise = max(each.noise_scale for each in likelihoods)
            largest = min(_ABSURD * (self.prior.bound + noise), _LARGEST_RESPONSE)
            is_on_host = select_backend(self.backend, self.device) is HOST
            self._prepared = prepared = _Prepared(
                settings, method, is_on_host, largest, restricted(likelihoods)
            )
        return prepared

    def _build_method(self) -> Method:
        if not isinstance(self.prior, Prior):
            raise ValueError(
                f"prior must be a prior, such as Besov, LatentPrior or Mixture, not {self.prior!r}"
            )
        method = one_of("method", self.method, ("auto", "prior"))
        tolerance = positive("tolerance", self.tolerance)
        if not MIN_TOLERANCE <= tolerance <= 1:
            raise LimitError(f"tolerance must be from {MIN_TOLERANCE} to 1, not {tolerance:g}")
        generator(self.seed, "oracle")  # checks the seed
        if isinstance(self.draws, Functions):
            if method != "prior":
                raise ValueError(
                    'functions given as draws are weighed by Lemma 9: pass method="prior" as well'
                )
            if self.draws.prior != self.prior or not len(self.draws):
                raise ValueError("draws must be one or more functions from this same prior")
            return PriorMethod(self.prior, self.draws, self.seed)
        if method == "prior":
            return PriorMethod(self.prior, self._most_draws() or DEFAULT_PRIOR_DRAWS, self.seed)
        return self._auto_method(tolerance)

    def _auto_method(self, tolerance: float) -> AutoMethod | DeferringMethod:
        method = AutoMethod(self.prior, tolerance, self._most_draws() or math.inf, self.seed)
        quick = method.without_evidence()
        return DeferringMethod(quick, method) if quick else method

    def _most_draws(self) -> int | None:
        draws = None if self.draws is None else whole("draws", self.draws, 1)
        if draws is not None and draws > MAX_DRAWS:
            raise LimitError(f"draws must be at most {MAX_DRAWS:,}, not {draws:,}")
        return draws

    def _read(self, x: Any, y: Any, x_query: Any) -> Prompts:
        prompts = read_prompts(x, y, x_query, self.prior.dim)
        as_given = slice(None) if prompts.batched else 0
        check_domains("x", prompts.x[as_given], self.prior.domains)
        check_domains("x_query", prompts.x_query[as_given], self.prior.domains)
        return replace(prompts, y=self._checked_responses("y", prompts.y[as_given]).reshape(prompts.y.shape))

    def _checked_responses(self, name: str, y: np.ndarray) -> np.ndarray:
        if likelihoods := self._prepare().restricted:
            y = read_responses(likelihoods, name, y)
        limit = self._prepare().largest_response
        if max(map(abs, extremes(y))) > limit:
            position = first_position(np.abs(y) > limit)
            raise ValueError(
                f"{name}{list(position)} is {y[position]:g}, outside [-{limit:.4g}, {limit:.4g}], which is "
                f"{_ABSURD} times the prior's bound on g plus its noise; rescale y or raise scale"
            )
        return y
