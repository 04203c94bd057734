"""Tempered populations as a `Sampler`. They live in NumPy on the host, where the user's function does."""

import math

import numpy as np

from ...batching import slices
from ...errors import LimitError
from ...kernels.numba_backend import example_order
from ...priors import LatentPrior
from ...priors.latent import CALL_VALUES
from ...threads import map_threads
from ..atoms import Atoms
from ..estimate import REPLICATES
from ..rounds import PROBES, Batch
from ..weights import Weights
from .tempering import Population, temper

MAX_EXAMPLES = 100_000
_FIRST_PARTICLES = 1.28  # in a run, times 1 / tolerance²
_PARTICLES_PER_LATENT = 4
_FIRST_PATIENCE = 24
_MAX_HELD_VALUES = 2**24


class LatentSampler:
    runs, slack = REPLICATES, 2.0

    def __init__(self, prior: LatentPrior, batch: Batch) -> None:
        self.prior, self.batch, (count, n) = prior, batch, batch.y.shape
        self.ceiling = np.full(count, n * prior.noise_law.log_peak)
        self.log_evidence = np.full((count, 1, REPLICATES), -np.inf)
        self.ess, self.squared_residual = np.ones((count, 1)), np.zeros((count, 1))
        self.populations: dict[int, Population] = {}
        self.first_particles = _first_particles(prior, batch.tolerance)
        self.values_per_point = REPLICATES

    @staticmethod
    def check(prior: LatentPrior, n: int) -> None:
        if n > MAX_EXAMPLES:
            raise LimitError(
                f"a LatentPrior takes at most {MAX_EXAMPLES:,} examples, which take minutes; not {n:,}"
            )

    @staticmethod
    def values_per_prompt(prior: LatentPrior, n: int, points: int, tolerance: float) -> int:
        return REPLICATES * (_first_particles(prior, tolerance) * prior.latents + points) + n * prior.dim

    def draws(self, effort: int) -> int:
        # Slow mixing, more than a lack of particles, is what makes the runs disagree.
        return REPLICATES * self.first_particles * 2 ** (effort // 2)

    def can_afford(self, effort: int) -> bool:
        return effort <= 1 or self.draws(effort) * self.prior.latents <= _MAX_HELD_VALUES

    def sample(self, rows: np.ndarray, effort: int) -> None:
        map_threads(lambda row: self._sample(row, effort), rows.tolist())

    def _sample(self, row: int, effort: int) -> None:
        x, y, law = self.batch.x[row], self.batch.y[row], self.prior.noise_law
        order = example_order(x, y, self.batch.keys[row])
        x, y = x[order], y[order]

        def misfit_of(z: np.ndarray, examples: slice) -> np.ndarray:
            misfit, points, responses = np.zeros(len(z)), x[examples], y[examples]
            for part in slices(len(responses), 256):
                for some in slices(len(z), CALL_VALUES // (part.stop - part.start)):
                    misfit[some] += law.misfit(self.prior.evaluate(z[some], points[part]) - responses[part])
            return np.minimum(misfit, 1e100)  # its square has to stay finite

        rng = np.random.Generator(np.random.SFC64([int(self.batch.keys[row]) % 2**64, effort]))
        shape = REPLICATES, self.draws(effort) // REPLICATES, self.prior.latents
        population = temper(misfit_of, len(y), shape, round(_FIRST_PATIENCE * 2.3**effort), rng)
        self.populations[row], self.log_evidence[row, 0] = (
            population,
            population.log_evidence + self.ceiling[row],
        )
        # Resampled particles all weigh the same, so only the runs' disagreement shows what they are worth.
        means, within = self._at(row, self.batch.points[row, :PROBES])
        between = means.var(axis=0, ddof=1).sum() + 1e-300
        self.ess[row] = min(self.draws(effort), REPLICATES * (within.sum() + between) / between)
        if effort < 2 and population.misfit.min() > law.ordinary_misfit(len(y)):
            self.ess[row] = 0  # so far a poor fit more likely means a missed mode than data from elsewhere

    def _at(self, row: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        population = self.populations[row]
        means, variances = np.empty((2, REPLICATES, len(points)))
        for run, z in enumerate(population.z):
            for part in slices(len(points), CALL_VALUES // len(z)):
                values = self.prior.evaluate(z, points[part])
                means[run, part], variances[run, part] = values.mean(axis=0), values.var(axis=0)
        return means, Weights.from_log(population.log_evidence).normalised @ variances

    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        means, within = zip(
            *(self._at(row, self.batch.points[row, part]) for row in rows.tolist()), strict=True
        )
        return np.stack(means)[:, None], np.stack(within)[:, None]

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        z = self.populations[row].z.reshape(-1, self.prior.latents)
        log_weights = np.repeat(self.log_evidence[row, 0], len(z) // REPLICATES) - math.log(len(z))
        return [Atoms(log_weights, lambda chosen, x: (self.prior.evaluate(z[chosen], x), 0.0))]


def _first_particles(prior: LatentPrior, tolerance: float) -> int:
    wanted = math.ceil(_FIRST_PARTICLES / tolerance**2)
    return max(32, wanted, _PARTICLES_PER_LATENT * prior.latents)
