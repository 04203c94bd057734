"""Weighted particles, and the sequential Monte Carlo that takes them through any sequence of targets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from array_api_compat import array_namespace, device

from ..kernels import HOST, Array, Backend

TINY = 1e-300  # added to a divisor that may be zero


@dataclass(frozen=True)
class Particles:
    """Weighted particles, in independent runs. The mean weight of a run estimates a normalising constant.

    A run whose log weights are all -inf has weights of zero, and a NaN spreads through its run.

    Args:
        log_weights: [B, R, N], for B problems with R runs of N particles. Without a `state`, any leading
            axes will do.
        state: Named arrays [B, ..., R × N] of float64. The particles come last, run after run, so that
            array operations run along them.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import Particles
        >>> particles = Particles(np.log([[[1.0, 3.0]]]), {"z": np.array([[-1.0, 1.0]])})
        >>> particles.weights, particles.ess.round(2)
        (array([[[0.25, 0.75]]]), array([[1.6]]))
    """

    log_weights: Array
    state: Mapping[str, Array] = field(default_factory=dict)

    @property
    def weights(self) -> Array:
        """The weights, scaled to sum to 1 in each run."""
        return self._normalised()[0]

    @property
    def log_total(self) -> Array:
        """The log of each run's total weight."""
        return self._normalised()[1]

    @property
    def log_mean(self) -> Array:
        """The log of each run's mean weight."""
        return self.log_total - math.log(self.log_weights.shape[-1])

    @property
    def ess(self) -> Array:
        """The effective sample size of each run."""
        return 1 / ((self.weights * self.weights).sum(-1) + TINY)

    def _normalised(self) -> tuple[Array, Array]:
        # Not a `cached_property`, whose lock in Python 3.11 would make the threads take turns.
        if "_cache" not in vars(self):
            values, total, log_total = _exponentials(self.log_weights, -1)
            vars(self)["_cache"] = values / total, log_total
        return vars(self)["_cache"]

    def __getitem__(self, rows: Any) -> "Particles":
        """Return the particles of some of the problems."""
        return Particles(self.log_weights[rows], {name: it[rows] for name, it in self.state.items()})

    def __setitem__(self, rows: Any, other: "Particles") -> None:
        """Overwrite the particles of some of the problems."""
        vars(self).pop("_cache", None)
        self.log_weights[rows] = other.log_weights
        for name, values in self.state.items():
            values[rows] = other.state[name]

    def in_runs(self, runs: int) -> "Particles":
        """Return the same particles, divided into so many runs."""
        return Particles(self.log_weights.reshape(len(self.log_weights), runs, -1), self.state)

    def updated(self, log_factors: Array | None = None, **state: Array) -> "Particles":
        """Return the particles with their weights times factors [B, R × N], and with some new state."""
        log_weights = self.log_weights
        if log_factors is not None:
            log_weights = log_weights + log_factors.reshape(log_weights.shape)
        return Particles(log_weights, {**self.state, **state})

    def joined(self, *others: "Particles") -> "Particles":
        """Return runs that each hold their own particles, and then those of the same run in the others."""
        xp = array_namespace(self.log_weights)
        parts = self, *others
        runs = self.log_weights.shape[1]

        def join(arrays: list[Array]) -> Array:
            by_run = [each.reshape(*each.shape[:-1], runs, -1) for each in arrays]
            return xp.concat(by_run, axis=-1).reshape(*arrays[0].shape[:-1], -1)

        state = {name: join([part.state[name] for part in parts]) for name in self.state}
        return Particles(xp.concat([part.log_weights for part in parts], axis=2), state)

    def filled_up(self, size: int, backend: Backend = HOST) -> "Particles":
        """Return runs of `size`, whose added particles have no weight."""
        problems, runs, held = self.log_weights.shape
        if held == size:
            return self
        added = size - held
        state = {name: backend.full((*it.shape[:-1], runs * added), 0.0) for name, it in self.state.items()}
        return self.joined(Particles(backend.full((problems, runs, added), -math.inf), state))

    def resampled(
        self, uniforms: Array, backend: Backend = HOST, count: int | None = None, below: float = math.inf
    ) -> "Particles":
        """Return equally weighted particles, by systematic resampling. Each run keeps its mean weight.

        Args:
            uniforms: One for each run, [B, R].
            backend: That of the arrays.
            count: How many to draw in each run; by default as many as it has.
            below: Leave alone the runs whose effective size is at least this share of their size.
        """
        xp = backend.xp
        problems, runs, size = self.log_weights.shape
        is_healthy = self.ess[..., None] >= below * size if below < math.inf else None
        if is_healthy is not None and is_healthy.all():
            return self
        ancestors = systematic_ancestors(self.weights, uniforms, count or size)
        log_weights = self.log_mean[..., None] + 0 * ancestors
        if is_healthy is not None:
            ancestors = xp.where(is_healthy, xp.arange(size, device=ancestors.device), ancestors)
            log_weights = xp.where(is_healthy, self.log_weights, log_weights)
        run_starts = xp.arange(0, runs * size, size, device=ancestors.device)
        positions = (ancestors + run_starts[:, None]).reshape(problems, -1)
        state = {name: backend.take(values, positions) for name, values in self.state.items()}
        return Particles(log_weights, state)


class Targets(ABC):
    """A sequence of distributions for `smc` to visit. It holds all that depends on the model.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import Particles, Targets, smc
        >>> rng = np.random.default_rng(0)
        >>> class Positive(Targets):  # a single step, to z > 0
        ...     is_finished = False
        ...     def reweight(self, particles):
        ...         self.is_finished = True
        ...         return particles.updated(np.where(particles.state["z"] > 0, 0, -np.inf))
        ...     def uniforms(self, runs):
        ...         return rng.random((1, runs))
        >>> start = Particles(np.zeros((1, 1, 10_000)), {"z": rng.standard_normal((1, 10_000))})
        >>> np.exp(smc(start, Positive()).log_mean).round(1)
        array([[0.5]])
    """

    is_finished: bool
    """Whether the particles have reached the last target."""

    resample_below: float = math.inf
    """The share of its size under which a run's effective size calls for resampling, after this step."""

    @abstractmethod
    def reweight(self, particles: Particles) -> Particles:
        """Go on to the next target, and return the particles weighted for it."""

    @abstractmethod
    def uniforms(self, runs: int) -> Array:
        """Return the random numbers [B, runs] for resampling."""

    def move(self, particles: Particles) -> Particles:
        """Return the particles after a Markov kernel that leaves the present target invariant."""
        return particles


def smc(particles: Particles, targets: Targets, backend: Backend = HOST) -> Particles:
    """Run sequential Monte Carlo: reweight, resample and move, for each target in turn.

    Args:
        particles: A weighted sample from the first distribution.
        targets: The distributions to go through.
        backend: That of the particles' arrays.

    Returns:
        A weighted sample from the last target. The runs never exchange particles.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import Particles, smc
        >>> from posterior_icl.inference.tempering import Tempering
        >>> rng = np.random.default_rng(0)
        >>> def tilt(z, examples):  # a likelihood exp(2z), which moves N(0, 1) to N(2, 1)
        ...     return 2 * z[:, 0] * (examples.stop - examples.start)
        >>> targets = Tempering(tilt, n=1, latents=1, moves=9, rng=rng)
        >>> float(smc(targets.start(runs=2, size=2000), targets).state["z"].mean().round())
        2.0
    """
    while not targets.is_finished:
        particles = targets.reweight(particles)
        if targets.resample_below:
            uniforms = targets.uniforms(particles.log_weights.shape[1])
            particles = particles.resampled(uniforms, backend, below=targets.resample_below)
        particles = targets.move(particles)
    return particles


def log_sum_exp(log_values: Array, axis: int = -1) -> Array:
    """Return the log of a sum, from the logs of its terms."""
    return _exponentials(log_values, axis)[2]


def _exponentials(log_values: Array, axis: int) -> tuple[Array, Array, Array]:
    """Return the values over their largest, the sum of those, and the log of the true sum."""
    xp = array_namespace(log_values)
    top = xp.max(log_values, axis=axis, keepdims=True)
    is_empty = top == -math.inf
    values = xp.exp(log_values - xp.where(is_empty, 0.0, top))
    total = xp.where(is_empty, 1.0, xp.sum(values, axis=axis, keepdims=True))
    return values, total, xp.squeeze(top + xp.log(total), axis=axis)


def systematic_ancestors(weights: Array, uniforms: Array, count: int) -> Array:
    """Return `count` positions [..., count] in each row of `weights` [..., N], from one uniform a row."""
    xp: Any = array_namespace(uniforms)
    *rows, size = weights.shape
    cumulative = xp.cumulative_sum(xp.reshape(weights, (-1, size)), axis=1)
    row = xp.arange(len(cumulative), device=device(uniforms))[:, None]
    points = (xp.arange(count, device=device(uniforms)) + xp.reshape(uniforms, (-1, 1))) / count
    points *= 1 - 1e-9  # so that rounding cannot carry one past the last weight
    # Row r is searched on [2r, 2r + 1), so that one sorted search serves them all.
    cumulative = xp.reshape(cumulative / (cumulative[:, -1:] + TINY) + 2 * row, (-1,))
    found = xp.searchsorted(cumulative, points + 2 * row, side="right") - size * row
    return xp.reshape(xp.clip(found, 0, size - 1), (*rows, count))
