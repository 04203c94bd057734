"""Plain draws from the prior, which land in a mode in proportion to its prior mass, whatever its shape."""

import math
from typing import NamedTuple

import numpy as np

from ..batching import CPU_BUDGET
from ..kernels.numba_backend import derive, normals
from .sample import IMPOSSIBLE, LogLikelihood, Sample, joined, log_chances, log_total, survivors
from .solver import REPLICATES

_LARGEST_BLOCK = 2**16  # of draws that compete with each other
_FIRST_EXAMPLES = 2  # which every draw is weighed on
_LEAST_CHANCE = 1 / 256  # that a draw has of being weighed on all the examples


class Witness(NamedTuple):
    """What the prior's draws have seen."""

    sample: Sample  # an unbiased estimate of the posterior
    finds: Sample  # the best draws of each replicate, whose weights mean nothing
    draws: float  # how many it is worth where the posterior lies, given that some were dropped


def witness(
    log_likelihood: LogLikelihood, n: int, latents: int, key: int, draws: int, kept: int, finds: int
) -> Witness:
    """Weigh draws from the prior, a share of them for each replicate.

    Args:
        log_likelihood: That of the prompt.
        n: The number of its examples.
        latents: The length of a draw.
        key: The source of the draws. With the same key, a larger witness sees all that a smaller one did.
        draws: How many to weigh in all, a power of two.
        kept: About how many of them a replicate keeps in the sample.
        finds: How many of its best draws a replicate reports.
    """
    size = min(draws // REPLICATES, _LARGEST_BLOCK, 2 ** int(math.log2(CPU_BUDGET / latents)))
    blocks = draws // REPLICATES // size
    samples, best, totals = [], [], []
    for run in range(REPLICATES):
        own, own_best = [], []
        for block_key in derive(derive(np.array([key]), run), np.arange(blocks)):
            rng = np.random.Generator(np.random.SFC64(int(block_key) % 2**64))
            z = normals(np.array([block_key]), size * latents).reshape(size, latents)
            block = _sieve(log_likelihood, n, z, run, rng).scaled(-math.log(draws))
            totals.append([block.log_total, log_total(block.log_weights + block.log_masses)])
            own.append(block.thinned(kept, rng))
            own_best = [joined([*own_best, block.best(finds)]).best(finds)]
        samples.append(joined(own).thinned(2 * kept, rng))
        best += own_best
    log_evidence, log_moment = map(log_total, np.transpose(totals))
    worth = math.exp(log_evidence - log_moment) if log_evidence > -math.inf else draws
    return Witness(joined(samples), joined(best), worth)


def _sieve(
    log_likelihood: LogLikelihood, n: int, z: np.ndarray, run: int, rng: np.random.Generator
) -> Sample:
    """Weigh the draws on ever more examples, keeping about one in k of them after k examples.

    The likeliest so far are kept. The others play Russian roulette, which leaves the weights unbiased.
    """
    size = len(z)
    seen = min(n, _FIRST_EXAMPLES)
    fits = log_likelihood(z, slice(0, seen))
    log_boosts = np.zeros(size)
    while seen < n:
        chances = log_chances(fits + log_boosts, int(size * max(1 / seen, _LEAST_CHANCE)), rng)
        chances = np.maximum(chances, log_boosts + math.log(_LEAST_CHANCE))
        chances[fits <= IMPOSSIBLE] = -np.inf
        kept, new_boosts = survivors(chances, rng)
        z = z.take(kept, axis=0)
        log_boosts = log_boosts[kept] + new_boosts
        examples = slice(seen, min(n, 2 * seen))
        fits = fits[kept] + log_likelihood(z, examples)
        seen = examples.stop
    return Sample(z, fits, log_boosts, np.full(len(z), run)).possible()
