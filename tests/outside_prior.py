from dataclasses import dataclass

import numpy as np

from posterior_icl import Conditioned, Prior, Solver
from posterior_icl.inference import GaussianMixture, Particles, uniforms


@dataclass(frozen=True)
class Steps(Prior):
    """f is ±1, and changes its sign at one of a few knots."""

    knots: int = 9
    noise: float = 0.5

    def table(self, x):  # every task at points [..., P, 1], as [..., tasks, P]
        steps = np.sign(x.mT - np.linspace(-2, 2, self.knots)[:, None])
        return np.concatenate([steps, -steps], axis=-2)

    def draw(self, keys):
        chosen = (uniforms(keys, 1)[:, 0] * 2 * self.knots).astype(int)
        return lambda x: self.table(x)[np.arange(len(keys)), chosen]

    def solver(self, tolerance):
        return Enumeration(self, tolerance)


class Enumeration(Solver):
    def condition(self, batch, refinement):
        likelihood, table = self.prior.likelihood, self.prior.table
        tasks = Particles(likelihood.log_likelihood(batch.y[:, None], table(batch.x)))
        g = likelihood.mean(table(batch.x_query))
        mean = np.einsum("bt,btp->bp", tasks.weights, g)
        variance = np.einsum("bt,btp->bp", tasks.weights, (g - mean[:, None]) ** 2)

        def distribution(row):
            log_weights = tasks.log_weights[row] - np.log(2 * self.prior.knots)
            return [GaussianMixture(log_weights, lambda chosen, x: (table(x)[chosen], 0.0))]

        return Conditioned.exact(tasks.log_mean, mean, variance, distribution)
