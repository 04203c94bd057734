"""The sums of Lemma 9 from explicit likelihoods and values, on arrays or tensors."""

from collections.abc import Iterable
from typing import Any

from array_api_compat import array_namespace

NEGLIGIBLE = 40.0  # log-likelihoods this far below the best have weights under float64's resolution


def weighted_sums(log_likelihoods: Any, values: Iterable[Any], best: Any) -> Any:
    """Return the sums of `weigh`, from log-likelihoods [B, M] and values [B, some queries, M] in turn."""
    xp = array_namespace(log_likelihoods)
    reference = xp.maximum(xp.max(log_likelihoods, axis=1), best)[:, None]
    weights = xp.exp(log_likelihoods - reference)[..., None]
    moments = [((part @ weights)[..., 0], ((part * part) @ weights)[..., 0]) for part in values]
    firsts, seconds = ([pair[order] for pair in moments] for order in (0, 1))
    return xp.concat([reference, weights.sum(1), (weights * weights).sum(1), *firsts, *seconds], axis=1)
