"""What a run of `bench` measures: its settings, test distributions and cells."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import LimitError
from ..priors import Prior, WaveletPrior
from .cases import Case, cases_of
from .rate_range import RATE_QUERIES, RateTarget
from .shards import Cell

_LONGEST_SHORT = 128
_DEFAULT_LENGTHS = tuple(2**octave for octave in range(3, 21))
_SHORT_QUERIES = 64


@dataclass(frozen=True)
class Settings:
    """These are the flags of `bench`. Whatever is empty or None follows from the prior."""

    prior: Prior
    betas: tuple[float, ...] = ()
    shifts: tuple[tuple[float, float], ...] = ()
    lengths: tuple[int, ...] = ()
    tasks: int | None = None
    queries: int | None = None
    seed: int = 0
    tolerance: float = 0.1
    device: str = "cpu"
    transformer: bool = True
    model: Path | None = None
    extrapolate: bool = False
    tests: dict[str, Prior] = field(default_factory=dict)  # by the user's name
    predictors: dict[str, Any] = field(default_factory=dict)  # the user's own, by name
    density: bool = False


def plan_cases(settings: Settings) -> list[Case]:
    """List each component and each further β, without shift and with every shift, and then the tests."""
    components: tuple[Any, ...] = settings.prior.components
    series: list[Any] = [each for each in components if isinstance(each, WaveletPrior)]
    if (settings.betas or settings.shifts) and not series:
        raise ValueError("--beta and --shift vary a Besov or multi-index component; for others use --test")
    series += [replace(it, alpha=beta) for it in series for beta in settings.betas]
    shifted = [replace(it, coarse_range=shift) for shift in settings.shifts for it in series]
    tests = dict.fromkeys([*components, *series, *shifted, *settings.tests.values()])
    return cases_of(settings.prior, list(tests), settings.tests)


def _rate_target(settings: Settings, case: Case) -> RateTarget | None:
    """Return the rate that the default grid must reach. A user's model gets no prompts that long unasked."""
    component, *others = case.prior.components
    if others or not all(isinstance(each, WaveletPrior) for each in (component, *settings.prior.components)):
        return None
    return None if settings.predictors and not settings.lengths else RateTarget(component)


def plan_cells(settings: Settings, case: Case, check: Callable[[int], None]) -> list[Cell]:
    """List the cells of one test distribution. `check(n)` raises LimitError where the oracles cannot go."""
    target = _rate_target(settings, case)
    lengths = sorted(set(settings.lengths))
    if not lengths:
        check(_DEFAULT_LENGTHS[0])
        admitted = list(itertools.takewhile(partial(_admits, check), _DEFAULT_LENGTHS))
        longest = target.longest(admitted) if target else _LONGEST_SHORT
        lengths = [n for n in admitted if n <= longest]
    short = 1000 if settings.prior.dim == 1 else 200, _SHORT_QUERIES
    long = (target.tasks(lengths), RATE_QUERIES) if target else short
    cells = []
    for n in lengths:
        tasks, queries = short if n <= _LONGEST_SHORT else long
        cells.append(Cell(case, n, settings.tasks or tasks, settings.queries or queries, settings.seed))
        check(n)
    return cells


def plan_notes(settings: Settings, cells: list[Cell]) -> list[str]:
    """Say why the default grid has no long prompts for some test distributions."""
    longest = {cell.case.name: cell.n for cell in cells if _rate_target(settings, cell.case)}
    return [
        f"For {name}, no range up to n = {_DEFAULT_LENGTHS[-1]:,} that the oracle admits can show the rate."
        for name, n in longest.items()
        if n <= _LONGEST_SHORT and not settings.lengths
    ]


def _admits(check: Callable[[int], None], n: int) -> bool:
    try:
        check(n)
    except LimitError:
        return False
    return True
