"""What every prior offers: tasks and functions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..batching import slices
from ..checks import whole
from ..errors import LimitError
from ..streams import Seed, generator, keys
from ..threads import map_threads
from .functions import Functions

MAX_VALUES = 2**31  # float64 values that one call may return
TASK_SHARE = 2e-3  # of the posterior variance, that the cut may remove from a task
_CHUNK_VALUES = 2**17


@dataclass(frozen=True)
class Tasks:
    x: np.ndarray  # [B, n, d]
    y: np.ndarray  # [B, n]
    x_query: np.ndarray  # [B, q, d]
    truth: np.ndarray  # [B, q], without noise
    component: np.ndarray  # [B], positions in `prior.components`
    y_query: np.ndarray  # [B, q], `truth` with noise


class Prior(ABC):
    """A finite mixture of `Component`s; a single one is the mixture of itself."""

    dim: int
    inputs: Any

    @property
    @abstractmethod
    def components(self) -> tuple[Any, ...]: ...

    @property
    @abstractmethod
    def weights(self) -> tuple[float, ...]: ...

    @property
    @abstractmethod
    def bound(self) -> float:
        """An upper bound on |g| over the support; infinite if there is none."""

    @abstractmethod
    def check_inputs(self, name: str, x: np.ndarray) -> None:
        """Raise a ValueError if any of the points [..., d] lies outside the domain."""

    @abstractmethod
    def draw_inputs(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[count, d]."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the settings as JSON values, with a short fingerprint for a user's code or pool."""

    def probes(self) -> list[dict[str, str | None]]:
        """Return, for each component, the `probe` of each setting that is a user's code."""
        return [{name: each.probe(name) for name in each.code_settings} for each in self.components]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Prior) or self.describe() != other.describe():
            return False
        pairs = zip(self.components, other.components, strict=True)
        return all(mine.agrees_with(theirs, name) for mine, theirs in pairs for name in mine.code_settings)

    def __hash__(self) -> int:
        return hash(repr(self.describe()))

    def sample(
        self, count: int, n: int, queries: int = 1, seed: Seed = 0, stream: str = "tasks", *, cut_for: int = 0
    ) -> Tasks:
        """`count` prompts of `n` examples. "training" and "validation" are the other streams.

        A series is cut deep enough for `n` examples, or for `cut_for` if that is more.
        """
        count, n, queries = whole("count", count), whole("n", n), whole("queries", queries)
        check_size(count * (n + queries + 1) * (self.dim + 1))
        depths = [each.depth_for(max(n, cut_for), TASK_SHARE) for each in self.components]
        rng = generator(seed, stream)
        component, function_keys, noise_keys = self._pick(rng, count), keys(rng, count), keys(rng, count)
        x = self.draw_inputs(rng, count * n).reshape(count, n, self.dim)
        x_query = self.draw_inputs(rng, count * queries).reshape(count, queries, self.dim)
        y, truth, y_query = np.empty((count, n)), np.empty((count, queries)), np.empty((count, queries))
        laws = [each.noise_law for each in self.components]

        def fill(job: tuple[int, np.ndarray]) -> None:
            index, rows = job
            y[rows], truth[rows] = self.components[index].values(
                function_keys[rows], depths[index], x[rows], x_query[rows]
            )

        def add_noise(rows: slice) -> None:
            rng = generator(int(noise_keys[rows.start]) % 2**63, stream)
            for clean, noisy in ((y[rows], y[rows]), (truth[rows], y_query[rows])):
                noise = rng.standard_normal(clean.shape)
                noise *= deviations[rows, None]
                for index, law in enumerate(laws):
                    if law.family != "gaussian":
                        own = component[rows] == index
                        noise[own] = law.draw(rng, noise[own].shape)
                np.add(clean, noise, out=noisy)

        jobs, total = [], 0
        for index, each in enumerate(self.components):
            rows = np.flatnonzero(component == index)
            values = each.size(depths[index]) + n + queries
            jobs += [(index, rows[part]) for part in slices(len(rows), _CHUNK_VALUES // values)]
            total += len(rows) * values
        map_threads(fill, jobs, small=total < _CHUNK_VALUES)
        deviations = np.array([each.noise for each in self.components])[component]
        map_threads(add_noise, slices(count, _CHUNK_VALUES // (n + 1)))
        return Tasks(x, y, x_query, truth, component, y_query)

    def functions(self, count: int, seed: Seed = 0, n: int = 128) -> Functions:
        """`count` regression functions, cut deep enough for prompts of `n` examples."""
        depths = [each.depth_for(whole("n", n), TASK_SHARE) for each in self.components]
        return self.draw_functions(generator(seed, "oracle"), whole("count", count), depths)

    def draw_functions(self, rng: np.random.Generator, count: int, depths: list[int]) -> Functions:
        pairs = list(zip(self.components, depths, strict=True))
        check_size(count * max(each.size(depth) for each, depth in pairs))
        component, function_keys = self._pick(rng, count), keys(rng, count)
        groups = [
            each.draw(function_keys[component == index], depth) for index, (each, depth) in enumerate(pairs)
        ]
        return Functions(self, component, tuple(groups))

    def _pick(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.choice(len(self.weights), count, p=self.weights)


def same_distribution(first: Prior, second: Prior) -> bool:
    """Like `==`, but blind to the order of components, and to mixtures of just one."""
    return _shares(first) == _shares(second)


def _shares(prior: Prior) -> dict[Prior, float]:
    shares: dict[Prior, float] = {}
    for component, weight in zip(prior.components, prior.weights, strict=True):
        shares[component] = shares.get(component, 0) + weight
    return {component: round(share, 12) for component, share in shares.items() if share}


def check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise LimitError(
            f"this needs {values:,} values and the limit is {MAX_VALUES:,}; ask in smaller batches"
        )
