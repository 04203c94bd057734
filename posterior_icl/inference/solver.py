"""What passes between the oracle and the solver of a prior."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..kernels import HOST, Array, Backend

REPLICATES = 16  # independent runs of a sampler; their spread gives its error to within a fifth
PROBES = 32  # fixed points, at the start of `x_query`, on which a sampler's error is judged
WARY_REFINEMENTS = 2  # until then, a poor fit more likely means a missed mode than data from elsewhere
NEGLIGIBLE_EVIDENCE = 25.0  # a component that trails by this much in log evidence need not be solved
# The relative error of a prompt's numbers. That of float64 leaves room for the solver's own arithmetic.
FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2.0**-23, 2.0**-44

_USUAL_VALUES_PER_POINT = 256  # at most; a guess that is too high would solve one prompt many times over


@dataclass(frozen=True)
class Batch:
    """The prompts that a solver is given at once, as NumPy arrays of float64 that it must not change.

    Args:
        x: The inputs of the examples, [B, n, d].
        y: Their responses, [B, n].
        x_query: The points at which the posterior is wanted, [B, P, d].
        keys: One int64 a prompt, [B]. A sampler takes all its randomness from them, so that an answer
            does not depend on the rest of the batch.
        backend: The kernels, and the device, that the user chose. Its `put` moves an array there.
        plan: What `Solver.plans` gave for each of these prompts.
        rival_log_evidence: What other components of a mixture have already reached, [B]. A solver may
            skip a prompt whose own log evidence would be far lower.
        rounding: The relative error of each prompt's numbers, [B], by which a solver for a prior without
            noise tells an exact fit. It is that of float32 if the prompt has been through it.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import Batch
        >>> batch = Batch(np.zeros((4, 9, 1)), np.zeros((4, 9)), np.zeros((4, 2, 1)), np.arange(4))
        >>> batch[np.array([0, 3])].y.shape
        (2, 9)
    """

    x: Array
    y: Array
    x_query: Array
    keys: Array
    backend: Backend = HOST
    plan: Any = None
    rival_log_evidence: Any = -math.inf
    rounding: Any = FLOAT64_ROUNDING

    def __getitem__(self, rows: np.ndarray) -> "Batch":
        """Return the prompts at these increasing positions."""
        if len(rows) == len(self.y):
            return self
        arrays = {name: getattr(self, name)[rows] for name in ("x", "y", "x_query", "keys")}
        for name in ("rival_log_evidence", "rounding"):
            arrays[name] = np.broadcast_to(getattr(self, name), len(self.y))[rows]
        return replace(self, **arrays)


@dataclass(frozen=True)
class GaussianMixture:
    """The whole posterior of f for one prompt, as S weighted Gaussian processes, in NumPy arrays.

    Each is a draw, a support or a task. Its variance is what that leaves open, and may be zero.

    Args:
        log_weights: [S]. The weights of all the mixtures of a component sum to its evidence.
        moments: Maps the positions of s of the processes, and points [P, d], to their means [s, P] and
            to variances that broadcast against those.
        root: Maps the number of a group of processes, and points [P, d], to a matrix L [P, rank] such
            that LLᵀ is their covariance. It is None if the variances are zero.
        group_size: How many consecutive processes share a covariance.
        component: The component, among those of the solver, that the processes belong to.
        noise: If the prior's noise is random, that of these processes.
        settings: If the prior has hyperpriors, a function of a count and a generator, which draws each random
            setting from the component's whole posterior.

    Example:
        >>> import numpy as np
        >>> from posterior_icl.inference import GaussianMixture
        >>> slopes = np.array([[-1.0], [1.0]])  # two lines, with no variance around them
        >>> lines = GaussianMixture(np.log([0.2, 0.8]), lambda chosen, x: (slopes[chosen] @ x.T, 0.0))
        >>> lines.moments(np.array([1]), np.array([[3.0]]))
        (array([[3.]]), 0.0)
    """

    log_weights: np.ndarray
    moments: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Any]]
    root: Callable[[int, np.ndarray], np.ndarray] | None = None
    group_size: int = 1
    component: int = 0
    noise: float | None = None
    settings: Callable[[int, np.random.Generator], dict[str, np.ndarray]] | None = None


@dataclass(frozen=True)
class Diagnostics:
    """What a solver knows of its own answer. Each field broadcasts to [B, C], for C components.

    Args:
        ess: The effective sample size, over all the replicates.
        missed_mode: The share of the posterior that may lie in modes that were missed, or True for all of it.
        lack_of_fit: How many times larger the residual variance is than the noise explains. If it is
            above 1 for the likeliest component, it goes to `Solver.plans`.
        surplus: For a prior without noise, how many examples are fitted exactly with no freedom left to do
            so. As a noise σ goes to 0 the evidence behaves like C (√(2π) σ)^(-surplus), and the solver's
            `log_evidence` is log C, or -inf with finite moments if no task fits.

    Example:
        >>> from posterior_icl.inference import Diagnostics
        >>> Diagnostics()  # those of an exact posterior
        Diagnostics(ess=inf, missed_mode=False, lack_of_fit=1.0, surplus=0)
    """

    ess: Any = math.inf
    missed_mode: Any = False
    lack_of_fit: Any = 1.0
    surplus: Any = 0


@dataclass(frozen=True)
class Conditioned:
    """A solver's answer for B prompts and C components, from R replicates, at the P points of `x_query`.

    R is 16 for a sampler and 1 for an exact solver, which can use `Conditioned.exact`. The arrays are
    NumPy's or the backend's.

    Args:
        log_evidence: The log of each replicate's unbiased estimate of p(y | x, component), [B, C, R].
        mean: Each replicate's posterior mean of g, [B, C, R, P].
        variance: The posterior variance of g within a replicate, averaged by their evidence, [B, C, P].
        diagnostics: What else the oracle needs to judge a sampler's answer.
        distribution: Maps a row of the batch to that prompt's `GaussianMixture`s. Only quantiles, joint
            draws and densities need it.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Conditioned
        >>> Conditioned.exact(np.zeros(4), np.zeros((4, 2)), np.ones((4, 2))).mean.shape
        (4, 1, 1, 2)
    """

    log_evidence: Array
    mean: Array
    variance: Array
    diagnostics: Diagnostics = Diagnostics()
    distribution: Callable[[int], Sequence[GaussianMixture]] | None = None

    @classmethod
    def exact(
        cls,
        log_evidence: Array,
        mean: Array,
        variance: Array,
        distribution: Callable[[int], Sequence[GaussianMixture]] | None = None,
    ) -> "Conditioned":
        """Return the answer for one component from `log_evidence` [B], `mean` and `variance` [B, P]."""
        return cls(
            log_evidence[:, None, None], mean[:, None, None], variance[:, None], distribution=distribution
        )


class Solver(ABC):
    """The way to a prior's posterior. An exact one defines `condition` and nothing else.

    The oracle does the rest: it reads the input, forms batches, runs them on threads, weighs the
    components of a mixture, and refines a sampler's answer until it meets the tolerance. A solver keeps
    nothing between calls, since several may run at once.

    Args:
        prior: The prior to condition.
        tolerance: The Monte Carlo error that the oracle will accept, over the posterior's `std`.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Conditioned, Linear, Solver
        >>> class OnlyZero(Solver):  # for a prior whose one task is g = 0
        ...     def condition(self, batch, refinement):
        ...         zeros = np.zeros(batch.x_query.shape[:2])
        ...         log_evidence = self.prior.likelihood.log_likelihood(batch.y, 0 * batch.y)
        ...         return Conditioned.exact(log_evidence, zeros, zeros)
        >>> OnlyZero(Linear(), tolerance=0.1).is_exact
        True
    """

    is_exact: ClassVar[bool] = True
    """False for a sampler, which answers with 16 independent replicates."""

    solves_mixtures: ClassVar[bool] = False
    """Whether all the components that have a solver of this class go to one, as a `Mixture`."""

    evidence_slack: ClassVar[float] = 1.0
    """How many times the tolerance the error of the evidence may be."""

    prompts_per_thread: ClassVar[int | None] = None
    """For a slow solver, the fewest prompts that are worth a batch when threads share the work."""

    def __init__(self, prior: Any, tolerance: float) -> None:
        self.prior = prior
        self.tolerance = tolerance

    @abstractmethod
    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        """Return the posterior for each prompt. A sampler works harder at each `refinement`, from 0 to 6."""

    def without_evidence(self) -> "Solver | None":
        """Return a far quicker solver whose log evidence may be off by any term, if there is one."""
        return None

    def check(self, n: int) -> None:  # noqa: B027
        """Raise `LimitError` if ordinary prompts of `n` examples are past the solver's limits."""

    def plans(self, x: np.ndarray, lack_of_fit: np.ndarray) -> Sequence[Hashable]:
        """Return how to solve each prompt, from its inputs [B, n, d] and its `lack_of_fit` [B] so far.

        Only prompts with equal plans share a batch. A prompt whose plan changes is solved again.
        """
        return [None] * len(x)

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        """Return about how many numbers `condition` holds for one prompt, which sets the size of a batch."""
        size = n + self.prior.dim
        return size**2 + points * min(size, _USUAL_VALUES_PER_POINT)

    def draws(self, refinement: int) -> int:
        """Return how many draws a prompt takes, which the user's `draws` caps."""
        return 0

    def can_afford(self, plan: Any, n: int, refinement: int) -> bool:
        """Tell whether one prompt at this refinement stays within reasonable time and memory."""
        return True
