"""Quantiles, draws and the predictive density of one prompt, from the Gaussian mixtures of its components."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..batching import CPU_BUDGET, slices
from ..inference import GaussianMixture, Particles
from ..inference.smc import log_sum_exp, systematic_ancestors
from ..kernels.numba_backend import mixture_quantiles
from ..likelihoods import Likelihood

_NEGLIGIBLE = 1e-13  # the weight of a process that is left out
_MOST_DOUBT = 1e-4  # the share of a density that may come from what the processes cannot vouch for
_SIMULATED = 64  # draws, times 1 / tolerance², which puts a 5% quantile within a quarter of the tolerance
_MOST_PROCESSES = 2**13  # a mixture may evaluate so many, however few are chosen


class Part(NamedTuple):
    """One of the mixtures that a solver gave, with what the prior says of its component."""

    mixture: GaussianMixture
    log_weight: float
    likelihood: Likelihood
    is_exact: bool


class Distribution:
    """The posterior of one prompt at its queries x [q, d], as S weighted Gaussian processes for f."""

    def __init__(self, parts: list[Part], x: np.ndarray, rng: np.random.Generator) -> None:
        self._x = x
        self._rng = rng
        log_weights = [part.mixture.log_weights + part.log_weight for part in parts]
        weights = Particles(np.concatenate(log_weights)).weights
        is_kept = weights > _NEGLIGIBLE
        self._weights = weights[is_kept]
        self._left_out = weights[~is_kept].sum() + _NEGLIGIBLE
        self._log_peak = max(part.likelihood.log_peak for part in parts)
        # Each part that has weight, with its kept processes and their place among all.
        self._spans: list[tuple[Part, np.ndarray, slice]] = []
        listed = kept_before = 0
        for part, own in zip(parts, log_weights, strict=True):
            (kept,) = is_kept[listed : listed + len(own)].nonzero()
            if len(kept):
                self._spans.append((part, kept, slice(kept_before, kept_before + len(kept))))
            listed += len(own)
            kept_before += len(kept)

    def _marginals(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield some queries at a time, with each process's mean and variance there: [P, S]."""
        for some in slices(len(self._x), CPU_BUDGET // len(self._weights)):
            means, variances = np.empty((2, some.stop - some.start, len(self._weights)))
            for part, kept, span in self._spans:
                means.T[span], variances.T[span] = part.mixture.moments(kept, self._x[some])
            yield some, means, np.maximum(variances, 0, out=variances)

    def quantiles(self, levels: np.ndarray, noise: bool, tolerance: float) -> np.ndarray:
        """Return the quantiles [q, levels] of g or, with `noise`, of a new response."""
        result = np.empty((len(self._x), len(levels)))
        seed = self._rng.integers(2**63)
        for some, means, variances in self._marginals():
            if gaussians := self._as_gaussians(means, variances, noise):
                result[some] = mixture_quantiles(self._weights, *gaussians, levels)
                continue
            count = math.ceil(_SIMULATED / tolerance**2)
            for query, moments in enumerate(zip(means, variances, strict=True), some.start):
                # Every query has the same seed, so that its answer does not depend on the others.
                simulated = self._simulate(*moments, noise, count, np.random.default_rng(seed))
                result[query] = np.quantile(simulated, levels, method="inverted_cdf")
        return result

    def _as_gaussians(
        self, means: np.ndarray, variances: np.ndarray, noise: bool
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the mean and deviation of g or y under each process, or None unless it is Gaussian."""
        centres, deviations = np.empty((2, *means.shape))
        for part, _, span in self._spans:
            f = means[:, span]
            variance = variances[:, span]
            centres[:, span] = g = part.likelihood.mean(f)
            if g is not f and variance.any() and not np.array_equal(g, f):
                return None
            if noise and (variance := part.likelihood.marginal_variance(variance)) is None:  # type: ignore[assignment]
                return None
            np.sqrt(variance, out=deviations[:, span])
        return centres, deviations

    def _simulate(
        self, means: np.ndarray, variances: np.ndarray, noise: bool, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        chosen = systematic_ancestors(self._weights, rng.random(1), count)
        values = means[chosen] + np.sqrt(variances[chosen]) * rng.standard_normal(count)
        for part, _, span in self._spans:
            own = slice(*chosen.searchsorted([span.start, span.stop]))
            values[own] = (
                part.likelihood.sample(rng, values[own]) if noise else part.likelihood.mean(values[own])
            )
        return values

    def log_density(self, y: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the log density of responses y [q], or NaN where it cannot be had within `tolerance`."""
        result = np.empty(len(y))
        is_sampled = np.zeros(len(self._weights), dtype=bool)
        for part, _, span in self._spans:
            is_sampled[span] = not part.is_exact
        for some, means, variances in self._marginals():
            terms = np.empty_like(means)
            for part, _, span in self._spans:
                terms[:, span] = part.likelihood.log_marginal(
                    y[some, None], means[:, span], variances[:, span]
                )
            terms += np.log(self._weights)
            estimate = log_sum_exp(terms)
            # What the processes cannot vouch for is at most its weight times the density's peak.
            doubtful = np.full(len(terms), self._left_out)
            if is_sampled.any():
                is_thin = Particles(terms[:, is_sampled]).ess < tolerance**-2
                doubtful += is_thin * self._weights[is_sampled].sum()
            is_sure = np.log(doubtful) + self._log_peak < estimate + math.log(_MOST_DOUBT)
            result[some] = np.where(is_sure, estimate, np.nan)
        return result

    def draws(self, count: int) -> np.ndarray:
        """Return joint draws of g at the queries, [count, q]."""
        picked = self._rng.choice(len(self._weights), count, p=self._weights / self._weights.sum())
        result = np.empty((count, len(self._x)))
        for part, kept, span in self._spans:
            if len(rows := np.flatnonzero((span.start <= picked) & (picked < span.stop))):
                result[rows] = part.likelihood.mean(self._draw(part.mixture, kept[picked[rows] - span.start]))
        return result

    def _draw(self, mixture: GaussianMixture, chosen: np.ndarray) -> np.ndarray:
        f = np.empty((len(chosen), len(self._x)))
        held = max(len(chosen), min(len(mixture.log_weights), _MOST_PROCESSES))
        for some in slices(len(self._x), CPU_BUDGET // held):
            f[:, some], variances = mixture.moments(chosen, self._x[some])
            if mixture.root is None and np.any(variances):
                raise ValueError(
                    "joint draws need the `root` of a GaussianMixture whose variances are not zero"
                )
        groups = chosen // mixture.group_size
        for group in np.unique(groups).tolist() if mixture.root and len(self._x) else ():
            own = np.flatnonzero(groups == group)
            root = mixture.root(group, self._x)  # type: ignore[misc]
            f[own] += self._rng.standard_normal((len(own), root.shape[1])) @ root.T
        return f
