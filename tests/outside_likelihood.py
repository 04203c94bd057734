import numpy as np
from scipy.special import gammaln

from posterior_icl import Likelihood


class Counts(Likelihood):
    """y is Poisson, with the rate exp(f)."""

    def sample(self, rng, f):
        return rng.poisson(np.exp(f))

    def log_prob(self, y, f):
        return y * f - np.exp(f) - gammaln(np.abs(y) + 1)

    def mean(self, f):
        return np.exp(f)
