"""Plain draws from the prior, which land in a mode in proportion to its prior mass, whatever its shape."""

import math
from typing import NamedTuple

import numpy as np

from ..batching import CPU_BUDGET
from ..kernels.numba_backend import derive, normals
from .fits import PromptLikelihood
from .sample import IMPOSSIBLE, RIVAL_MARGIN, Sample, joined, log_total
from .solver import REPLICATES

# The guarantee in docs/add-my-prior.md quotes the first two.
_SURE_MARGIN = math.log(10)  # a draw that trails the average likelihood by less is never dropped
_LEAST_CHANCE = 1 / 256  # that any draw has of being weighed on all the examples
_FEWEST_KEPT = 1 / 16  # of the draws, over the examples seen: a poor fit can still lie at the foot of a mode
_LARGEST_BLOCK = 2**16  # of draws that are sieved together
_KEPT = 8  # for each draw that is wanted in the end, if they fit in memory; thinning then adds little error
_RIVALS = 1 / 4, 2  # for each such draw: as a rule, and where rivals are all the uncertainty
_PILE = 3  # times as many draws as are to be kept may wait before they are thinned


class Effort(NamedTuple):
    """How much work a witness does."""

    draws: int  # that it weighs, a power of two
    finds: int  # the number of its best draws that it reports
    size: int  # about how many of its draws are wanted in the end
    keeps_rivals: bool = False  # whether even improbable draws are weighed in full

    @property
    def rivals(self) -> int:
        """How many more draws are wanted for their prior mass, and not for their weight."""
        return math.ceil(_RIVALS[self.keeps_rivals] * self.size)


class Witness(NamedTuple):
    """What the prior's draws have seen."""

    sample: Sample  # an unbiased estimate of the posterior
    finds: Sample  # the best draws, whose weights mean nothing
    draws: float  # how many it is worth where the posterior lies, given that some were dropped
    effort: Effort


def witness(
    fit: PromptLikelihood, latents: int, key: int, effort: Effort, rng: np.random.Generator
) -> Witness:
    """Weigh draws from the prior, which the replicates take in turn.

    With the same `key`, a larger witness has all the draws of a smaller one.
    """
    size = min(effort.draws, _LARGEST_BLOCK, 2 ** int(math.log2(CPU_BUDGET / latents)))
    margin = RIVAL_MARGIN if effort.keeps_rivals else _SURE_MARGIN
    spare = min(_KEPT, math.ceil(CPU_BUDGET / (effort.size * latents)))
    kept = spare * effort.size, spare * effort.rivals
    # The draws are in no order, so evenly spaced tickets are as fair as random ones.
    log_tickets = np.log((np.arange(size, 0, -1) - rng.random()) / size)
    pile: list[Sample] = []
    finds: list[Sample] = []
    log_sums = np.full(2, -np.inf)  # of the weights, and of the weights times the masses
    for block_key in derive(np.array([key]), np.arange(effort.draws // size)):
        z = normals(np.array([block_key]), size * latents).reshape(size, latents)
        block = _sieve(fit, z, log_tickets, margin).scaled(-math.log(effort.draws))
        log_sums = np.logaddexp(log_sums, [block.log_total, log_total(block.log_weights + block.log_masses)])
        finds = [joined([*finds, block.best(effort.finds)]).best(effort.finds)]
        pile.append(block)
        if sum(map(len, pile)) > _PILE * sum(kept):
            pile = [joined(pile).thinned(*kept, rng)]
    log_evidence, log_moment = log_sums
    worth = math.exp(log_evidence - log_moment) if log_evidence > -math.inf else effort.draws
    return Witness(joined(pile).thinned(*kept, rng), finds[0], worth, effort)


def _sieve(fit: PromptLikelihood, z: np.ndarray, log_tickets: np.ndarray, margin: float) -> Sample:
    """Weigh the draws on ever more examples, and drop most of those that fall behind on the way.

    A draw that trails the average likelihood by more than `margin` has a chance in proportion to its own.
    It stays if its ticket is under that chance, and stands for the others, which leaves the weights unbiased.
    """
    size = len(z)
    alive: np.ndarray = np.arange(size)
    log_chances: np.ndarray = np.zeros(size)
    seen = min(fit.n, 1)
    fits = fit(z, slice(0, seen))
    while seen < fit.n and len(z):
        bar = log_total(fits - log_chances) - math.log(size) - margin
        fewest = min(math.ceil(_FEWEST_KEPT * size / seen), len(z))
        if np.count_nonzero(fits >= bar) < fewest:
            bar = np.partition(fits, -fewest)[-fewest]
        log_chances = np.maximum(np.minimum(log_chances, fits - bar), math.log(_LEAST_CHANCE))
        kept = np.flatnonzero((log_tickets[alive] <= log_chances) & (fits > IMPOSSIBLE))
        z, fits, alive, log_chances = (each.take(kept, axis=0) for each in (z, fits, alive, log_chances))
        examples = slice(seen, min(fit.n, 2 * seen))
        fits = fit.extended(z, fits, examples)
        seen = examples.stop
    return Sample(z, fits, -log_chances, alive % REPLICATES).possible()
