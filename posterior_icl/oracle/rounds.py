"""Spending draws on each prompt, in rounds, until its Monte Carlo error meets the tolerance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..errors import ConvergenceError
from ..kernels import Kernels
from ..threads import slices
from .atoms import Atoms
from .estimate import REPLICATES, Posterior, Replicates
from .weights import Weights

PROBES = 32
_EXCLUDED = 25.0  # a sampler whose evidence cannot come within this log factor of the total is skipped
_MAX_EFFORT = 6


@dataclass(frozen=True)
class Batch:
    """The prompts that a sampler is built for."""

    kernels: Kernels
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
        self, kernels: Kernels, samplers: Sequence[Sampler], members: Sequence[list[int]], weights: np.ndarray
    ) -> None:
        """`members` lists each sampler's components; `weights` [C] is the prior over all of them."""
        self.kernels, self.samplers, self.members, self.weights = kernels, samplers, members, weights
        ceilings = [
            sampler.ceiling + np.log(weights[own].sum())
            for sampler, own in zip(samplers, members, strict=True)
        ]
        self.ceilings = np.stack(ceilings, axis=1)
        if np.isnan(self.ceilings).any():
            raise ConvergenceError(
                "the noise is too small beside the prior for float64: a covariance is singular"
            )
        self.included = self.ceilings > self.ceilings.max(axis=1, keepdims=True) - _EXCLUDED
        self.runs, self.efforts = max(each.runs for each in samplers), np.zeros(len(self.ceilings), dtype=int)

    def run(self, tolerance: float, budget: float) -> None:
        if self.runs == 1:
            return
        rows = np.arange(len(self.included))
        for effort in range(_MAX_EFFORT + 1):
            used = [
                sampler
                for sampler, wanted in zip(self.samplers, self.included[rows].T, strict=True)
                if wanted.any()
            ]
            if not all(sampler.can_afford(effort) and sampler.draws(effort) <= budget for sampler in used):
                break
            self._sample(rows, effort)
            shortfall = self._shortfall(rows, tolerance)
            rows = rows[shortfall > 1]
            if not len(rows):
                return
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
            "coefficients are half resolved, many far-apart directions fit, or the data lie far outside the "
            "prior; raise tolerance or noise"
        )

    def _sample(self, rows: np.ndarray, effort: int) -> None:
        waiting, self.efforts[rows] = self.included[rows], effort
        while waiting.any():
            for sampler, wanted in zip(self.samplers, waiting.T, strict=True):
                if wanted.any():
                    sampler.sample(rows[wanted], effort)
            # The favourite may have fallen short of its ceiling, which lets others back in.
            waiting = ~self.included[rows] & (
                self.ceilings[rows] > self._replicates(rows).log_evidence[:, None] - _EXCLUDED
            )
            self.included[rows] |= waiting

    def _collect(self, name: str, rows: np.ndarray, default: float, *shape: int) -> np.ndarray:
        collected = np.full((len(rows), len(self.weights), *shape), default)
        for sampler, own, wanted in zip(self.samplers, self.members, self.included[rows].T, strict=True):
            collected[np.flatnonzero(wanted)[:, None], own] = getattr(sampler, name)[rows[wanted]]
        return collected

    def _log_mass(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            log_shares = np.log(self.weights / self.runs)[:, None]
        return self._collect("log_evidence", rows, -np.inf, self.runs) + log_shares

    def _replicates(self, rows: np.ndarray) -> Replicates:
        return Replicates(self._log_mass(rows), self._collect("ess", rows, 1.0))

    def _shortfall(self, rows: np.ndarray, tolerance: float) -> np.ndarray:
        """The largest of each prompt's errors, over the tolerance."""
        replicates = self._replicates(rows)
        posterior = self.posterior(rows, 0, PROBES)
        error = np.sqrt((posterior.mc_error**2).mean(axis=1) / ((posterior.std**2).mean(axis=1) + 1e-300))
        # Runs that disagree by whole log units have not yet met the draws that carry their weight.
        log_mass, unseen = self._log_mass(rows), np.zeros(len(rows))
        for own in self.members:
            runs = Weights.from_log(log_mass[:, own].swapaxes(1, 2)).log_total
            runs = np.maximum(runs - replicates.log_evidence[:, None], -1e6) + np.log(REPLICATES)
            hidden = np.minimum(runs.max(axis=1) + np.minimum(runs.var(axis=1), _EXCLUDED), 0)
            unseen += np.where(runs.var(axis=1) > 1, np.exp(hidden), 0)
        slack = np.where(self.included[rows], [each.slack for each in self.samplers], 1).max(axis=1)
        uneven = np.maximum(replicates.ess**-0.5, replicates.evidence_error) / slack
        return np.max([error, uneven, unseen], axis=0) / tolerance

    def posterior(self, rows: np.ndarray, first: int, points: int) -> Posterior:
        """At so many of the points, from the `first` on."""
        replicates, components = self._replicates(rows), len(self.weights)
        result = Posterior.empty(len(rows), points, components)
        per_point = len(rows) * max(
            components * self.runs, *(each.values_per_point for each in self.samplers)
        )
        for part in slices(points, max(64, self.kernels.job_values // per_point)) or [slice(0, 0)]:
            count = part.stop - part.start
            means, within = (
                np.zeros((len(rows), components, self.runs, count)),
                np.zeros((len(rows), components, count)),
            )
            for sampler, own, wanted in zip(self.samplers, self.members, self.included[rows].T, strict=True):
                if count and wanted.any():
                    at = np.ix_(wanted, own)
                    means[at], within[at] = sampler.moments(
                        rows[wanted], slice(first + part.start, first + part.stop)
                    )
            piece = replicates.posterior(means, within)
            result.mean[:, part], result.std[:, part], result.mc_error[:, part] = (
                piece.mean,
                piece.std,
                piece.mc_error,
            )
        return Posterior(
            result.mean, result.std, result.mc_error, piece.ess, piece.log_evidence, piece.component_probs
        )

    def squared_residual(self, component: np.ndarray) -> np.ndarray:
        """For each prompt, under the given component."""
        rows = np.arange(len(component))
        return self._collect("squared_residual", rows, 0.0)[rows, component]

    def atoms(self, row: int) -> Iterator[tuple[int, Atoms, bool]]:
        """Those of one prompt, each with its component and whether they are exact."""
        for sampler, own, wanted in zip(self.samplers, self.members, self.included[row], strict=True):
            for atoms in sampler.atoms(row, int(self.efforts[row])) if wanted else ():
                yield own[atoms.member], atoms, sampler.runs == 1
