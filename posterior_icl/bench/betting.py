"""Tests by betting, whose false-alarm rates hold for any number of prompts and any tails.

A gambler stakes a fixed share of her wealth on each prompt, in a game that is fair or worse if the oracle is
right. By Markov's inequality she multiplies her wealth by 1/p with probability at most p. Her mean wealth
over several stakes and several games obeys the same bound.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

_STAKES = 0.9 / 2 ** np.arange(10)


def p_value(games: Sequence[np.ndarray]) -> float:
    """Test that no game can be won on average. Each is independent gains on a stake of 1, none below -1."""
    log_wealths = [np.log1p(stake * gains).sum() for gains in games for stake in _STAKES]
    return math.exp(min(math.log(len(log_wealths)) - logsumexp(log_wealths), 0))
