"""The ranks of the truth among the oracle's draws, which are uniform if the oracle is right."""

import numpy as np

from ..bench.betting import p_value

DRAWS = 99
BINS = 20
KINDS = "at the queries", "away from 0", "towards y"  # of ranks, as `rank_histograms` explains

_TIE = 1e-5  # of the size of g: values this close may differ only by rounding, even in float32
_BLUR = 0.25  # of the spread at the queries: finer detail at the examples is beyond the oracle's tolerance
_LEAST_SLACK = 0.02  # in the share of a region, since a sampler's draws are not quite independent

_RANKS = (np.arange(BINS) + 0.5) / BINS
_UPPER_HALF = _RANKS > 0.5
_OUTER_HALF = np.abs(_RANKS - 0.5) > 0.25
_OUTER_TENTH = np.abs(_RANKS - 0.5) > 0.45
# The bins to bet on or against: for a bias, for a wrong spread, and for a truth that was ruled out.
_REGIONS = _UPPER_HALF, _OUTER_HALF, _OUTER_TENTH


def rank_histograms(values: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the share of one prompt's ranks in each bin, [kinds, BINS].

    `values` [1 + DRAWS, P] is g for the truth and then for each draw, at some examples with responses `y`
    and then at the queries. The first kind of rank is that of g at the queries. The second counts away from
    0, and shows an oracle that shrinks too much or too little. The third is at the examples and counts
    towards y. It shows an oracle that ignores some of them, which the others cannot.

    Every step treats the truth and the draws alike, so a right oracle's ranks stay uniform.
    """
    size = np.sqrt(np.mean(values**2)) or 1.0
    values = values + _TIE * size * rng.standard_normal(values.shape)  # to break ties at random
    at_examples, at_queries = np.split(values, [len(y)], axis=1)
    blur = _BLUR * np.sqrt(at_queries.var(axis=0).mean())
    at_examples = at_examples + blur * rng.standard_normal(at_examples.shape)
    outwards = at_queries * np.sign(at_queries.mean(axis=0))
    towards_y = at_examples * np.sign(y - at_examples.mean(axis=0))
    return np.array([_histogram(each) for each in (at_queries, outwards, towards_y)])


def _histogram(values: np.ndarray) -> np.ndarray:
    """Return the share of the first row's ranks in each bin. With no points, it is flat and wins no bet."""
    ranks = (values[1:] < values[0]).sum(axis=0)
    if not len(ranks):
        return np.full(BINS, 1 / BINS)
    return np.bincount(ranks * BINS // len(values), minlength=BINS) / len(ranks)


def coverage(shares: np.ndarray) -> float:
    """Return how often the central 90% of the draws held the truth."""
    return float(1 - shares.mean(axis=0) @ _OUTER_TENTH)


def ranks_p_value(histograms: np.ndarray, tolerance: float) -> float:
    """Test that the `rank_histograms` [prompts, kinds, BINS] are uniform on average.

    Each prompt makes one bet in each game, so its queries may depend on each other in any way.
    """
    slack = max(_LEAST_SLACK, 2 * tolerance**2)
    regions = [*_REGIONS, *(~each for each in _REGIONS)]
    kinds = histograms.swapaxes(0, 1)
    return p_value([shares @ region / (region.mean() + slack) - 1 for shares in kinds for region in regions])
