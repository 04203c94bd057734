"""The interface of a prior."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from ..checks import whole
from ..hyperpriors import Hyperpriors, checked_noise, is_distribution
from ..inference import Solver, derive, normals
from ..inference.quadrature import SettingsSolver
from ..likelihoods import Likelihood, additive_noise
from ..prompts import check_domains
from ..streams import Seed, generator, keys
from .description import Described
from .draws import Draws, Functions, as_draws
from .inputs import Recorded, draw_inputs, fingerprint, probe_generator
from .tasks import Tasks, check_size, draw_tasks, pick_components

TASK_SHARE = 2e-3  # of the posterior variance, that truncating a series may remove from a task
USUAL_LENGTH = 128  # of the prompts that drawn functions serve, unless the caller says

_FINGERPRINT_POINTS = 64
_SETTINGS_STREAM = -(2**40)  # far from the positions at which a `draw` derives its own keys
_SETTABLE = {"bound", "default_inputs", "dim", "domain", "has_exact_functions", "inputs", "likelihood"}


class Prior(Described):
    """A distribution over regression tasks: a random function f, inputs x, and responses y given f(x).

    A subclass is a frozen dataclass whose fields are its settings. It defines `draw` and `solver`, and
    has either a `noise` or a `likelihood`. It then works wherever a built-in prior does.

    Attributes:
        dim: The dimension of x.
        inputs: The distribution of x: "cube", "ball", "normal", a SciPy distribution or a function
            `(rng, shape)`. None means `default_inputs`.

    Example:
        >>> from dataclasses import dataclass
        >>> from posterior_icl import Prior
        >>> from posterior_icl.inference import normals
        >>> @dataclass(frozen=True)
        ... class Lines(Prior):
        ...     noise: float = 0.1
        ...     def draw(self, keys):
        ...         slopes = normals(keys, 1)
        ...         return lambda x: slopes * x[..., 0]
        >>> Lines().sample(3, n=5).y.shape
        (3, 5)
    """

    dim: int = 1
    inputs: Any = None

    domain: ClassVar[str | None] = None
    """Where x must lie: "cube", "ball", or None for anywhere."""

    default_inputs: ClassVar[str] = "normal"
    """The distribution of x if `inputs` is None."""

    has_exact_functions: ClassVar[bool] = True
    """False if `draw` only approximates the tasks of `values`, which rules out `method="prior"`."""

    may_be_noiseless: ClassVar[bool] = False
    """Whether the solver can take `noise=0`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in inspect.get_annotations(cls).keys() - _SETTABLE:
            if hasattr(Prior, name):
                raise TypeError(f"{cls.__name__} cannot have a setting {name!r}, which Prior uses; rename it")
        # A parent's shortcut for hyperpriors knows nothing of a new solver.
        if "solver" in vars(cls) and "hyperprior_solver" not in vars(cls):
            cls.hyperprior_solver = Prior.hyperprior_solver  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        vars(self).update(self.checked_settings())
        if is_distribution(noise := vars(self).get("noise")):
            vars(self)["noise"] = checked_noise(noise)
        if not isinstance(self.likelihood, Likelihood):
            raise ValueError(f"likelihood must be an instance of a Likelihood, not {self.likelihood!r}")
        if isinstance(self.inputs, str) and self.inputs == self.default_inputs:
            vars(self)["inputs"] = None
        # Drawing some inputs now finds a faulty distribution where the user wrote it.
        vars(self)["inputs_fingerprint"] = self._fingerprint_inputs()

    # What a subclass defines.

    def draw(self, keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return one random function for each of the `keys` [M], as a map from x [M, P, dim] to f [M, P].

        A function must depend on its key alone: take its randomness from `normals` or `uniforms`, and give
        each call its own keys from `derive`.
        """
        raise ValueError(f"{type(self).__name__} defines no draw(keys), so its functions cannot be drawn")

    def solver(self, tolerance: float) -> Solver:
        """Return the `Solver` that computes this prior's posterior to this `tolerance`."""
        raise ValueError(
            f"{type(self).__name__} defines no solver(tolerance), so its posterior is unknown. Define one, "
            'write the prior as a LatentPrior, or use method="prior"'
        )

    @property
    def likelihood(self) -> Likelihood:
        """The distribution of y given f. By default it is Gaussian, with standard deviation `noise`."""
        return _gaussian_noise(getattr(self, "noise", None), self.may_be_noiseless)

    # What a subclass may redefine.

    def checked_settings(self) -> dict[str, Any]:
        """Return any fields that should be replaced by their plain values, or raise for a faulty one."""
        return {}

    def hyperprior_solver(self, tolerance: float) -> Solver:
        """Return the `Solver` to use if a setting is random. By default it integrates over `solver`."""
        return SettingsSolver(self, tolerance)

    def given(self, z: np.ndarray) -> Self:
        """Return the prior whose random settings are fixed, at these latents [k] of its `hyperpriors`."""
        values = {name: it[0].tolist() for name, it in self.hyperpriors.drawn(z[None]).items()}
        return replace(self, **values)  # type: ignore[type-var]

    @property
    def bound(self) -> float:
        """An upper bound on |g| over the support, or infinity. A trained transformer is clipped to it."""
        return math.inf

    @property
    def function_size(self) -> int:
        """About how many numbers hold one drawn function, which sets how many are drawn at once."""
        return self.dim

    def truncated(self, n: int, share: float) -> Self:
        """Return the prior that draws functions for prompts of `n` examples.

        A prior with infinitely many terms may leave out this `share` of the posterior variance.
        """
        return self

    def check_length(self, n: int) -> None:
        """Raise a `LimitError` if prompts of `n` examples cannot be drawn."""

    def values(self, keys: np.ndarray, x: np.ndarray, x_query: np.ndarray) -> list[np.ndarray]:
        """Return the function of each key at its examples [M, n, dim] and at its queries [M, q, dim]."""
        draws = as_draws(self, keys)
        return [draws(x), draws(x_query)]

    def draw_inputs(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` inputs, [count, dim]."""
        if self.inputs is None:
            return draw_inputs(self.default_inputs, rng, (count, self.dim))
        x = draw_inputs(self.inputs, rng, (count, self.dim))
        self.check_inputs("inputs", x)
        return x

    # What every prior offers.

    @property
    def components(self) -> tuple[Any, ...]:
        """The priors that this one mixes. A single prior is the mixture of itself."""
        return (self,)

    @property
    def weights(self) -> tuple[float, ...]:
        """The probability of each of the `components`."""
        return (1.0,)

    @cached_property
    def hyperpriors(self) -> Hyperpriors:
        """The settings that each task draws for itself."""
        return Hyperpriors(self._settings())

    def task_latents(self, keys: np.ndarray) -> np.ndarray:
        """Return the latents [M, k] of the `hyperpriors`, for the task of each key."""
        return normals(derive(keys, _SETTINGS_STREAM), len(self.hyperpriors))

    def task_values(self, name: str, keys: np.ndarray) -> np.ndarray:
        """Return a setting, fixed or random, for the task of each key: [M]."""
        return self.hyperpriors.values(name, self.task_latents(keys))

    def task_likelihood(self, keys: np.ndarray) -> Likelihood:
        """Return the likelihood for values f [M, ...] that have a row for the task of each key."""
        if "noise" not in self.hyperpriors.names:
            return self.likelihood
        return self.likelihood.given(self.task_values("noise", keys))  # type: ignore[attr-defined]

    def whole_solver(self, tolerance: float) -> Solver:
        """Return the solver that the oracle uses, which also integrates over any `hyperpriors`."""
        return self.hyperprior_solver(tolerance) if self.hyperpriors else self.solver(tolerance)

    @cached_property
    def domains(self) -> tuple[str, ...]:
        """The domains of the components."""
        return tuple(dict.fromkeys(each.domain for each in self.components if each.domain))

    def check_inputs(self, name: str, x: np.ndarray) -> None:
        """Raise a ValueError, with this `name` for them, if any points [..., dim] lie outside the domain."""
        check_domains(name, x, self.domains)

    @cached_property
    def inputs_fingerprint(self) -> str:
        """A string that is equal for two priors that draw the same points from the same generator."""
        return self._fingerprint_inputs()

    def _fingerprint_inputs(self) -> str:
        if isinstance(self.inputs, Recorded):
            return self.inputs.fingerprint
        return fingerprint(self.draw_inputs(probe_generator(), _FINGERPRINT_POINTS))

    def sample(
        self, count: int, n: int, queries: int = 1, seed: Seed = 0, stream: str = "tasks", *, cut_for: int = 0
    ) -> Tasks:
        """Draw prompts, each from a new task.

        Args:
            count: The number of prompts.
            n: The number of examples in each.
            queries: The number of queries in each.
            seed: A whole number, or a tuple of them.
            stream: "tasks", "training" or "validation". Equal seeds give unrelated prompts in each.
            cut_for: Truncate a series as for this many examples, if that is more than `n`.
        """
        count = whole("count", count)
        n = whole("n", n)
        queries = whole("queries", queries)
        check_size(count * (n + queries + 1) * (self.dim + 1))
        for each in self.components:
            each.check_length(max(n, cut_for))
        components = [each.truncated(max(n, cut_for), TASK_SHARE) for each in self.components]
        return draw_tasks(self, components, (count, n, queries), seed, stream)

    def functions(self, count: int, seed: Seed = 0, n: int = USUAL_LENGTH) -> Functions:
        """Draw `count` regression functions from this `seed`, detailed enough for prompts of `n` examples."""
        components = [each.truncated(whole("n", n), TASK_SHARE) for each in self.components]
        return self.draw_functions(generator(seed, "oracle"), whole("count", count), components)

    def draw_functions(self, rng: np.random.Generator, count: int, components: list[Any]) -> Functions:
        """Draw `count` functions from `components`, which are this prior's own after `truncated`."""
        check_size(count * max(each.function_size for each in components))
        component = pick_components(rng, self.weights, count)
        function_keys = keys(rng, count)
        groups: list[Draws] = [
            as_draws(each, function_keys[component == index]) for index, each in enumerate(components)
        ]
        return Functions(self, component, tuple(groups))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached, which may be large and is quick to rebuild."""
        kept = {name: value for name, value in vars(self).items() if name == "inputs_fingerprint"}
        return self._uncached() | kept


@lru_cache(maxsize=256, typed=True)
def _gaussian_noise(noise: Any, may_be_zero: bool) -> Likelihood:
    if noise is None:
        raise ValueError("a prior needs either a `noise`, which is Gaussian, or a `likelihood`")
    return additive_noise("gaussian", checked_noise(noise, may_be_zero))
