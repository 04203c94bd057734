"""One estimator, least squares, in each of the conventions that users' models have."""

import numpy as np
import torch
from sklearn.linear_model import LinearRegression

from posterior_icl import Linear
from posterior_icl.adapters import CausalModel

prior = Linear(3)
noisier = Linear(3, noise=0.5, inputs="ball")


def least_squares(x, y, x_query):
    return (x_query @ np.linalg.pinv(x) @ y[..., None])[..., 0]


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones((), dtype=torch.float64))

    def forward(self, x, y, x_query):
        return self.gain * x_query @ torch.linalg.pinv(x) @ y[..., None]


class Causal(Module):
    def forward(self, xs, ys, inds=None):
        steps = [
            Module.forward(self, xs[:, :i], ys[:, :i], xs[:, i, None]) for i in inds or range(ys.shape[1])
        ]
        return torch.cat(steps, dim=1)[..., 0]


class SequenceFirst(Module):
    """Its one logit is the prediction."""

    class criterion:
        @staticmethod
        def mean(logits):
            return logits[..., 0]

    def forward(self, *tensors):
        return super().forward(*(each.transpose(0, 1) for each in tensors)).transpose(0, 1)


causal = CausalModel(Causal())
regressor = LinearRegression(fit_intercept=False)
