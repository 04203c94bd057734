"""What kind of responses a prior gives, which decides what a log loss is."""

from enum import IntEnum

import numpy as np

from ..labels import BinaryLikelihood
from ..priors import Prior


class Responses(IntEnum):
    CONTINUOUS = 0  # they have a density
    NOISELESS = 1  # they have neither a density nor probabilities, and so no log loss
    DISCRETE = 2
    BINARY = 3  # a prediction of their mean is their whole distribution

    @classmethod
    def of(cls, prior: Prior) -> "Responses":
        likelihoods = [each.likelihood for each in prior.components]
        if not all(each.noise_scale for each in likelihoods):
            return cls.NOISELESS
        if all(isinstance(each, BinaryLikelihood) for each in likelihoods):
            return cls.BINARY
        return cls.DISCRETE if all(each.is_discrete for each in likelihoods) else cls.CONTINUOUS


def label_log_probs(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the log probability of each 0 or 1. A prediction outside [0, 1] counts as the nearer end."""
    with np.errstate(divide="ignore"):
        return np.log(np.where(labels == 1, predictions, 1 - predictions).clip(0, 1))
