"""The solvers of all the components of a prior, taken as one."""

import copy
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..inference import Batch, Conditioned, Solver
from ..inference.smc import log_sum_exp
from ..inference.solver import NEGLIGIBLE_EVIDENCE, REPLICATES
from ..likelihoods import Likelihood, at_noise
from ..priors import Mixture, Prior
from ..priors.inheritance import check_inherited
from .distribution import Part


class _Member(NamedTuple):
    """A solver, with the components that it answers for."""

    solver: Solver
    components: list[int]
    log_weights: np.ndarray  # in the whole prior
    likelihoods: list[Likelihood]
    log_peak: float


class _Answer(NamedTuple):
    member: _Member
    plan: Hashable
    rows: np.ndarray  # the prompts of the batch that it was asked about
    conditioned: Conditioned


@dataclass(frozen=True)
class Solution:
    """What the solvers found for a batch, on the host. A component that was skipped has no mass."""

    log_mass: np.ndarray  # [B, C, R], which sums to the evidence
    mean: np.ndarray  # [B, C, R, P]
    variance: np.ndarray  # [B, C, P]
    ess: np.ndarray  # [B, C]
    missed_mode: np.ndarray  # [B, C]
    lack_of_fit: np.ndarray  # [B, C]
    surplus: np.ndarray  # [B, C]
    evidence_slack: np.ndarray  # [B]
    answers: list[_Answer]

    @property
    def has_mass(self) -> np.ndarray:
        """Whether each component [B, C] could have given the prompt."""
        return (self.log_mass != -np.inf).any(axis=2)

    @property
    def top_surplus(self) -> np.ndarray:
        """The highest surplus [B] of a component that fits. Above 0, the evidence is infinite."""
        return (self.surplus * self.has_mass).max(axis=1)

    def solvers_of(self, is_chosen: np.ndarray) -> list[tuple[Solver, Hashable]]:
        """Return the solvers that any of some prompts [B] needed, each with its plan."""
        return [(it.member.solver, it.plan) for it in self.answers if is_chosen[it.rows].any()]

    def parts(self, row: int) -> list[Part]:
        """Return the whole posterior of one prompt."""
        parts = []
        for member, _, rows, conditioned in self.answers:
            if conditioned.distribution is None:
                raise ValueError(
                    f"{type(member.solver).__name__} gives no distribution, which quantiles, joint draws and "
                    "densities need"
                )
            has_mass = (self.log_mass[row, member.components] != -np.inf).any(axis=1)
            mixtures = conditioned.distribution(int(rows.searchsorted(row))) if has_mass.any() else ()
            for mixture in mixtures:
                if has_mass[own := mixture.component]:
                    likelihood = at_noise(member.likelihoods[own], mixture.noise)
                    parts.append(Part(mixture, member.log_weights[own], likelihood, member.solver.is_exact))
        return parts


class Solvers:
    """Each component that has any weight gets the solver that it names."""

    def __init__(self, prior: Prior, tolerance: float) -> None:
        # Exact solvers go first, since their evidence may spare a sampler its work.
        self._members = sorted(_members(prior, tolerance), key=lambda member: not member.solver.is_exact)
        solvers = [member.solver for member in self._members]
        self.are_exact = all(solver.is_exact for solver in solvers)
        self._replicates = 1 if self.are_exact else REPLICATES
        self.prompts_per_thread = min(filter(None, (it.prompts_per_thread for it in solvers)), default=None)
        self.owners = np.full(len(prior.components), -1)  # the position of each component's solver
        for position, member in enumerate(self._members):
            self.owners[member.components] = position

    def without_evidence(self) -> "Solvers | None":
        """Return quicker solvers that give no evidence, if there are any. A mixture's weights need it."""
        member = self._members[0]
        if len(self.owners) > 1 or not (solver := member.solver.without_evidence()):
            return None
        quicker = copy.copy(self)
        quicker._members = [member._replace(solver=solver)]
        return quicker

    def check(self, n: int) -> None:
        for member in self._members:
            member.solver.check(n)

    def draws(self, refinement: int) -> int:
        return max(member.solver.draws(refinement) for member in self._members)

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> Iterator[tuple[Hashable, ...]]:
        """Return, for each prompt, the plan of each solver."""
        return zip(*(member.solver.plans(x, lack_of_fit) for member in self._members), strict=True)

    def values_per_prompt(self, plans: tuple[Hashable, ...], n: int, refinement: int, points: int) -> int:
        pairs = zip(self._members, plans, strict=True)
        solving = max(it.solver.values_per_prompt(plan, n, points, refinement) for it, plan in pairs)
        return max(solving, points * len(self.owners) * self._replicates, 1)

    def condition(self, batch: Batch, plans: tuple[Hashable, ...], refinement: int) -> Solution:
        """Run each solver on the prompts for which its components could matter."""
        prompts, n = batch.y.shape
        shape = prompts, len(self.owners)
        points = batch.x_query.shape[1]
        solution = Solution(
            log_mass=np.full((*shape, self._replicates), -np.inf),
            mean=np.zeros((*shape, self._replicates, points)),
            variance=np.zeros((*shape, points)),
            ess=np.ones(shape),
            missed_mode=np.zeros(shape),
            lack_of_fit=np.ones(shape),
            surplus=np.zeros(shape),
            evidence_slack=np.ones(prompts),
            answers=[],
        )
        for member, plan in zip(self._members, plans, strict=True):
            own = replace(batch, keys=batch.keys + member.components[0], plan=plan)
            rows = np.arange(prompts)
            if solution.answers and not member.solver.is_exact:
                rivals = log_sum_exp(solution.log_mass.reshape(prompts, -1)) - log_sum_exp(member.log_weights)
                rivals[solution.top_surplus > 0] = np.inf
                rows = np.flatnonzero(~(rivals - NEGLIGIBLE_EVIDENCE > (n and n * member.log_peak)))
                own = replace(own, rival_log_evidence=rivals)[rows]
            if len(rows):
                self._record(
                    solution, _Answer(member, plan, rows, member.solver.condition(own, refinement)), own
                )
        if solution.surplus.any():
            # As the noise goes to 0, a component of higher surplus outweighs the others without bound.
            solution.log_mass[solution.surplus < solution.top_surplus[:, None]] = -np.inf
        return solution

    def _record(self, solution: Solution, answer: _Answer, batch: Batch) -> None:
        """Bring one solver's answer to the host, check it, and put it in its place."""
        member, _, rows, conditioned = answer
        solver = member.solver
        if not isinstance(conditioned, Conditioned):
            raise ValueError(
                f"{type(solver).__name__}.condition must return a Conditioned, not {conditioned!r}"
            )
        shape = len(rows), len(member.components), 1 if solver.is_exact else REPLICATES
        points = batch.x_query.shape[1]
        expected = {"log_evidence": shape, "mean": (*shape, points), "variance": (*shape[:2], points)}
        arrays = {name: batch.backend.get(getattr(conditioned, name)) for name in expected}
        for name, values in arrays.items():
            if values.shape != expected[name]:
                raise ValueError(
                    f"{type(solver).__name__} gave {name} of shape {list(values.shape)}; with is_exact = "
                    f"{solver.is_exact}, expected {list(expected[name])}"
                )
        at = rows[:, None], member.components
        solution.log_mass[at] = arrays["log_evidence"] + (
            member.log_weights[:, None] - math.log(self._replicates)
        )
        solution.mean[at] = arrays["mean"]
        solution.variance[at] = arrays["variance"]
        for name, values in vars(conditioned.diagnostics).items():
            getattr(solution, name)[at] = batch.backend.get(values)
        solution.evidence_slack[rows] = np.maximum(solution.evidence_slack[rows], solver.evidence_slack)
        solution.answers.append(answer)


def _members(prior: Prior, tolerance: float) -> Iterator[_Member]:
    groups: dict[Hashable, dict[int, Solver]] = defaultdict(dict)
    for position, (component, weight) in enumerate(zip(prior.components, prior.weights, strict=True)):
        if weight > 0:
            solver = component.whole_solver(tolerance)
            check_inherited(component, "solver")
            if not isinstance(solver, Solver):
                raise ValueError(f"{type(component).__name__}.solver must return a Solver, not {solver!r}")
            groups[type(solver) if solver.solves_mixtures else position][position] = solver
    for group in groups.values():
        solver, *others = group.values()
        weights = [prior.weights[position] for position in group]
        if others:
            solver = type(solver)(Mixture([each.prior for each in group.values()], weights), tolerance)
        likelihoods = [prior.components[position].likelihood for position in group]
        yield _Member(
            solver, list(group), np.log(weights), likelihoods, max(it.log_peak for it in likelihoods)
        )
