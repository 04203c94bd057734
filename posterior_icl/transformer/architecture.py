"""The shape of a transformer, as plain data that a checkpoint can carry."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from posterior_icl.checks import one_of, whole

Kind = Literal["encoder", "gpt2", "definitions", "linear"]
Activation = Literal["relu", "gelu", "silu"]


@dataclass(frozen=True)
class Architecture:
    """An architecture says which kind of transformer to build, and how large.

    Args:
        kind: "encoder" takes many queries a sequence, each attending to the examples alone, and has gated
            feed-forward layers. "gpt2" is the model of the experiments in Ma, Wang and Samworth
            (arXiv:2510.23254, Section 5), and "definitions" that of their theory (Definitions 1 to 4). Both
            of these take one query a sequence. "linear" is for long prompts with x in the unit cube: its
            attention takes time and memory linear in n, and it takes many queries.
        layers: The number of blocks, each with an attention layer and a feed-forward layer.
        heads: The number of attention heads in a block. It must be 1 for "linear", and divide `width` for
            "encoder" and "gpt2".
        width: The size of a token, often called d_model. For "linear", a key has width^d entries.
        hidden: The number of units in a feed-forward layer, often called d_ffn.
        activation: The activation of those units: "relu", "gelu" or "silu".
        frequencies: An "encoder" also reads sin(πkx) and cos(πkx) for k up to this. "linear" reads only
            those, and needs at least `width`. The others need 0.

    Example:
        >>> from posterior_icl.transformer import Architecture
        >>> Architecture(layers=6, heads=4, width=64).many_queries
        True
        >>> Architecture("gpt2").many_queries
        False
    """

    kind: Kind = "encoder"
    layers: int = 3
    heads: int = 3
    width: int = 48
    hidden: int = 96
    activation: Activation = "silu"
    frequencies: int = 0

    def __post_init__(self) -> None:
        one_of("kind", self.kind, get_args(Kind))
        one_of("activation", self.activation, get_args(Activation))
        for name, least in {"layers": 1, "heads": 1, "width": 1, "hidden": 1, "frequencies": 0}.items():
            vars(self)[name] = whole(name, getattr(self, name), least)
        if self.kind == "linear" and (self.heads != 1 or self.frequencies < self.width):
            raise ValueError(
                f"'linear' needs heads=1, and frequencies of at least the width ({self.width}); "
                f"got heads={self.heads} and frequencies={self.frequencies}"
            )
        if self.kind != "definitions" and self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.frequencies and not self.many_queries:
            raise ValueError(f"frequencies must be 0 for {self.kind!r}, which reads x as it is")

    @property
    def many_queries(self) -> bool:
        """Tell whether queries can share a sequence without changing each other's predictions."""
        return self.kind in ("encoder", "linear")
