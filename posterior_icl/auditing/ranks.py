"""The ranks of the truth among the oracle's draws, which are uniform if the oracle is right."""

import numpy as np

from ..bench.betting import p_value

DRAWS = 99
BINS = 20

_TIE = 1e-5  # of the size of g: values this close may differ only by rounding, even in float32
_LEAST_SLACK = 0.02  # in a score from 0 to 1, since a sampler's draws are not quite independent

_RANKS = (np.arange(BINS) + 0.5) / BINS
_OUTERMOST = (np.abs(_RANKS - 0.5) > 0.45).astype(float)
# Each gives a bin a score from 0 to 1: for a bias, for a wrong spread, and for a truth that was ruled out.
_SCORES = _RANKS, np.abs(2 * _RANKS - 1), _OUTERMOST


def rank_shares(truth: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the share of one prompt's queries whose rank is in each bin, for truth [q] and draws [DRAWS, q].

    All values get a little noise alike, which breaks ties at random and keeps the ranks uniform.
    """
    values = np.concatenate([truth[None], draws])
    size = np.sqrt(np.mean(values**2)) or 1.0
    values = values + _TIE * size * rng.standard_normal(values.shape)
    ranks = (values[1:] < values[0]).sum(axis=0)
    return np.bincount(ranks * BINS // len(values), minlength=BINS) / len(truth)


def coverage(shares: np.ndarray) -> float:
    """Return how often the central 90% of the draws held the truth."""
    return float(1 - shares.mean(axis=0) @ _OUTERMOST)


def ranks_p_value(histograms: np.ndarray, tolerance: float) -> float:
    """Test that the `rank_shares` [prompts, kinds, BINS] are uniform on average.

    Each prompt makes one bet in each game, so its queries may depend on each other in any way.
    """
    slack = max(_LEAST_SLACK, 2 * tolerance**2)
    scores = [*_SCORES, *(1 - each for each in _SCORES)]
    return p_value(
        [kind @ it / (it.mean() + slack) - 1 for kind in histograms.swapaxes(0, 1) for it in scores]
    )
