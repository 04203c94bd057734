"""The search for one prompt's posterior: temper, call the witness, climb to the modes of both, and pool."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..kernels.numba_backend import derive, example_order
from .envelope import pool, typical_log_evidence
from .fits import PromptLikelihood
from .modes import find_modes
from .sample import Sample, joined
from .smc import Particles, smc
from .solver import REPLICATES, WARY_REFINEMENTS, Batch
from .tempering import Tempering, as_sample
from .witness import Effort, witness

_FIRST_MOVES = 24  # at one temperature
_MOVES_GROWTH = 2.3  # slow mixing, more than a lack of particles, is what makes the replicates disagree

# The guarantee in docs/add-my-prior.md quotes the next three.
WITNESS_DRAWS = 2**16, 2**20  # the fewest and the most, at the first attempt
_DRAWS_PER_FIT = 1024  # times the best likelihood over the evidence, so that no draw has much weight
_WITNESS_GROWTH = 1, 4, 16, 16, 32, 64, 64  # at each refinement
_HOPEFUL_EXAMPLES = 2048  # over n: the most that hope of a better fit multiplies the draws by

_CLIMBING_LATENTS = 6144  # that the witness's finds have between them, at the first attempt
_SCOUTS = 16  # at most one in so many tempered particles climbs with the finds, and gives up its weight
_MOST_MODES = 24
_MODE_LATENTS = 128  # that the modes have between them; past this, a Gaussian would fit none of them
_FEW_FINDERS = 3  # a mode that so many replicates find on average is missed one time in twenty
_RARE_SHARE = 1e-3  # of the posterior, in such modes, that calls for a second attempt


class Found(NamedTuple):
    """A sample of the posterior, and the share of the posterior that may lie in modes that it lacks."""

    sample: Sample
    missed_share: float


def search_start(batch: Batch, row: int, refinement: int) -> tuple[Batch, int, np.random.Generator]:
    """Return one prompt with its examples shuffled, the key of its witness, and the source of all else."""
    own = batch[np.array([row])]
    key, witness_key = derive(own.keys, np.arange(2))
    order = example_order(own.x[0], own.y[0], key)
    rng = np.random.Generator(np.random.SFC64([int(key) % 2**64, refinement]))
    return replace(own, x=own.x[:, order], y=own.y[:, order]), witness_key, rng


def search(
    fit: PromptLikelihood,
    particles: int,
    refinement: int,
    key: int,
    rng: np.random.Generator,
    witness_draws: tuple[int, int] = WITNESS_DRAWS,
) -> Found:
    """Sample one prompt's posterior.

    Args:
        fit: The prompt's log-likelihood.
        particles: How many to temper, over all the replicates.
        refinement: How hard to search, from 0.
        key: The source of the witness's draws, which is the same at each refinement.
        rng: The source of all else.
        witness_draws: The fewest and the most plain draws at the first attempt.
    """
    latents = fit.latents
    size = particles // REPLICATES
    targets = Tempering(fit, fit.n, latents, round(_FIRST_MOVES * _MOVES_GROWTH**refinement), rng)
    tempered = as_sample(smc(targets.start(REPLICATES, size), targets))

    effort = Effort(
        draws=_witness_draws(fit, tempered, witness_draws, rng) * _WITNESS_GROWTH[refinement],
        finds=math.ceil(_CLIMBING_LATENTS * (1 + refinement) / latents),
        size=particles,
        keeps_rivals=_has_plateau(tempered),
    )
    seen = witness(fit, latents, key, effort, rng)

    # A Gaussian that was fitted around a particle would favour it, so the scouts are held out.
    every = max(_SCOUTS, size // _SCOUTS)
    is_scout = np.arange(len(tempered)) % every == rng.integers(every)
    starts = joined([tempered[is_scout], seen.finds])
    modes = find_modes(fit, starts, min(_MOST_MODES, _MODE_LATENTS // latents), rng)
    held_out = tempered[~is_scout].scaled(-math.log1p(-1 / every))
    sample, shares = pool(fit, held_out, seen, modes, size, rng)

    # Modes that few replicates found have kin that none found, and one of those may be far heavier.
    is_unsaturated = refinement == 0 and shares[: _FEW_FINDERS + 1].sum() > _RARE_SHARE
    is_doubtful = is_unsaturated or fits_poorly(fit, sample, refinement, rng)
    # The share that one replicate alone found estimates the share that none found (Good and Turing).
    return Found(sample, 1.0 if is_doubtful else shares[1])


def _witness_draws(
    fit: PromptLikelihood, tempered: Sample, ends: tuple[int, int], rng: np.random.Generator
) -> int:
    """Return a power of two. It is smaller where much of the prior fits, so that tiny modes are light."""
    fewest, most = ends
    log_evidence = typical_log_evidence(tempered)
    if log_evidence == -math.inf:
        return most
    # An unseen mode may fit as well as the truth usually does. On a long prompt that hope is dear.
    hope = min(fit.usual(tempered, rng).mean - tempered.best_fit, math.log(_HOPEFUL_EXAMPLES / max(fit.n, 1)))
    log_wanted = math.log(_DRAWS_PER_FIT) + tempered.best_fit + max(hope, 0) - log_evidence
    return 2 ** math.ceil(np.clip(log_wanted / math.log(2), math.log2(fewest), math.log2(most)))


def _has_plateau(tempered: Sample) -> bool:
    """Tell whether unlike particles fit exactly alike. The answer may then be certain but for its rivals."""
    if not len(tempered):
        return False
    tied = tempered.z[tempered.fits == np.quantile(tempered.fits, 0.5, method="higher")]
    return bool((tied != tied[0]).any())


def fits_poorly(fit: PromptLikelihood, sample: Sample, refinement: int, rng: np.random.Generator) -> bool:
    """Tell whether the responses fit so much worse than simulated ones that a wider search is due."""
    if refinement >= WARY_REFINEMENTS or not len(sample):
        return False
    usual = fit.usual(sample, rng)
    # The constants cover the skew of a sum of few terms. A second attempt is cheap, so it takes less.
    is_odd = Particles(sample.log_weights).weights @ sample.fits < usual.mean - 1.5 * usual.deviation - 1
    is_poor = sample.best_fit < usual.mean - 3 * usual.deviation - 4
    return is_poor or (is_odd and refinement == 0)
