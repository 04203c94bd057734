"""What is done to each shard, and when its saved result may stand in for doing it again."""

import platform
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from operator import methodcaller
from typing import Any

import numpy as np

from ..digests import code_digest, content_digest, source_digest
from ..priors import Prior, Tasks
from ..priors.description import DEFINITION
from .shards import Cell, Shard

Arrays = dict[str, np.ndarray]  # each with one row a prompt
Saved = tuple[str, Arrays]  # a stamp of everything that the arrays depend on, and the arrays
Loader = Callable[[Shard], Saved | None]
Finished = Generator[tuple[int, tuple[Arrays, Saved | None]], None, None]  # by position, in any order

_ANY_TOLERANCE = 0.1
_LIBRARIES = ("numpy", "scipy", "numba", "torch", "pandas", "PyWavelets")


@dataclass(frozen=True)
class Work:
    """A job's two stages.

    `answer` is the costly one, and may be saved. It must depend only on the prompts, the run's settings and
    what `provenance` identifies. `finish` turns its arrays into the result. That stage always runs, so it
    is the place for a user's model, which nothing short of asking again can show to be unchanged.
    """

    answer: Callable[[Cell, Any], Arrays]  # given what `sample` returns
    finish: Callable[[Cell, Tasks, Arrays], Arrays] | None = None
    provenance: str | None = None  # None if nothing is saved
    sample: Callable[[Shard], Tasks] = methodcaller("sample")

    def __call__(self, shard: Shard, saved: Saved | None) -> tuple[Arrays, Saved | None]:
        """Return the result, and what to save if `saved` was missing or stale."""
        try:
            tasks = self.sample(shard)
            stamp = content_digest([self.provenance, *vars(tasks).values()]) if self.provenance else ""
            if saved and saved[0] == stamp:
                arrays = saved[1]
                fresh = None
            else:
                arrays = self.answer(shard.cell, tasks)
                fresh = (stamp, arrays) if stamp else None
            return (self.finish(shard.cell, tasks, arrays) if self.finish else arrays), fresh
        except Exception as error:
            error.add_note(f"on {shard}")
            raise


def provenance(user_code_digest: str) -> str:
    """Identify the code that answers prompts: ours, our libraries' and, from `user_code`, the user's."""
    return content_digest([source_digest(), *library_versions().values(), user_code_digest])


def user_code(priors: Iterable[Prior]) -> str:
    """Identify the code and the arrays in these priors; return an empty string if they have none.

    The prompts alone cannot do this, since a posterior also depends on tasks that were never drawn.
    """
    parts: list[str] = []
    components = {id(each): each for prior in priors for each in prior.components}
    for component in components.values():
        for name in component.code_settings:
            parts += [component.probe(name), code_digest(getattr(component, name))]
        if DEFINITION in component.code_settings:
            with suppress(ValueError):  # a test distribution need not have a solver
                parts.append(code_digest(component.solver(_ANY_TOLERANCE)))
        parts += [content_digest([getattr(component, name)]) for name in component.array_settings]
    return content_digest(parts) if parts else ""


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES}
