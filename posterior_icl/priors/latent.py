"""A user's own prior, as a function of standard normal latents."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..checks import one_of, positive, whole
from ..errors import LimitError
from ..hyperpriors import checked_noise
from ..inference import TemperingSolver, normals
from ..likelihoods import Likelihood, additive_noise
from .description import OPTIONAL
from .draws import Draws
from .inputs import Recorded, fingerprint, probe_generator
from .responses import USUAL_NOISE, TakesLikelihood
from .user_function import UserFunction, probe_blocks, trial_arguments

MAX_LATENTS = 512
MAX_TENSOR_LATENTS = 10_000


@dataclass(frozen=True)
class LatentPrior(TakesLikelihood):
    """Your own prior, as any function of standard normal latents z. Its posterior is sampled.

    Args:
        function: Maps NumPy arrays z [M, latents] and x [P, dim] to the values f [M, P] of each of the M
            functions at each point. It needs no gradient, and may jump.
        latents: The number of latents, up to 512, or up to 10,000 with `tensors`.
        dim: The dimension of x.
        noise: The scale of y - f, as in SciPy: the standard deviation only for Gaussian noise. It
            may be a SciPy distribution.
        noise_family: "gaussian", "laplace" or "student-t".
        noise_df: The degrees of freedom of "student-t".
        inputs: The distribution of x, as for `Prior`. It is standard normal by default.
        likelihood: "logistic", "probit", "poisson" or a `Likelihood` of your own, in place of the three
            settings of the noise.
        tensors: Whether `function` takes and returns torch tensors. Many latents are then sampled with its
            gradient, on the oracle's `device`.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import LatentPrior, PosteriorMean
        >>> waves = LatentPrior(lambda z, x: z[:, :1] * np.sin(x.T + z[:, 1:]), latents=2)
        >>> tasks = waves.sample(2, n=10, queries=3)
        >>> PosteriorMean(waves)(tasks.x, tasks.y, tasks.x_query).shape
        (2, 3)
        >>> def network(z, x):  # in torch, with 20 hidden units
        ...     return (z[:, :20, None] * (z[:, 20:, None] * x.T).tanh()).mean(1)
        >>> PosteriorMean(LatentPrior(network, latents=40, tensors=True))([0.5], [0.1], [1.0, 2.0]).shape
        (2,)
    """

    function: Callable[[Any, Any], Any]
    latents: int
    dim: int = 1
    noise: Any = USUAL_NOISE
    noise_family: str = "gaussian"
    noise_df: float | None = None
    inputs: Any = None
    likelihood: Likelihood = field(default=None, compare=False)  # type: ignore[assignment]
    tensors: bool = field(default=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_recorded = isinstance(self.function, Recorded)
        vars(self)["_fingerprints"] = self._recorded_fingerprints() if is_recorded else self._try()

    def checked_settings(self) -> dict[str, Any]:
        if not callable(self.function):
            raise ValueError(f"function must be a callable (z, x), not {self.function!r}")
        checked: dict[str, Any] = {name: whole(name, getattr(self, name), 1) for name in ("latents", "dim")}
        if not isinstance(self.tensors, bool | np.bool_):
            raise ValueError(f"tensors must be True or False, not {self.tensors!r}")
        checked["tensors"] = bool(self.tensors)
        if checked["latents"] > (MAX_TENSOR_LATENTS if self.tensors else MAX_LATENTS):
            raise LimitError(
                f"latents must be from 1 to {MAX_LATENTS}, or to {MAX_TENSOR_LATENTS:,} for a torch function "
                f"with tensors=True, not {self.latents:,}"
            )
        if self.has_noise:
            return checked | self._checked_noise()
        if (self.noise, self.noise_family, self.noise_df) != (USUAL_NOISE, "gaussian", None):
            raise ValueError("give either a likelihood or the settings of the noise, not both")
        return checked | (self.checked_responses() if isinstance(self.likelihood, str) else {})

    def _checked_noise(self) -> dict[str, Any]:
        scale = checked_noise(self.noise)
        family = one_of("noise_family", self.noise_family, ("gaussian", "laplace", "student-t"))
        if family != "student-t" and self.noise_df is not None:
            raise ValueError('noise_df goes with noise_family="student-t"')
        df = positive("noise_df", self.noise_df) if family == "student-t" else None
        noise = additive_noise(family, scale, df)
        return {"noise": scale, "noise_df": df, "likelihood": noise, "_noise": noise}

    def _recorded_fingerprints(self) -> dict[str, str]:
        settings = {name: getattr(self, name) for name in ("function", "likelihood")}
        return {name: it.fingerprint for name, it in settings.items() if isinstance(it, Recorded)}

    @cached_property
    def tensor_function(self) -> Any:
        """With `tensors`, the `TensorFunction` that calls and differentiates the user's function."""
        from ..inference.gradients import TensorFunction  # it imports torch, which takes seconds

        return TensorFunction(self.function, *trial_arguments(self))

    @property
    def _runs_in_torch(self) -> bool:
        return self.tensors and not isinstance(self.function, Recorded)

    @cached_property
    def _function(self) -> UserFunction:
        function = self.tensor_function.on_arrays if self._runs_in_torch else self.function
        return UserFunction("function", function, _as_values, self)

    def _try(self) -> dict[str, str]:
        """Try the user's code out, and return its fingerprints."""
        values = self._function.trial_values
        fingerprints = {"function": fingerprint(values)}
        if "likelihood" in self.code_settings:
            fingerprints["likelihood"] = fingerprint(self._responses(values))
        return fingerprints

    def _responses(self, f: np.ndarray) -> np.ndarray:
        """Return what the user's likelihood makes of these values."""
        y = np.asarray(self.likelihood.sample(probe_generator(), f.copy()), dtype=float)
        return np.concatenate(
            [np.ravel(it) for it in (y, self.likelihood.log_prob(y, f), self.likelihood.mean(f))]
        )

    def evaluate(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the function's values [M, P]. It gets copies of `z` and `x`, which it may edit."""
        return self._function(z, x) if len(z) and len(x) else np.zeros((len(z), len(x)))

    @property
    def function_size(self) -> int:
        return self.latents

    def draw(self, keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return _LatentDraws(self, normals(keys, self.latents))

    def values(self, keys: np.ndarray, x: np.ndarray, x_query: np.ndarray) -> list[np.ndarray]:
        values = self.draw(keys)(np.concatenate([x, x_query], axis=1))  # one call a task
        return np.split(values, [x.shape[1]], axis=1)

    def solver(self, tolerance: float) -> TemperingSolver:
        if not self._runs_in_torch:
            return TemperingSolver(self, tolerance)
        from ..inference.gradients import GradientSolver, tensor_solver

        solver = tensor_solver(self, tolerance, *trial_arguments(self))
        if self._function.refills_its_output and isinstance(solver, GradientSolver):
            raise ValueError("a torch function of many latents must return a new tensor, and not refill one")
        return solver

    @property
    def code_settings(self) -> tuple[str, ...]:
        own = ("function",) if self.has_noise or self.likelihood_name else ("function", "likelihood")
        return (*super().code_settings, *own)

    def probed_values(self, name: str) -> np.ndarray:
        if name not in ("function", "likelihood"):
            return super().probed_values(name)
        values = np.stack([self.evaluate(z, x) for z, x in probe_blocks(self)])
        return values if name == "function" else self._responses(values.diagonal(0, 1, 2).copy())

    def describe(self) -> dict[str, Any]:
        return super().describe() | vars(self)["_fingerprints"]


def _as_values(values: np.ndarray, z: tuple[int, int], x: tuple[int, int]) -> np.ndarray:
    shape = z[0], x[0]
    if values.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"the prior's function gave shape {list(values.shape)} for z {list(z)} and "
            f"x {list(x)}; expected {list(shape)}, one value for each z and point"
        )
    return values.reshape(shape)


@dataclass(frozen=True)
class _LatentDraws(Draws):
    z: np.ndarray  # [M, latents]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if len(x) and not x.strides[0]:  # the same points for all
            return self.prior.evaluate(self.z, x[0])
        rows = [self.prior.evaluate(z, points) for z, points in zip(self.z[:, None], x, strict=True)]
        return np.reshape(rows, x.shape[:2])
