"""Separate random streams, so that equal seeds never put the true function among the oracle's draws."""

import numpy as np

from .checks import one_of, whole

Seed = int | tuple[int, ...]
STREAMS = ("tasks", "oracle", "training", "validation", "probes", "class")


def generator(seed: Seed, stream: str) -> np.random.Generator:
    first, *rest = (whole("seed", part) for part in (seed if isinstance(seed, tuple) else (seed,)))
    key = (STREAMS.index(one_of("stream", stream, STREAMS)), *rest)
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(first, spawn_key=key)))


def keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return keys for the counter-based generator in `kernels`."""
    return rng.integers(-(2**63), 2**63, count)
