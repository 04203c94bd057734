"""Independent searches for the frames of a short prompt, which grow until they show that little is missing.

Each replicate anneals its own population, so the searches share no pilot whose misses they could hide. Each
round adds a larger population to every search, and keeps what the earlier ones found. The rounds end when

- the searches agree closely on the evidence, and then their particles are the sample; or
- many searches have found each mode that matters. The modes are then pooled in one importance sampler.

Neither counts while the modes found explain the responses little better than chance does.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from array_api_compat import array_namespace

from ...batching import slices
from ...inference import Batch, Particles, Targets, smc
from ...inference.smc import log_sum_exp
from ...inference.solver import REPLICATES, WARY_REFINEMENTS
from ...kernels import Array, Backend
from ...kernels.lanes import WIDTH
from .frames import STRATA, FrameMixture, GramSchmidt, aligned, angle_count, closeness, log_emphasis
from .surrogate import Links, Surrogate, cooling_schedule

MOST_REPEATS = 4  # a prompt whose search was long takes up to so many times the frames, to spare it another

_LEAST_SIGNAL = 0.15  # the signal-to-noise ratio of the final surrogate's last feature
_ROUNDS = 7  # at the first refinement
_FIRST_SIZE = 32  # particles in a search; each round doubles it
_SLOWING = 1.4  # of the cooling, from one round to the next
_FEWEST_CHOSEN = 4  # frames of a replicate; even the shortest search costs more than these
_KEPT_PER_CHOSEN = 2 * MOST_REPEATS
_ARRAYS_A_PARTICLE = 16  # of the size of its frame

_AGREEMENT = 0.7  # times the tolerance: the error of the evidence, over the searches, that ends the rounds
_MARKED = 64  # draws from the posterior, whose modes are looked for in the other searches
_VALLEY = 1.0  # in log evidence; a dip this deep between two frames puts them in different modes
_MISSING = 0.4  # times the tolerance: the share of the posterior that may lie in modes found only once
_MANY = 12  # searches must find half the posterior: where more are trapped, a better mode may hide from all

# In nats. A round is owed for each step by which the evidence falls short of a clear lead over chance.
_CLEAR_LEAD, _STEP, _MOST_OWED = 4.0, 2.0, 4
_PLAIN_SIGHT = 5.0  # the information about the frame, up to which the first particles cannot miss a mode

_DRAWS_PER_CHOSEN = 8  # importance draws for each frame that goes on to be weighed under the true prior
_MORE_DRAWS = 3  # from one round to the next, which keeps pace with the cost of the searches
_MOST_DRAWS = 2**19
_MOST_FITTED_FRAMES = 2048  # more would not improve the mixture

_ACCEPTANCE = 0.8  # above the usual best, since particles in a narrow mode would otherwise stand still
_STEP_GAIN = 2.0  # of the step's logarithm, on a gap in the acceptance
_FIRST_STEP, _LONGEST_STEP = 0.8, 1.5  # the prior alone is stable up to 2
_STEP_RANGE = 0.3, 1.2  # a particle's step is the first of these, plus the second times a uniform squared
_STEP_POWER = 0.4  # of the fall in the noise's variance, by which the step shrinks in advance
# Trajectories are chaotic, but any force keeps them valid. With rounded kicks they forget rounding errors,
# so that an answer does not depend on the order of the examples.
_KICK_UNIT = 2.0**-5


class Searches:
    """The rounds for the frames of one `Links`, of which `count` or more will be chosen for each replicate.

    `run` fills `found`, in the form of `Annealer.weighed`. For each prompt it sets the `ess` of the draws
    behind them, and how many `repeats` of `count` are worth taking.
    """

    def __init__(self, links: Links, batch: Batch, tolerance: float, refinement: int, count: int) -> None:
        self._links = links
        self._batch = batch
        self._backend = backend = batch.backend
        # A refinement repeats the rounds of the last, and may go further.
        self._levels = range(_ROUNDS + refinement // 2)
        self._least_level = min(refinement, WARY_REFINEMENTS)
        self._chosen = REPLICATES * count
        self._first_repeats = math.ceil(_FEWEST_CHOSEN / count)
        self._most_missing = _MISSING * tolerance
        self._agreeing_ess = (_AGREEMENT * tolerance) ** -2 * 2 ** max(refinement - 1, 0)
        self._first_size = max(_FIRST_SIZE, _rounded_up(count / 2 ** (refinement + 1), WIDTH))
        self._kept = max(2 * _FIRST_SIZE, _rounded_up(_KEPT_PER_CHOSEN * count, WIDTH))

        prompts = len(batch.keys)
        state = {
            "frames": backend.full((prompts, links.index_dim, links.dim, REPLICATES * self._kept), 0.0),
            "log_joint": backend.full((prompts, len(links.positions), REPLICATES * self._kept), 0.0),
        }
        self.found = Particles(backend.full((prompts, REPLICATES, self._kept), -math.inf), state)
        self.ess = backend.full((prompts,), 0.0)
        self.repeats = np.ones(prompts, dtype=int)

    def run(self) -> None:
        rows = np.arange(len(self._batch.keys))
        per_particle = _ARRAYS_A_PARTICLE * self._links.dim * self._links.index_dim
        for level in self._levels:
            repeats = self._first_repeats * 2 ** max(level - self._least_level, 0)
            self.repeats[rows] = min(repeats, MOST_REPEATS)
            size = self._first_size * 2**level
            parts = slices(len(rows), self._backend.budget // (REPLICATES * size * per_particle))
            rows = np.concatenate([self._round(level, size, rows[part]) for part in parts])
            if not len(rows):
                return

    def _round(self, level: int, size: int, rows: np.ndarray) -> np.ndarray:
        """Add `size` particles to each search of these prompts, and return the prompts that need more."""
        backend = self._backend
        annealer = self._annealer(rows, 2 * level)
        schedule = cooling_schedule(self._links, self._batch.y.shape[1], _LEAST_SIGNAL, _SLOWING**level)
        every = self._with_earlier(annealer.anneal(schedule, REPLICATES, size), level, rows)
        self.found[rows] = found = self._thinned(annealer, every)
        if level < self._least_level:
            return rows

        shares = Particles(found.log_mean).weights
        variance = (REPLICATES * (shares * shares).sum(1) - 1) / (REPLICATES - 1)  # of the evidence, relative
        self.ess[rows] = ess = 1 / (variance + 1 / (REPLICATES * size))
        found_once, found_seldom = rare_shares(annealer, schedule[-1], found)
        is_found = (found_once <= self._most_missing) & (found_seldom <= 1 / 2)
        may_end = rounds_owed(found, self._batch.y[rows], schedule[-1]) <= level
        is_done, is_found = backend.get(backend.xp.stack([ess >= self._agreeing_ess, is_found]) & may_end)
        if len(pooling := np.flatnonzero(is_found & ~is_done)):
            is_done[pooling] = self._pool_modes(level, rows[pooling], every[pooling], schedule[-1])
        return rows[~is_done]

    def _annealer(self, rows: np.ndarray, stream: int) -> "Annealer":
        batch = self._batch
        keys = self._backend.derive(self._backend.derive(batch.keys[rows], self._links.positions[0]), stream)
        return Annealer(self._links, self._backend, batch.x[rows], batch.y[rows], keys)

    def _thinned(self, annealer: "Annealer", particles: Particles) -> Particles:
        """Return as many weighted particles as are kept."""
        log_rates = log_emphasis(particles)
        kept = annealer.resample(particles.updated(log_rates, log_rates=log_rates), self._kept)
        log_weights = kept.updated(-kept.state["log_rates"]).log_weights
        return Particles(log_weights, {name: kept.state[name] for name in particles.state})

    def _with_earlier(self, new: Particles, level: int, rows: np.ndarray) -> Particles:
        """Join a round to the earlier ones. Each counts by its effort, so that no find is thrown away."""
        if not level:
            return new
        efforts = (2 * _SLOWING) ** np.arange(level + 1)
        share = efforts[-1] / efforts.sum()
        size = self._kept + new.log_weights.shape[2]
        earlier, new = (
            Particles(part.log_weights + math.log(weight * size / part.log_weights.shape[2]), part.state)
            for part, weight in ((self.found[rows], 1 - share), (new, share))
        )
        return earlier.joined(new)

    def _pool_modes(self, level: int, rows: np.ndarray, every: Particles, surrogate: Surrogate) -> np.ndarray:
        """Draw from a mixture fitted to all the searches. Keep the samples that are good, and say which."""
        backend = self._backend
        annealer = self._annealer(rows, 2 * level + 1)
        softened = Particles(every.log_weights / 2, every.state).in_runs(1)  # so that every search has a say
        guide = annealer.resample(softened, min(softened.log_weights.shape[2], _MOST_FITTED_FRAMES))
        mixture = FrameMixture.fit(backend, guide.state["frames"])
        extra_rounds = level - self._least_level
        count = min(_DRAWS_PER_CHOSEN * self._chosen * _MORE_DRAWS**extra_rounds, _MOST_DRAWS)
        frames = mixture.draw(annealer.next_keys(), _rounded_up(count, REPLICATES * STRATA))
        sample = annealer.weighed(surrogate, frames, -mixture.log_density(frames)[:, None])

        # The searches' own particles show the weights in any mode that the mixture has left out.
        found = self.found[rows].in_runs(1)
        log_target = log_sum_exp(found.state["log_joint"], axis=1)
        log_ratios = log_target - mixture.log_density(found.state["frames"])
        log_usual_weight = found.updated(log_ratios).log_total - found.log_total
        ess = backend.xp.minimum(sample.ess, backend.xp.exp(sample.log_total - log_usual_weight))[:, 0]
        wanted = min(self._chosen * (2 if extra_rounds else 1), count / _DRAWS_PER_CHOSEN)
        is_good = backend.get(ess >= wanted)
        if len(good := np.flatnonzero(is_good)):
            self.found[rows[good]] = self._thinned(annealer, sample.in_runs(REPLICATES))[good]
            self.ess[rows[good]] = ess[good]
        return is_good


def rounds_owed(found: Particles, y: Array, surrogate: Surrogate) -> Array:
    """Return how many rounds [B] must follow the first, in case of a narrow mode that no search has met.

    The frames that were not explored hold, on average, the evidence of chance: that of responses unrelated
    to x. So by Markov's inequality such a mode seldom matters once the evidence found is far above that.
    """
    xp = array_namespace(y)
    n = y.shape[1]
    variance = ((y - y.sum(1)[:, None] / max(n, 1)) ** 2).sum(1) / max(n, 1)
    log_chance = -n / 2 * xp.log(math.tau * math.e * (variance + 1 / float(surrogate.precisions.max())))
    pooled = found.in_runs(1)
    log_evidence = pooled.log_mean[:, 0]
    log_target = log_sum_exp(found.state["log_joint"], axis=1)
    information = xp.vecdot(pooled.weights[:, 0], log_target) - log_evidence
    shortfall = xp.minimum(log_chance + _CLEAR_LEAD - log_evidence, information - _PLAIN_SIGHT)
    return xp.clip(shortfall / _STEP, None, _MOST_OWED)


def rare_shares(annealer: "Annealer", surrogate: Surrogate, found: Particles) -> tuple[Array, Array]:
    """Return the shares [B] of the posterior in modes that one search found, and that under `_MANY` did.

    The first is Good and Turing's estimate of the share that none found. Some draws are marked, and a
    search has found a draw's mode if the evidence has no valley halfway to its own nearest particle.
    """
    backend = annealer.backend
    xp = backend.xp
    marked = annealer.resample(found.in_runs(1), _MARKED).state
    frames = found.state["frames"]
    prompts, _, size = found.log_weights.shape
    by_search = closeness(marked["frames"], frames).reshape(prompts, _MARKED, REPLICATES, size)
    nearest = xp.argmax(by_search, axis=3)
    ranked = xp.argsort(-xp.take_along_axis(by_search, nearest[..., None], axis=3)[..., 0], axis=2)
    asked = xp.stack([ranked[..., 1], ranked[..., _MANY - 1]], axis=2)  # the first is the draw's own
    positions = size * asked + xp.take_along_axis(nearest, asked, axis=2)
    starts = xp.repeat(marked["frames"], 2, axis=-1)
    ends = aligned(backend.take(frames, positions.reshape(prompts, -1)), starts)
    halfway, _ = annealer.evaluate(surrogate, GramSchmidt(starts + ends).frames)
    log_halfway = log_sum_exp(halfway, axis=1).reshape(prompts, _MARKED, 2)
    is_apart = log_halfway < log_sum_exp(marked["log_joint"], axis=1)[..., None] - _VALLEY
    shares = xp.mean(xp.astype(is_apart, xp.float64), axis=1)
    return shares[:, 0], shares[:, 1]


class Annealer:
    """Samples the frames of some `Links` under their surrogates, for examples and keys on the backend."""

    def __init__(self, links: Links, backend: Backend, x: Array, y: Array, keys: Array) -> None:
        self.links = links
        self.backend = backend
        self._examples = x, y
        self._keys = keys
        self._key_count = itertools.count()

    def next_keys(self) -> Array:
        return self.backend.derive(self._keys, next(self._key_count))

    def evaluate(self, surrogate: Surrogate, frames: Array, with_force: bool = False) -> tuple[Array, Array]:
        """Return what `Backend.direction_evidence` does, for frames [B, p, d, M]."""
        table, priors, precisions, constants = map(self.backend.constant, vars(surrogate).values())
        x, y = self._examples
        return self.backend.direction_evidence(frames, x, y, table, priors, precisions, constants, with_force)

    def weighed(self, surrogate: Surrogate, frames: Array, log_weights: Array) -> Particles:
        """Return frames under the surrogate's posterior, from the log weights [B, R, N] that they have.

        Their state is "frames" [B, p, d, M] and "log_joint" [B, C, M], each component's evidence × weight.
        """
        log_joint, _ = self.evaluate(surrogate, frames)
        particles = Particles(log_weights, {"frames": frames, "log_joint": log_joint})
        return particles.updated(log_sum_exp(log_joint, axis=1))

    def anneal(self, schedule: Sequence[Surrogate], runs: int, size: int) -> Particles:
        """Take runs of `size` uniform frames through the schedule, and return them `weighed` at its end."""
        prompts = len(self._keys)
        shape = prompts, self.links.index_dim, self.links.dim, runs * size
        vectors = self.backend.normals(self.next_keys(), math.prod(shape[1:])).reshape(shape)
        zeros = self.backend.full((prompts, runs * size), 0.0)
        start = Particles(zeros, {"vectors": vectors, "log_target": zeros}).in_runs(runs)
        end = smc(start, _Cooling(self, schedule[:-1]), self.backend)
        log_weights = end.updated(-end.state["log_target"]).log_weights
        return self.weighed(schedule[-1], GramSchmidt(end.state["vectors"]).frames, log_weights)

    def resample(self, particles: Particles, count: int) -> Particles:
        uniforms = self.backend.uniforms(self.next_keys(), particles.log_weights.shape[1])
        return particles.resampled(uniforms, self.backend, count)


class _Cooling(Targets):
    """The posteriors over the frames under each surrogate of a schedule.

    A particle is p standard normal "vectors", whose `GramSchmidt` frame is uniform. They move freely.
    """

    def __init__(self, annealer: Annealer, schedule: Sequence[Surrogate]) -> None:
        self._annealer = annealer
        self._backend = annealer.backend
        self._waiting = list(schedule)
        self._leaps = max(2, round(math.sqrt(angle_count(annealer.links.dim, annealer.links.index_dim))))
        self._step = None  # [B], over the noise's variance to `_STEP_POWER`
        self.is_finished = not schedule

    def _evaluate(self, vectors: Array) -> tuple[Array, Array]:
        """Return the log joint [B, C, M], and the force on the vectors, which includes their prior's."""
        frames = GramSchmidt(vectors)
        log_joint, force = self._annealer.evaluate(self._surrogate, frames.frames, with_force=True)
        force = frames.pull_back(force)
        force -= vectors
        return log_joint, force

    def reweight(self, particles: Particles) -> Particles:
        self._surrogate = self._waiting.pop(0)
        self.is_finished = not self._waiting
        log_joint, force = self._evaluate(particles.state["vectors"])
        log_target = log_sum_exp(log_joint, axis=1)
        log_factors = log_target - particles.state["log_target"]
        return particles.updated(log_factors, log_target=log_target, force=force)

    def uniforms(self, runs: int) -> Array:
        return self._backend.uniforms(self._annealer.next_keys(), runs)

    def move(self, particles: Particles) -> Particles:
        backend = self._backend
        xp = backend.xp
        vectors = particles.state["vectors"]
        log_target = particles.state["log_target"]
        prompts, count = log_target.shape
        unit = float(self._surrogate.precisions.max()) ** -_STEP_POWER
        step = backend.full((prompts, 1), _FIRST_STEP) if self._step is None else self._step * unit
        uniforms = backend.uniforms(self._annealer.next_keys(), 2 * count)
        least, spread = _STEP_RANGE
        steps = step * (least + spread * uniforms[:, :count] ** 2)
        normals = backend.normals(self._annealer.next_keys(), math.prod(vectors.shape[1:]))
        momenta = normals.reshape(vectors.shape)

        energy = _energy(vectors, momenta) - log_target
        moved, log_moved = self._leapfrog(vectors, momenta, particles.state["force"], steps[:, None, None])
        is_accepted = energy - (_energy(moved, momenta) - log_moved) > xp.log(uniforms[:, count:])
        rate = xp.mean(xp.astype(is_accepted, xp.float64), axis=1, keepdims=True)
        self._step = xp.clip(step * xp.exp(_STEP_GAIN * (rate - _ACCEPTANCE)), None, _LONGEST_STEP) / unit
        return particles.updated(
            vectors=xp.where(is_accepted[:, None, None], moved, vectors),
            log_target=xp.where(is_accepted, log_moved, log_target),
        )

    def _leapfrog(self, vectors: Array, momenta: Array, force: Array, steps: Array) -> tuple[Array, Array]:
        """Return the end of each trajectory and its log target. The `momenta` are updated in place."""
        xp = self._backend.xp
        in_units = steps * (0.5 / _KICK_UNIT)
        half_kick = xp.round(force * in_units) * _KICK_UNIT
        for _ in range(self._leaps):
            momenta += half_kick
            vectors = vectors + steps * momenta
            log_joint, force = self._evaluate(vectors)
            half_kick = xp.round(force * in_units) * _KICK_UNIT
            momenta += half_kick
        return vectors, log_sum_exp(log_joint, axis=1)


def _energy(vectors: Array, momenta: Array) -> Array:
    return (vectors * vectors + momenta * momenta).sum((1, 2)) / 2


def _rounded_up(value: float, unit: int) -> int:
    return unit * math.ceil(value / unit)


def on_device(batch: Batch) -> Batch:
    """Return the batch with arrays of its backend, where they stay until the answer is ready."""
    arrays = map(batch.backend.put, (batch.x, batch.y, batch.x_query, batch.keys))
    return Batch(*arrays, backend=batch.backend, plan=batch.plan)  # type: ignore[misc]
