"""The solver of the multi-index prior: sample frames, then treat each as a Besov regression."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...batching import map_points, slices
from ...inference import Batch, Conditioned, Diagnostics, GaussianMixture, Particles, Solver, derive
from ...inference.smc import log_sum_exp
from ...inference.solver import REPLICATES, WARY_REFINEMENTS
from ...inference.uniform_regression import ExpectationPropagation, lack_of_fit
from ...kernels import Array, Backend
from ..wavelet.features import project
from ..wavelet.regression import SeriesRegression, series_regressions, values_per_regression
from ..wavelet.truncation import Truncation, Truncator
from .annealing import MOST_REPEATS, Searches, on_device
from .frames import log_emphasis, padded
from .laplace import laplace_frames, pilot_length
from .surrogate import Links

_FIRST_FRAMES = 1.28  # times 1 / tolerance², which allows for weights that are a little uneven
_CANDIDATES_PER_FRAME = 32  # about how many frames the search holds for each that it chooses
_LAST_LAPLACE_REFINEMENT = 4  # before annealing takes over, on prompts that are short enough for it
_MAX_ANNEALED_N = 4096
_MAX_WORK = 2**33  # values handled for one prompt at one refinement: some minutes
_POINTS_AT_ONCE = 256

# Given a frame, a few draws from an unrefined proposal give its evidence, unless there are many terms or a
# coefficient is near the end of its range.
_MANY_TERMS = 128
_FEW_DRAWS, _MANY_DRAWS = 16, 64
_NEAR_THE_END = 1.05, 0.9  # as a share of the way from the middle, at the first refinements
_FIT = 0.5, 40  # the goal and the iterations of expectation propagation


class MultiIndexSolver(Solver):
    """Importance sampling of pairs of a frame and a component. The plan is a `Truncation` for each component.

    The pairs are `Particles` with the state "frames" [B, MAX_INDEX_DIM, d, M] and "component" [B, M]. In one
    replicate, the weights times the evidences of a component's frames sum to that component's evidence.
    """

    is_exact = False
    solves_mixtures = True  # the components share the search for frames
    evidence_slack = 2.0  # each draw is a frame, with the coefficients all but integrated out
    prompts_per_thread = 8  # fewer spend their time in Python

    def __init__(self, prior: Any, tolerance: float) -> None:
        super().__init__(prior, tolerance)
        components = prior.components
        self._truncators = [Truncator(it.series, it.noise, tolerance, it.extra_levels) for it in components]
        self._index_dims = [each.index_dim for each in components]
        self._log_weights = np.log(prior.weights)
        self._groups = []
        for index_dim in sorted(set(self._index_dims)):
            own = [
                (at, prior.weights[at], it.series, it.noise)
                for at, it in enumerate(components)
                if it.index_dim == index_dim
            ]
            self._groups.append(Links(*zip(*own, strict=True), prior.dim, index_dim))  # type: ignore[call-arg]
        self._longest_short = 2 * pilot_length(self._groups)

    def check(self, n: int) -> None:
        for truncator in self._truncators:
            truncator.choose(n)

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> list[tuple[Truncation, ...]]:
        # The first axes stand for the unknown frame in judging how crowded the projections are.
        pairs = zip(self._truncators, self._index_dims, strict=True)
        by_component = [
            each.for_prompts((x[..., :index_dim] + 1) / 2, lack_of_fit) for each, index_dim in pairs
        ]
        return list(zip(*by_component, strict=True))

    def draws(self, refinement: int) -> int:
        return REPLICATES * math.ceil(_FIRST_FRAMES / self.tolerance**2 / REPLICATES) * 2**refinement

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        frames = self.draws(refinement)
        search = _CANDIDATES_PER_FRAME * frames + 8 * n
        return search * self.prior.dim + MOST_REPEATS * frames * points

    def can_afford(self, plan: tuple[Truncation, ...], n: int, refinement: int) -> bool:
        work = max(_values_per_frame(truncation, n, 0, refinement) for truncation in plan)
        return refinement <= 1 or self.draws(refinement) * work <= _MAX_WORK

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        backend = batch.backend
        xp = backend.xp
        placed = on_device(batch)
        pairs, most_ess = self._sample_pairs(batch, placed, refinement)
        regressions = _FrameRegressions(placed, pairs, refinement)
        log_evidence, squared_residual, means, variances = regressions.solve()

        # From here on, the axes are prompt, replicate, component and frame.
        weighted = pairs.updated(log_evidence)
        shape = *weighted.log_weights.shape[:2], 1, -1
        is_own = pairs.state["component"].reshape(shape) == backend.put(np.arange(len(batch.plan))[:, None])
        by_component = Particles(xp.where(is_own, weighted.log_weights[:, :, None], -math.inf))
        by_replicate = Particles(by_component.log_total.mT)
        log_weights = backend.constant(self._log_weights)
        overall = Particles(log_sum_exp(by_component.log_weights + log_weights[:, None], axis=2)).in_runs(1)

        centre = overall.weights @ means  # moments about it lose nothing to cancellation
        means -= centre
        variances += means * means
        by_run = *weighted.log_weights.shape, -1
        mean = by_component.weights @ means.reshape(by_run)
        within = by_component.weights @ variances.reshape(by_run) - mean * mean
        variance = (by_replicate.weights[:, :, None] @ within.swapaxes(1, 2))[:, :, 0]

        # The effective size of the frames is divided among the components by their probabilities.
        ess = (
            xp.minimum(overall.ess, most_ess[:, None])
            * Particles(by_replicate.log_total + log_weights).weights
        )
        least_residual = xp.min(xp.where(is_own, squared_residual.reshape(shape), math.inf), axis=(1, 3))
        lack = lack_of_fit(least_residual, batch.y.shape[1])
        missed = (xp.min(lack, axis=1) > 1) & (refinement < WARY_REFINEMENTS)
        return Conditioned(
            by_replicate.log_weights,
            mean.swapaxes(1, 2) + centre[:, None],
            variance,
            Diagnostics(ess, missed[:, None], lack),
            regressions.mixtures,
        )

    def _sample_pairs(self, batch: Batch, placed: Batch, refinement: int) -> tuple[Particles, Array]:
        """Return the pairs, and the effective size [B] of the draws that they were chosen from."""
        backend = batch.backend
        count = self.draws(refinement) // REPLICATES
        n = batch.y.shape[1]
        is_annealed = refinement > _LAST_LAPLACE_REFINEMENT and n <= _MAX_ANNEALED_N
        if is_annealed or n <= self._longest_short:
            return self._searched_pairs(placed, refinement, count)

        count = max(count, 2)
        on_host = replace(batch, keys=derive(batch.keys, refinement))
        found, is_sharp = laplace_frames(self.prior, self._groups, on_host, refinement, count)
        state = {name: backend.put(values) for name, values in found.state.items()}
        pairs = Particles(backend.put(found.log_weights), state)
        most_ess = backend.full((len(is_sharp),), math.inf)
        if len(rows := np.flatnonzero(~is_sharp)):
            searched, most_ess[rows] = self._searched_pairs(placed[rows], refinement, count)
            pairs = pairs.filled_up(searched.log_weights.shape[2], backend)
            pairs[rows] = searched
        return pairs, most_ess

    def _searched_pairs(self, batch: Batch, refinement: int, count: int) -> tuple[Particles, Array]:
        backend = batch.backend
        xp = backend.xp
        searches = [Searches(links, batch, self.tolerance, refinement, count) for links in self._groups]
        by_component: dict[int, Particles] = {}
        for links, each in zip(self._groups, searches, strict=True):
            each.run()
            by_component |= zip(links.positions, _candidates(links, each.found), strict=True)

        # Listing the pairs component by component makes the resampling stratified in the components.
        candidates = Particles.joined(*(by_component[component] for component in sorted(by_component)))
        uniforms = backend.uniforms(backend.derive(batch.keys, -1 - refinement), REPLICATES)

        def chosen(rows: np.ndarray | slice, size: int) -> Particles:
            some = candidates[rows].resampled(uniforms[rows], backend, size)
            # The true evidence of a pair will take the place of the surrogate's.
            return some.updated(math.log(len(by_component) / size) - some.state["log_rate"])

        sizes = count * np.max([each.repeats for each in searches], axis=0)
        *smaller, largest = np.unique(sizes).tolist()
        pairs = chosen(slice(None), largest)
        for size in smaller:
            rows = np.flatnonzero(sizes == size)
            pairs[rows] = chosen(rows, size).filled_up(largest, backend)

        shares = Particles(xp.concat([each.found.in_runs(1).log_total for each in searches], axis=1)).weights
        return pairs, 1 / (shares**2 / xp.stack([each.ess for each in searches], axis=1)).sum(1)


def _candidates(links: Links, found: Particles) -> Iterator[Particles]:
    """Pair the frames with each component. A pair's weight is its "log_rate" times that for the prior."""
    log_joint = found.state["log_joint"]
    log_target = log_sum_exp(log_joint, axis=1)
    log_rates = log_joint + log_emphasis(found)[:, None]
    frames = padded(found.state["frames"])
    for index, component in enumerate(links.positions):
        log_rate = log_rates[:, index]
        state = {"frames": frames, "component": 0 * log_rate + component, "log_rate": log_rate}
        yield Particles(found.log_weights, state).updated(log_rate - log_target)


@dataclass(frozen=True)
class _CoefficientDraws:
    """A few weighted draws of the coefficients for each of S frames."""

    regression: SeriesRegression
    frames: Array  # [S, d, p]
    coefficients: Array  # [S, K, draws]
    particles: Particles  # [S, 1, draws]; their mean weight estimates the frame's evidence
    squared_residual: Array  # [S]

    def moments(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of g given each frame, [S, P], at its points [S, P, d]."""
        values, rest = self.regression.values(project(points, self.frames), self.coefficients)
        weights = self.particles.weights.mT
        mean = values @ weights
        values -= mean
        return mean[..., 0], (values**2 @ weights)[..., 0] + rest


class _FrameRegressions:
    """The Besov regression that each pair makes of its prompt. Pairs are numbered through the whole batch."""

    def __init__(self, batch: Batch, pairs: Particles, refinement: int) -> None:
        self._batch = batch
        self._refinement = refinement
        xp = batch.backend.xp
        frames = pairs.state["frames"]
        self._per_prompt = frames.shape[-1]
        self._frames = xp.permute_dims(frames, (0, 3, 2, 1)).reshape(-1, frames.shape[2], frames.shape[1])
        self._log_weights = pairs.log_weights.reshape(-1)
        # The one wait for the device: the components' regressions differ in size, so they go apart.
        component = xp.where(self._log_weights == -math.inf, -1.0, pairs.state["component"].reshape(-1))
        self._component = batch.backend.get(component)
        self._keys = batch.backend.derive(batch.keys, -1 - refinement)

    def solve(self) -> tuple[Array, Array, Array, Array]:
        """Return each pair's log evidence and squared residual [B, M], and moments of g [B, M, P]."""
        backend = self._batch.backend
        prompts, points, _ = self._batch.x_query.shape
        log_evidence = backend.full((len(self._frames),), 0.0)
        squared_residual = backend.full((len(self._frames),), math.inf)
        means, variances = backend.full((2, len(self._frames), points), 0.0)

        def solve_some(job: tuple[int, np.ndarray]) -> None:
            component, pairs = job
            at = backend.put(pairs)
            draws = self._draw(component, at)
            log_evidence[at] = draws.particles.log_mean[:, 0]
            squared_residual[at] = draws.squared_residual
            values_each = draws.regression.values_per_point + draws.coefficients.shape[2]
            queries = self._batch.x_query[at // self._per_prompt]
            means[at], variances[at] = map_points(draws.moments, queries, values_each, 2 * backend.budget)

        backend.map_jobs(solve_some, self._jobs(np.arange(len(self._frames))))
        shape = prompts, self._per_prompt
        moments = means.reshape(*shape, points), variances.reshape(*shape, points)
        return log_evidence.reshape(shape), squared_residual.reshape(shape), *moments

    def _jobs(self, pairs: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Split some pairs into runs of one component that fit in memory."""
        batch = self._batch
        points = min(batch.x_query.shape[1], _POINTS_AT_ONCE)
        jobs = []
        for component, truncation in enumerate(batch.plan):
            own = pairs[self._component[pairs] == component]
            size = _values_per_frame(truncation, batch.y.shape[1], points, self._refinement)
            jobs += [(component, own[part]) for part in slices(len(own), 2 * batch.backend.budget // size)]
        return jobs

    def _draw(self, component: int, pairs: Array) -> _CoefficientDraws:
        batch = self._batch
        backend = batch.backend
        truncation = batch.plan[component]
        prompt = pairs // self._per_prompt
        frames = self._frames[pairs][..., : truncation.series.basis.dim]
        (regression,) = series_regressions(
            backend, [truncation], project(batch.x[prompt], frames), batch.y[prompt]
        )
        fit = ExpectationPropagation(regression)
        rows = backend.xp.arange(len(pairs), device=pairs.device)
        to_refine = rows
        if self._refinement < len(_NEAR_THE_END) and len(truncation.drawn) <= _MANY_TERMS:
            reach = backend.xp.max(abs(fit.mean - fit.middle) * 2 / fit.width, axis=1)
            to_refine = rows[reach >= _NEAR_THE_END[self._refinement]]
        if len(to_refine):
            fit.refine(to_refine, *_FIT)
        log_likelihood, squared_residual = fit.log_likelihood(rows)
        # By replicate and place, since the length of a run depends on the rest of the batch.
        in_run = self._per_prompt // REPLICATES
        numbers = pairs % in_run * REPLICATES + pairs // in_run % REPLICATES
        keys = backend.derive(self._keys[prompt], numbers)
        draws = fit.sample(slice(None), keys, 1, _coefficient_draws(truncation, self._refinement))
        particles = Particles(draws.log_weights + log_likelihood[:, None, None])
        coefficients = fit.mean[..., None] + draws.state["offsets"]
        return _CoefficientDraws(regression, frames, coefficients, particles, squared_residual)

    def mixtures(self, row: int) -> list[GaussianMixture]:
        """Return one prompt's draws. They are made again, since those of a batch would take much memory."""
        own = row * self._per_prompt + np.arange(self._per_prompt)
        return [self._mixture(row, component, pairs) for component, pairs in self._jobs(own)]

    def _mixture(self, row: int, component: int, pairs: np.ndarray) -> GaussianMixture:
        batch = self._batch
        backend = batch.backend
        draws = self._draw(component, backend.put(pairs))
        frames = draws.frames
        coefficients = draws.coefficients
        size = coefficients.shape[2]
        # Rebuilt when needed, since the matrices of all the frames would not fit in memory together.
        regression_of = partial(_regression, backend, batch.plan[component], batch.x[row], batch.y[row])

        def moments(chosen: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, rest = regression_of(frames).values(project(backend.put(x), frames), coefficients)
            frame, draw = np.divmod(chosen, size)
            return backend.get(values)[frame, :, draw], backend.get(rest + 0 * values[..., 0])[frame]

        def root(frame: int, x: np.ndarray) -> np.ndarray:
            own = frames[frame : frame + 1]
            return regression_of(own).root(slice(None), project(backend.put(x), own))

        log_weights = backend.get(draws.particles.log_weights[:, 0] + self._log_weights[pairs][:, None])
        return GaussianMixture(
            log_weights.ravel() - math.log(REPLICATES * size), moments, root, size, component
        )


def _regression(
    backend: Backend, truncation: Truncation, x: Array, y: Array, frames: Array
) -> SeriesRegression:
    """Return what predicts g from the coefficients, for frames [S, d, p] of one prompt."""
    seen = slice(None if truncation.tail_depth else 0)  # a white tail does not depend on the examples
    responses = backend.xp.tile(y[None, seen], (len(frames), 1))
    return series_regressions(backend, [truncation], project(x[seen], frames), responses)[0]


def _coefficient_draws(truncation: Truncation, refinement: int) -> int:
    first = _FEW_DRAWS if len(truncation.drawn) <= _MANY_TERMS else _MANY_DRAWS
    return first * 2 ** ((refinement + 1) // 2)


def _values_per_frame(truncation: Truncation, n: int, points: int, refinement: int) -> int:
    draws = _coefficient_draws(truncation, refinement) * (len(truncation.drawn) + points)
    return values_per_regression(truncation, n, points) + draws
