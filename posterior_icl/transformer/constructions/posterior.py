"""The proof of Theorem 2 of Ma, Wang and Samworth, with its exact maps for feed-forward layers."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from posterior_icl.likelihoods import GaussianNoise
from posterior_icl.priors import Functions
from posterior_icl.transformer.constructions.base import Construction, check_size
from posterior_icl.transformer.definitions import Attention
from posterior_icl.transformer.sequences import input_matrix


class Lemma9Transformer(Construction):
    """This network is Read ∘ `layers` on the input matrix (5), built from `prior.functions(M)`."""

    def __init__(self, functions: Functions, width: int) -> None:
        super().__init__(functions.prior)
        if not len(functions):
            raise ValueError("the construction needs at least one function")
        is_gaussian = all(isinstance(each.likelihood, GaussianNoise) for each in self.prior.components)
        if not is_gaussian or self.prior.bound == math.inf:
            raise ValueError("the construction needs a prior with bounded functions and Gaussian noise")
        check_size(width, width)
        self.width = self.widest = width
        self.offset = self.prior.bound + 1  # the proof takes log g, so g has to be positive

    def answer(self, points: Tensor, y: Tensor) -> Tensor:
        tokens: Tensor = self.layers(input_matrix(points, y, None, self.width))
        return tokens[:, -1:, self.prior.dim]


class ExactMapTransformer(Lemma9Transformer):
    """This transformer averages M fixed functions, each weighted by its likelihood on the prompt.

    For functions drawn from a prior, that average tends to the posterior mean as M grows (Lemma 9 of Ma, Wang
    and Samworth, arXiv:2510.23254). One layer of uniform attention, with tokens of size 4M + 1, computes it
    for every n. Exact maps take the place of the feed-forward layers. It maps x [B, n, d], y [B, n] and
    x_query [B, q, d] to predictions [B, q].

    Args:
        functions: The result of `prior.functions(M)`, with M at least the dimension d.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Besov, PosteriorMean
        >>> from posterior_icl.transformer.constructions import ExactMapTransformer
        >>> prior = Besov(2, noise=2)
        >>> functions = prior.functions(32)
        >>> tasks = prior.sample(3, n=2, queries=5)
        >>> prompts = tasks.x, tasks.y, tasks.x_query
        >>> average = PosteriorMean(prior, "prior", draws=functions)(*prompts)
        >>> np.allclose(ExactMapTransformer(functions)(*prompts), average, atol=1e-9)
        True
    """

    def __init__(self, functions: Functions) -> None:
        count = len(functions)
        dim = functions.prior.dim
        super().__init__(functions, 4 * count + 1)
        if count < dim:
            raise ValueError(f"the proof needs at least dim = {dim} functions, not {count}")
        attention = Attention(self.width, 1).double().requires_grad_(False)
        attention.value[0].diagonal(2 * count)[: 2 * count] = 1
        attention.value[0, -1, -1] = 1
        self.layers = nn.Sequential(_Logarithms(functions, self.offset), attention, _Ratio(dim, self.offset))


class _Logarithms(nn.Module):
    """This layer is f1 on the examples (each log-likelihood twice) and f2 on the query (each log g)."""

    def __init__(self, functions: Functions, offset: float) -> None:
        super().__init__()
        self.functions = functions
        self.offset = offset
        self.noises = np.array([each.likelihood.noise_scale for each in functions.prior.components])[
            functions.component
        ]

    def forward(self, tokens: Tensor) -> Tensor:
        dim = self.functions.prior.dim
        is_query = tokens[..., -1:]
        values = self.functions(tokens[..., :dim].flatten(0, 1)).T.unflatten(0, tokens.shape[:2])
        noises = tokens.new_tensor(self.noises)
        log_density = (
            -0.5 * ((tokens[..., dim, None] - values) / noises) ** 2 - (math.tau**0.5 * noises).log()
        )
        denominators = log_density * (1 - is_query)
        numerators = denominators + (values + self.offset).log() * is_query
        return torch.cat([numerators, denominators, 0 * values, 0 * values, is_query], dim=2)


class _Ratio(nn.Module):
    """This layer is f3 on the query, as a difference of two log-sum-exps so that nothing underflows."""

    def __init__(self, dim: int, offset: float) -> None:
        super().__init__()
        self.dim = dim
        self.offset = offset

    def forward(self, tokens: Tensor) -> Tensor:
        log_values, _, _, denominators = tokens[:, -1, :-1].chunk(4, dim=1)
        top = denominators.amax(1, keepdim=True)
        share = tokens[:, -1, -1:] - 1  # 1 / (n + 1)
        log_weights = (denominators - top) / share
        # The numerators' columns hold these same sums, but log-likelihoods of 1e6 have rounded log g there.
        above = (log_weights + log_values).logsumexp(1)
        below = log_weights.logsumexp(1)
        tokens = tokens.clone()
        tokens[:, -1, self.dim] = (above - below).exp() - self.offset
        return tokens
