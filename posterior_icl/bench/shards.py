"""The units of work: bounded runs of prompts, seeded by their position alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral

from ..digests import digest
from ..priors import Tasks
from .cases import Case

_SHARD_PROMPTS = 256
_SHARD_FLOATS = 2**21
_LIMITS = {"n": (0, 2**22), "tasks": (2, 10**7), "queries": (1, 2**16), "seed": (0, 2**63 - 1)}


@dataclass(frozen=True)
class Cell:
    """A cell is `tasks` prompts of length `n` from one test distribution."""

    case: Case
    n: int
    tasks: int
    queries: int
    seed: int

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise ValueError(f"{name} must be an integer from {low} to {high:,}, got {value!r}")

    def shards(self) -> Iterator["Shard"]:
        floats = (self.n + self.queries) * self.case.prior.dim
        size = min(_SHARD_PROMPTS, max(1, _SHARD_FLOATS // floats))
        for position, start in enumerate(range(0, self.tasks, size)):
            yield Shard(self, position, min(size, self.tasks - start))


@dataclass(frozen=True)
class Shard:
    """A shard is the unit of work: a bounded run of a cell's prompts, which depends on no other."""

    cell: Cell
    position: int
    count: int

    def __str__(self) -> str:
        return f"shard {self.position} of the prompts of {self.cell.case.name} at n = {self.cell.n}"

    @property
    def seed(self) -> tuple[int, ...]:
        cell = self.cell
        # Keyed by the distribution itself, so that adding or reordering tests changes no number.
        stream = int(digest(cell.case.prior.describe()), 16)
        return cell.seed, stream, cell.n, self.position

    def sample(self) -> Tasks:
        return self.cell.case.prior.sample(self.count, self.cell.n, self.cell.queries, self.seed)


def cells_of(
    cases: Iterable[Case], n: int | Iterable[int], tasks: int, queries: int, seed: int
) -> list[Cell]:
    """Return a cell for each test distribution and each distinct length in `n`."""
    lengths = dict.fromkeys(n if isinstance(n, Iterable) else [n])
    if not lengths:
        raise ValueError("n is empty; give at least one prompt length")
    return [Cell(case, length, tasks, queries, seed) for case in cases for length in lengths]
