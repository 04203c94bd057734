"""The prior and the likelihood from outside the package, put to use."""

from outside_likelihood import Counts
from outside_prior import Steps

from posterior_icl import LatentPrior, Linear, Mixture


class CountedSteps(Steps):
    likelihood = Counts()

    def solver(self, tolerance):
        return super().solver(tolerance)  # it enumerates under any likelihood


def log_rate(z, x):
    return 0.5 * z @ x.T.clip(-2, 2)


steps = Steps()
counted_steps = CountedSteps()
rates = LatentPrior(log_rate, 1, likelihood=Counts())
mixed = Mixture([steps, Linear(1, noise=0.5)])
mixed_counts = Mixture([counted_steps, rates], [2, 1])
