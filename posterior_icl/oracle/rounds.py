"""Spending draws on each prompt, in rounds, until its Monte Carlo error meets the tolerance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

import numpy as np

from ..batching import slices
from ..errors import ConvergenceError
from ..kernels import Backend
from ..kernels.numba_backend.replicates import unseen_weight
from .atoms import Atoms
from .estimate import Posterior, Replicates

PROBES = 32
_EXCLUDED = 25.0  # a sampler whose evidence cannot come within this log factor of the total is skipped
_MAX_EFFORT = 6
_FEW_POINTS = 128  # up to here, the queries are answered in every round along with the probes


@dataclass(frozen=True)
class Batch:
    """The prompts that a sampler is built for."""

    kernels: Backend
    x: np.ndarray  # [B, n, d]
    y: np.ndarray  # [B, n]
    points: np.ndarray  # [B, P, d], where g is wanted: the `PROBES` unless all is exact, then the queries
    keys: np.ndarray  # [B]
    tolerance: float


class Sampler(Protocol):
    """Covers c of the components, for a batch of B prompts, with R independent runs."""

    runs: int  # R: `REPLICATES`, or 1 for an exact posterior
    ceiling: np.ndarray  # [B], a log evidence that it will not exceed
    log_evidence: np.ndarray  # [B, c, R]; -inf until sampled
    ess: np.ndarray  # [B, c]
    squared_residual: np.ndarray  # [B, c], in units of the noise
    slack: float  # how many times the tolerance the error of its evidence may be

    @property
    def values_per_point(self) -> int: ...
    def draws(self, effort: int) -> int: ...
    def can_afford(self, effort: int) -> bool: ...
    def sample(self, rows: np.ndarray, effort: int) -> None: ...
    def moments(self, rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """At P of the points: each run's mean [b, c, R, P] and the variance within the runs [b, c, P]."""

    def atoms(self, row: int, effort: int) -> list[Atoms]:
        """Of one prompt, whose latest call to `sample` had this effort."""


class Rounds:
    def __init__(
        self,
        batch: Batch,
        samplers: Sequence[Sampler],
        members: Sequence[list[int]],
        weights: Sequence[float],
    ) -> None:
        """`members` lists each sampler's components; `weights` [C] is the prior over all of them."""
        self.batch, self.samplers, self.members = batch, samplers, members
        count, self.runs = len(batch.y), max(each.runs for each in samplers)
        self.log_shares = np.array([[math.log(each / self.runs) if each else -np.inf] for each in weights])
        self.ceilings, self.owners = np.empty((len(samplers), count)), np.full(len(weights), -1)
        for index, (sampler, own) in enumerate(zip(samplers, members, strict=True)):
            self.ceilings[index] = sampler.ceiling + math.log(sum(weights[each] for each in own))
            self.owners[own] = index
        if np.isnan(self.ceilings).any():
            raise ConvergenceError(
                "the noise is too small beside the prior for float64: a covariance is singular"
            )
        self.included = self.ceilings > self.ceilings.max(axis=0) - _EXCLUDED  # [samplers, B]
        self.efforts, self.log_mass = (
            np.zeros(count, dtype=int),
            np.full((count, len(weights), self.runs), -np.inf),
        )
        self.ess, self.squared_residual = np.ones((2, count, len(weights)))

    def run(self, budget: float) -> Posterior:
        """The posterior at the queries."""
        (count, points), tolerance = self.batch.points.shape[:2], self.batch.tolerance
        rows, probes = np.arange(count), PROBES * (self.runs > 1)
        early = points if points <= _FEW_POINTS else probes
        moments = np.empty((3, count, points))
        for effort in range(_MAX_EFFORT + 1):
            used = list(compress(self.samplers, self.included[:, rows].any(axis=1)))
            if not all(sampler.can_afford(effort) and sampler.draws(effort) <= budget for sampler in used):
                break
            replicates = self._sample(rows, effort)
            moments[:, rows, :early] = found = self._moments(replicates, rows, range(early))
            shortfall = (
                self._errors(replicates, rows, found[..., :probes]) / tolerance if probes else 0 * rows
            )
            rows = rows[shortfall > 1]
            if not len(rows):
                result = Replicates(self.log_mass, self.ess) if effort else replicates
                moments[..., early:] = self._moments(result, np.arange(count), range(early, points))
                return result.posterior(moments[..., probes:])
        if not effort:
            needed = max(sampler.draws(0) for sampler in used)
            raise ConvergenceError(
                f"tolerance={tolerance:g} needs at least {needed:,} draws, and draws={budget}"
            )
        reached = f"{tolerance * shortfall.max():.2g}"
        limit = (
            f"draws={budget}"
            if any(sampler.draws(effort) > budget for sampler in used)
            else "the most draws that fit"
        )
        raise ConvergenceError(
            f"the importance weights stay too uneven on {len(rows)} prompt(s): with {limit}, the error is "
            f"{reached} of the posterior's std, and tolerance={tolerance:g}. That happens when many "
            "coefficients are half resolved, many far-apart modes fit, or the data lie far outside the "
            "prior; raise tolerance or noise"
        )

    def _sample(self, rows: np.ndarray, effort: int) -> Replicates:
        waiting, self.efforts[rows] = self.included[:, rows], effort
        while True:
            for sampler, own, wanted in zip(self.samplers, self.members, waiting, strict=True):
                if len(some := rows[wanted]):
                    sampler.sample(some, effort)
                    at = some[:, None], own
                    self.log_mass[at] = sampler.log_evidence[some] + self.log_shares[own]
                    self.ess[at], self.squared_residual[at] = (
                        sampler.ess[some],
                        sampler.squared_residual[some],
                    )
            replicates = Replicates(self.log_mass[rows], self.ess[rows])
            # The favourite may have fallen short of its ceiling, which lets others back in.
            waiting = ~self.included[:, rows] & (self.ceilings[:, rows] > replicates.log_evidence - _EXCLUDED)
            if not waiting.any():
                return replicates
            self.included[:, rows] |= waiting

    def _errors(self, replicates: Replicates, rows: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The largest of each prompt's errors, from its moments at the probes."""
        _, variance, squared_error = np.vecdot(moments, moments)
        unseen, log_shares = np.zeros(len(rows)), self.log_mass[rows] - replicates.log_evidence[:, None, None]
        unseen_weight(log_shares, self.owners, _EXCLUDED, unseen)
        slack = (self.included[:, rows] * [[each.slack] for each in self.samplers]).max(axis=0)
        uneven = np.maximum(replicates.ess**-0.5, replicates.evidence_error) / slack
        return np.maximum(np.sqrt(squared_error / (variance + 1e-300)), np.maximum(uneven, unseen))

    def _moments(self, replicates: Replicates, rows: np.ndarray, points: range) -> np.ndarray:
        result, components = np.empty((3, len(rows), len(points))), len(self.owners)
        per_point = len(rows) * max(
            components * self.runs, *(each.values_per_point for each in self.samplers)
        )
        for part in slices(len(points), max(64, self.batch.kernels.budget // per_point)):
            means = np.zeros((len(rows), components, self.runs, part.stop - part.start))
            within, among_all = np.zeros_like(means[:, :, 0]), slice(points[part].start, points[part].stop)
            for sampler, own, wanted in zip(self.samplers, self.members, self.included[:, rows], strict=True):
                if len(some := wanted.nonzero()[0]):
                    means[some[:, None], own], within[some[:, None], own] = sampler.moments(
                        rows[some], among_all
                    )
            result[..., part] = replicates.moments(means, within)
        return result

    def atoms(self, row: int) -> Iterator[tuple[int, Atoms, bool]]:
        """Those of one prompt, each with its component and whether they are exact."""
        for sampler, own, wanted in zip(self.samplers, self.members, self.included[:, row], strict=True):
            for atoms in sampler.atoms(row, int(self.efforts[row])) if wanted else ():
                yield own[atoms.member], atoms, sampler.runs == 1
