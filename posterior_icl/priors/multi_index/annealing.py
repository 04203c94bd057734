"""Frames from annealing on the surrogate: right for any posterior, and cheap while n is small."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...inference import Batch, Particles, Targets, smc
from ...inference.smc import log_sum_exp
from ...inference.solver import REPLICATES
from ...kernels import Array
from ...kernels.lanes import WIDTH
from .frames import MAX_INDEX_DIM, FrameMixture, angle_count, rotate_locally
from .surrogate import Links, Surrogate, cooling_schedule

_LEAST_SIGNAL = 0.15  # the signal-to-noise ratio of the final surrogate's last feature

_JUMP_EVERY = 4  # Metropolis steps; the others walk
_ACCEPTANCE = 0.3  # near the best rate for a random walk
_FIRST_SCALE, _LEAST_SCALE = 0.5, 1e-4  # of a step, as a share of the gap between two particles
_MOST_FITTED_FRAMES = 2048  # more would not improve a mixture of eight parts

# The first refinements fit an importance sampler to one small pilot population.
_PILOT_REFINEMENTS = 2
_MAX_PILOT_ANGLES = 8  # with more than this, a fitted mixture seldom covers the posterior
_PILOT_PARTICLES = 256
_FRAMES_PER_CHOSEN = 8  # importance draws for each frame that goes on to be weighed under the true prior

# Later ones give each replicate its own population. Slow mixing, more than a lack of particles, is what
# makes those disagree, so the moves grow and the cooling slows.
_FIRST_MOVES, _MOVES_GROWTH = 12, 1.5
_FIRST_FINENESS, _FINENESS_STEP = 1.5, 0.25
_MOST_CHOSEN_PER_PARTICLE = 2
_SAMPLE_PER_PARTICLE, _MAX_SAMPLE = 32, 2**17  # the importance sample that competes with the populations
_LEAST_SAMPLE_ESS = 50  # under this, the sample's own effective size is too uncertain to compare


class FrameSearch:
    """Samples the frames of some `Links` under their surrogates, for a batch that is `on_device`.

    The particles have the state "frames" [B, p, d, M] and "log_evidence" [B, C, M], that of each component.
    """

    def __init__(self, links: Links, batch: Batch, keys: Array) -> None:
        self.links = links
        self.backend = batch.backend
        self.log_weights = batch.backend.put(np.log(links.weights)[:, None])
        self._batch = batch
        self._keys = keys
        self._key_count = itertools.count()

    def next_keys(self) -> Array:
        return self.backend.derive(self._keys, next(self._key_count))

    def log_evidence(self, surrogate: Surrogate, frames: Array) -> Array:
        """Return the surrogate's log evidence for each component and frame, [B, C, M]."""
        *model, constants = map(self.backend.constant, vars(surrogate).values())
        return self.backend.direction_evidence(frames, self._batch.x, self._batch.y, *model) + constants

    def log_target(self, log_evidence: Array) -> Array:
        """Return the log evidence of the mixture of the components, [B, M]."""
        return log_sum_exp(log_evidence + self.log_weights, axis=1)

    def anneal(self, schedule: Sequence[Surrogate], runs: int, size: int, moves: int) -> Particles:
        """Take runs of `size` uniform frames through the schedule, with so many `moves` at each step."""
        prompts = len(self._keys)
        uniform = FrameMixture.uniform(self.backend, prompts, self.links.dim)
        frames = uniform.draw(self.next_keys(), self.links.index_dim, runs * size)
        zeros = self.backend.full((prompts, runs * size), 0.0)
        start = Particles(zeros, {"frames": frames, "log_target": zeros}).in_runs(runs)
        end = smc(start, _Cooling(self, schedule, moves), self.backend)
        frames = end.state["frames"]
        return Particles(
            end.log_weights, {"frames": frames, "log_evidence": self.log_evidence(schedule[-1], frames)}
        )

    def resample(self, particles: Particles, count: int) -> Particles:
        uniforms = self.backend.uniforms(self.next_keys(), particles.log_weights.shape[1])
        return particles.resampled(uniforms, self.backend, count)

    def importance_sample(self, surrogate: Surrogate, guide: Particles, count: int) -> Particles:
        """Draw independent frames from a mixture fitted to `guide`, so that no error carries over from it."""
        pooled = guide.in_runs(1)
        equal = self.resample(pooled, min(pooled.log_weights.shape[2], _MOST_FITTED_FRAMES))
        mixture = FrameMixture.fit(self.backend, equal.state["frames"])
        frames = mixture.draw(self.next_keys(), self.links.index_dim, count)
        log_evidence = self.log_evidence(surrogate, frames)
        log_weights = self.log_target(log_evidence) - mixture.log_density(frames)
        return Particles(log_weights, {"frames": frames, "log_evidence": log_evidence}).in_runs(REPLICATES)

    def sample(self, refinement: int, wanted: int) -> Particles:
        """Return a run for each replicate, with enough particles in all to choose `wanted` from."""
        links = self.links
        n = self._batch.y.shape[1]
        if refinement < _PILOT_REFINEMENTS and angle_count(links.dim, links.index_dim) <= _MAX_PILOT_ANGLES:
            schedule = cooling_schedule(links, n, _LEAST_SIGNAL)
            pilot = self.anneal(schedule, 1, _PILOT_PARTICLES, moves=2 * (1 + refinement))
            count = _rounded_up(_FRAMES_PER_CHOSEN * wanted * (1 + refinement), WIDTH * REPLICATES)
            return self.importance_sample(schedule[-1], pilot, count)
        schedule = cooling_schedule(links, n, _LEAST_SIGNAL, _FIRST_FINENESS + _FINENESS_STEP * refinement)
        enough = _rounded_up(wanted / REPLICATES / _MOST_CHOSEN_PER_PARTICLE, WIDTH)
        size = max(WIDTH * (2**refinement // 2), enough)
        populations = self.anneal(schedule, REPLICATES, size, round(_FIRST_MOVES * _MOVES_GROWTH**refinement))
        softened = Particles(populations.log_weights / 2, populations.state)  # so that every run has a say
        count = min(_SAMPLE_PER_PARTICLE * REPLICATES * size, _MAX_SAMPLE)
        return self._steadier(populations, self.importance_sample(schedule[-1], softened, count))

    def _steadier(self, populations: Particles, sample: Particles) -> Particles:
        """Return, for each prompt, whichever of the two has the more even weights.

        Where a mode appears abruptly, populations weigh it erratically, and a sample around it does better.
        The sample is refused if it has less evidence, since it may then have left modes out.
        """
        size = populations.log_weights.shape[2]
        thinned = self.resample(sample, size)
        challenger = thinned.in_runs(1)
        incumbent = populations.in_runs(1)
        error = (incumbent.ess / size) ** -0.5
        is_better = (challenger.ess > incumbent.ess) & (challenger.log_total > incumbent.log_total - error)
        is_better &= sample.in_runs(1).ess > _LEAST_SAMPLE_ESS

        def choose(one: Array, other: Array) -> Array:
            return self.backend.xp.where(is_better.reshape(-1, *[1] * (one.ndim - 1)), one, other)

        state = {name: choose(values, populations.state[name]) for name, values in thinned.state.items()}
        return Particles(choose(thinned.log_weights, populations.log_weights), state)


class _Cooling(Targets):
    """The posteriors over the frames under each surrogate of a schedule."""

    def __init__(self, search: FrameSearch, schedule: Sequence[Surrogate], moves: int) -> None:
        self._search = search
        self._backend = search.backend
        self._waiting = list(schedule)
        self._moves = moves
        self._scale = None
        self.is_finished = False

    def _log_target(self, frames: Array) -> Array:
        return self._search.log_target(self._search.log_evidence(self._surrogate, frames))

    def reweight(self, particles: Particles) -> Particles:
        self._surrogate = self._waiting.pop(0)
        self.is_finished = not self._waiting
        log_target = self._log_target(particles.state["frames"])
        return particles.updated(log_target - particles.state["log_target"], log_target=log_target)

    def uniforms(self, runs: int) -> Array:
        return self._backend.uniforms(self._search.next_keys(), runs)

    def move(self, particles: Particles) -> Particles:
        xp = self._backend.xp
        sample = frames = particles.state["frames"]
        log_target = particles.state["log_target"]
        scale = self._backend.full((len(frames),), _FIRST_SCALE) if self._scale is None else self._scale
        # Each half jumps by a mixture fitted to the other, since one fitted to a particle itself would
        # push it out of its mode.
        mixture = FrameMixture.fit(self._backend, xp.concat(_halves(sample)[::-1]))
        for move in range(self._moves):
            is_walk = move % _JUMP_EVERY > 0
            if is_walk:
                proposed = rotate_locally(self._backend, frames, sample, scale, self._search.next_keys())
                log_ratio = 0.0
            else:
                proposed, log_ratio = self._jump(mixture, frames)
            log_proposed = self._log_target(proposed)
            threshold = xp.log(self._backend.uniforms(self._search.next_keys(), frames.shape[-1]))
            accepted = log_proposed - log_target + log_ratio > threshold
            frames = xp.where(accepted[:, None, None], proposed, frames)
            log_target = xp.where(accepted, log_proposed, log_target)
            if is_walk:
                rate = xp.mean(xp.astype(accepted, xp.float64), axis=1)
                scale = xp.clip(scale * xp.exp(2 * (rate - _ACCEPTANCE)), _LEAST_SCALE, 1.0)
        self._scale = scale
        return particles.updated(frames=frames, log_target=log_target)

    def _jump(self, mixture: FrameMixture, frames: Array) -> tuple[Array, Array]:
        """Return independent proposals and the log ratio of their densities. The mixture has 2B rows."""
        xp = self._backend.xp
        prompts, index_dim, _, count = frames.shape
        keys = xp.concat([self._search.next_keys(), self._search.next_keys()])
        proposed = mixture.draw(keys, index_dim, count // 2)
        log_ratio = mixture.log_density(xp.concat(_halves(frames))) - mixture.log_density(proposed)

        def side_by_side(values: Array) -> Array:
            return xp.concat([values[:prompts], values[prompts:]], axis=-1)

        return side_by_side(proposed), side_by_side(log_ratio)


def annealed_frames(
    groups: Sequence[Links], batch: Batch, refinement: int, count: int
) -> tuple[Particles, Array]:
    """Choose `count` pairs of a frame and a component for each replicate.

    Returns:
        The pairs, as `MultiIndexSolver` takes them, and the effective size [B] of the sample that they
        were chosen from.
    """
    backend = batch.backend
    xp = backend.xp
    prompts = len(batch.keys)
    by_component: dict[int, Particles] = {}
    log_masses = []
    for links in groups:
        search = FrameSearch(links, batch, backend.derive(batch.keys, links.positions[0]))
        sample = search.sample(refinement, REPLICATES * count)
        log_mass = sample.log_weights - math.log(sample.log_weights.shape[2])
        log_masses.append(log_mass.reshape(prompts, -1))
        log_evidence = sample.state["log_evidence"]
        log_target = search.log_target(log_evidence)
        frames = padded(sample.state["frames"])
        for index, component in enumerate(links.positions):
            log_joint = log_evidence[:, index] + search.log_weights[index]
            state = {"frames": frames, "component": 0 * log_joint + component, "log_joint": log_joint}
            by_component[component] = Particles(log_mass, state).updated(log_joint - log_target)

    # Listing the pairs component by component makes the resampling stratified in the components.
    pairs = _joined(xp, [by_component[component] for component in sorted(by_component)])
    chosen = pairs.resampled(backend.uniforms(backend.derive(batch.keys, -1), REPLICATES), backend, count)
    # The true evidence of a pair will take the place of the surrogate's.
    log_factors = math.log(pairs.log_weights.shape[2] / count) - chosen.state["log_joint"]
    return chosen.updated(log_factors), Particles(xp.concat(log_masses, axis=1)).ess


def on_device(batch: Batch) -> Batch:
    """Return the batch with arrays of its backend, where they stay until the answer is ready."""
    arrays = map(batch.backend.put, (batch.x, batch.y, batch.x_query, batch.keys))
    return Batch(*arrays, backend=batch.backend, plan=batch.plan)  # type: ignore[misc]


def padded(frames: Array) -> Array:
    """Return frames [B, p, d, N] with `MAX_INDEX_DIM` columns. A component ignores those that it lacks."""
    return frames[:, np.minimum(np.arange(MAX_INDEX_DIM), frames.shape[1] - 1)]


def _joined(xp: Array, parts: list[Particles]) -> Particles:
    """Return runs that each hold the particles of the same run in all the parts."""

    def join(arrays: list[Array]) -> Array:
        by_run = [each.reshape(*each.shape[:-1], REPLICATES, -1) for each in arrays]
        return xp.concat(by_run, axis=-1).reshape(*arrays[0].shape[:-1], -1)

    state = {name: join([part.state[name] for part in parts]) for name in parts[0].state}
    return Particles(xp.concat([part.log_weights for part in parts], axis=2), state)


def _halves(frames: Array) -> list[Array]:
    half = frames.shape[-1] // 2
    return [frames[..., :half], frames[..., half:]]


def _rounded_up(value: float, unit: int) -> int:
    return unit * math.ceil(value / unit)
