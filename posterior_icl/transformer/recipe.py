"""Everything that decides the outcome of a training run, apart from the prior."""

from __future__ import annotations

import math
import os
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, get_args

from posterior_icl.checks import one_of, positive, whole
from posterior_icl.transformer.architecture import Architecture

Optimizer = Literal["muon", "adamw"]
Schedule = Literal["linear", "cosine"]
Targets = Literal["truth", "noisy", "oracle"]

# The share of a run over which the linear schedule falls from its plateau to zero.
_DECAY = 0.7


@dataclass(frozen=True)
class Recipe:
    """A recipe holds every setting that decides the outcome of training, apart from the prior.

    The defaults take two or three minutes on two cores. `RECIPES` has larger ones.

    Args:
        architecture: The kind and size of the network.
        lengths: The fewest and the most examples n in a prompt.
        queries: The number of points to predict in each prompt.
        fill: Whether a prompt shorter than the longest uses its spare tokens for more queries. Pooled
            prompts have none.
        targets: What the network is fitted to: the function at the query ("truth"), a fresh response
            ("noisy") or the posterior mean ("oracle"). All have the posterior mean as their minimiser, and
            the last has the least noise.
        steps: The number of gradient steps.
        batch: The number of prompts in one step, over all processes together.
        prompts: The size T of a fixed training set. None draws fresh prompts at every step.
        prompts_per_function: How many prompts of a step share one regression function.
        optimizer: "adamw", or "muon" for Muon on the blocks' matrices and AdamW on the rest.
        learning_rate: The learning rate at its peak.
        weight_decay: The weight decay, decoupled as in AdamW.
        schedule: What follows the warm-up: a plateau and a "linear" fall, or a "cosine".
        warmup: The share of the steps over which the learning rate rises.
        dimension_curriculum: The first share of the steps, over which the dimension grows from its least.
        smoothness_curriculum: The share after that, over which the prior's rougher components join.
        seed: The seed of the initial weights and of the prompts.
        start_from: A checkpoint or a run's folder, whose weights replace the random ones.

    Example:
        >>> from posterior_icl.transformer import Recipe
        >>> recipe = Recipe(lengths=(8, 32), steps=1000, learning_rate=0.01, warmup=0.1)
        >>> recipe.learning_rate_at(49), recipe.learning_rate_at(200)
        (0.005, 0.01)
    """

    architecture: Architecture = Architecture(frequencies=8)  # noqa: RUF009 (it is frozen)
    lengths: tuple[int, int] = (8, 128)
    queries: int = 16
    fill: bool = True
    targets: Targets = "truth"
    steps: int = 2500
    batch: int = 16
    prompts: int | None = None
    prompts_per_function: int = 1
    optimizer: Optimizer = "muon"
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    schedule: Schedule = "linear"
    warmup: float = 0.02
    dimension_curriculum: float = 0.0
    smoothness_curriculum: float = 0.0
    seed: int = 0
    start_from: str | None = None

    def __post_init__(self) -> None:
        shortest, longest = self.lengths
        shortest = whole("the shortest length", shortest, 1)
        checked: dict[str, Any] = {
            "lengths": (shortest, whole("the longest length", longest, shortest)),
            "prompts": None if self.prompts is None else whole("prompts", self.prompts, 1),
            "learning_rate": positive("learning_rate", self.learning_rate),
            "seed": whole("seed", self.seed),
            "fill": bool(self.fill),
            "start_from": None if self.start_from is None else os.fspath(self.start_from),
        }
        for name in ("queries", "steps", "batch", "prompts_per_function"):
            checked[name] = whole(name, getattr(self, name), 1)
        for name in ("weight_decay", "warmup", "dimension_curriculum", "smoothness_curriculum"):
            checked[name] = float(getattr(self, name))
            if not 0 <= checked[name] <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {checked[name]}")
        for name, choices in {"targets": Targets, "optimizer": Optimizer, "schedule": Schedule}.items():
            one_of(name, getattr(self, name), get_args(choices))
        vars(self).update(checked)
        self._check_combination()

    def _check_combination(self) -> None:
        curriculum = self.dimension_curriculum + self.smoothness_curriculum
        if curriculum >= 1:
            raise ValueError("the two curricula must add up to less than 1, to reach the prior")
        if self.batch % self.prompts_per_function:
            raise ValueError(
                f"batch ({self.batch}) must be a multiple of prompts_per_function "
                f"({self.prompts_per_function})"
            )
        if not self.architecture.many_queries and (self.queries > 1 or self.fill):
            raise ValueError(
                f"the {self.architecture.kind!r} architecture takes one query a sequence: "
                "it needs queries=1 and fill=False"
            )
        if self.prompts is not None and (curriculum or self.prompts_per_function > 1):
            raise ValueError(
                "a fixed set of prompts is drawn independently from the prior itself: "
                "it needs both curricula at 0 and prompts_per_function=1"
            )

    @property
    def is_pooled(self) -> bool:
        """Tell whether the examples are drawn as counts at shared points, which costs the same at any n."""
        return self.architecture.kind == "linear" and self.prompts is None and self.targets != "oracle"

    def with_fixed_prompts(self, prompts: int) -> Recipe:
        """Return this recipe for a fixed training set, in which each prompt has one query and a noisy target.

        That is the empirical risk of equation (1) in Ma, Wang and Samworth.

        Args:
            prompts: The number of prompts T, which are drawn once.
        """
        return replace(
            self,
            prompts=prompts,
            queries=1,
            fill=False,
            targets="noisy",
            prompts_per_function=1,
            dimension_curriculum=0,
            smoothness_curriculum=0,
        )

    def learning_rate_at(self, step: int) -> float:
        """Return the learning rate of a `step`, counted from 0."""
        warmup_steps = self.warmup * self.steps
        if step < warmup_steps:
            return self.learning_rate * min(1, (step + 1) / warmup_steps)
        progress = (step - warmup_steps) / (self.steps - warmup_steps)
        if self.schedule == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * min(1, (1 - progress) / _DECAY)

    def describe(self) -> dict[str, Any]:
        """Return the settings as plain data, for JSON."""
        return asdict(self)

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Recipe:
        """Rebuild a recipe from the `description` that `describe` gave."""
        return cls(**{**description, "architecture": Architecture(**description["architecture"])})


_LONG = Recipe(
    Architecture("linear", layers=12, heads=1, width=96, hidden=96, frequencies=96),
    lengths=(8, 2**16),
    queries=128,
    steps=4000,
    batch=64,
    learning_rate=8e-3,
    weight_decay=0.01,
)

RECIPES = {
    "small": Recipe(),
    "long": _LONG,
    "long-2d": replace(
        _LONG,
        architecture=replace(_LONG.architecture, layers=10, width=28, frequencies=32),
        lengths=(8, 2**17),
        queries=400,
        steps=6000,
        batch=32,
        prompts_per_function=2,
    ),
    "long-shipped": replace(_LONG, steps=24_000, batch=128, learning_rate=6e-3),
    "besov": Recipe(
        Architecture(layers=6, heads=4, width=64, hidden=128, frequencies=16),
        steps=20_000,
        batch=512,
        learning_rate=2e-3,
    ),
    "single-index": Recipe(
        Architecture(layers=12, heads=4, width=128, hidden=256),
        lengths=(30, 30),
        queries=34,
        steps=12_000,
        batch=1024,
        learning_rate=1.5e-3,
        warmup=0.025,
    ),
    # Section 5 and Appendix I.
    "paper": Recipe(
        Architecture("gpt2", layers=24, heads=16, width=1024, hidden=4096, activation="gelu"),
        lengths=(30, 30),
        queries=1,
        fill=False,
        targets="noisy",
        steps=200_000,
        batch=600,
        prompts_per_function=12,
        optimizer="adamw",
        learning_rate=3e-4,
        weight_decay=1e-3,
        schedule="cosine",
        warmup=0.01,
        dimension_curriculum=0.05,
        smoothness_curriculum=0.25,
    ),
}
