"""The likelihoods of binary labels and of counts."""

from .likelihoods import Likelihood

NAMED_LIKELIHOODS: dict[str, Likelihood] = {}
