"""The transformer of Li et al. (arXiv:2506.05200). Here tokens are rows, so matrices act from the right."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from posterior_icl.transformer.constructions.base import Construction, check_size
from posterior_icl.transformer.constructions.lasso import RampLasso
from posterior_icl.transformer.definitions import FeedForward

# The cubic term of the sigmoid errs by τ², and rounding by 1e-16 / τ.
_TAU = 1e-5
_CLOSED = 100.0  # more than any ramp's argument reaches


class SigmoidAttention(nn.Module):
    """This layer computes H + Σ over the heads of V H sigmoid((Q H)ᵀ K H) / N, for N examples."""

    def __init__(self, query: np.ndarray, key: np.ndarray, value: np.ndarray) -> None:
        super().__init__()
        self.query, self.key, self.value = (
            nn.Parameter(torch.tensor(it), False) for it in (query, key, value)
        )

    @classmethod
    def linear(cls, query: np.ndarray, key: np.ndarray, value: np.ndarray) -> SigmoidAttention:
        """Build two heads that act as one without the sigmoid, since sigmoid(τs) - sigmoid(-τs) ≈ τs / 2."""
        signs = np.array([1.0, -1.0])[:, None, None]
        return cls(signs * _TAU * query, np.stack([key, key]), signs * 2 / _TAU * value)

    def forward(self, tokens: Tensor, examples: int) -> Tensor:
        each_head = tokens[:, None]
        weights = torch.sigmoid((each_head @ self.key) @ (each_head @ self.query).mT)
        return tokens + (weights @ (each_head @ self.value)).sum(1) / max(examples, 1)


class LassoTransformer(Construction):
    """This transformer has weights that are written down, not trained, so that it runs a `RampLasso`.

    It follows Li et al. (arXiv:2506.05200). The first layer computes the features, each block takes one
    proximal step, and the last layer reads the prediction out. It maps x [B, n, d], y [B, n] and x_query
    [B, q, d] to predictions [B, q].

    Args:
        lasso: The algorithm to run. The weights come from its features, step size and penalty, and never
            from a task or from the number of examples.

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Barron
        >>> from posterior_icl.transformer.constructions import LassoTransformer, RampLasso
        >>> tasks = Barron().sample(3, n=16, queries=5)
        >>> prompts = tasks.x, tasks.y, tasks.x_query
        >>> lasso = RampLasso(Barron(), features=8, steps=20)
        >>> np.allclose(LassoTransformer(lasso)(*prompts), lasso(*prompts), atol=1e-7)
        True
    """

    queries_a_sequence = 256  # queries have no value to pass on, so they can share one

    def __init__(self, lasso: RampLasso) -> None:
        super().__init__(lasso.prior)
        dim = lasso.prior.dim
        count = len(lasso.slopes) + 1
        self.width = self.widest = dim + 4 + 3 * count
        check_size(self.width, 4 * count)
        # Each is a matrix whose columns select one part of a token.
        x, one, y, is_example, features, shown, coefficients, output = np.split(
            np.eye(self.width), np.cumsum([dim, 1, 1, 1, count, count, count]), axis=1
        )
        # The constant feature is a ramp that is always at its top, with twice the height.
        arguments = np.hstack([one, x @ lasso.slopes.T + one * lasso.intercepts])
        heights = np.append(2.0, np.ones(count - 1))
        is_query = one - is_example
        ramps = _feed_forward(
            _clip(arguments, one, 0.5, features * heights),
            _clip(arguments - _CLOSED * is_query, one, 0.5, shown * heights),
            (is_query, shown @ heights[:, None] / 2),  # closed ramps sit at -1/2; this lifts them to 0
        )
        gradient_step = SigmoidAttention.linear(
            np.hstack([y, features]),
            np.hstack([one, -coefficients]),
            2 * lasso.step_size * shown @ coefficients.T,
        )
        threshold = _feed_forward(_clip(coefficients, one, lasso.step_size * lasso.penalty, -coefficients))
        read_out = SigmoidAttention.linear(coefficients, features, is_example @ output.T)
        self.layers = nn.Sequential(ramps, *[gradient_step, threshold] * lasso.steps, read_out)

    def answer(self, points: Tensor, y: Tensor) -> Tensor:
        _, examples = y.shape
        dim = self.prior.dim
        tokens = nn.functional.pad(points, (0, self.width - dim))
        tokens[..., dim] = 1
        tokens[:, :examples, dim + 1] = y
        tokens[:, :examples, dim + 2] = 1
        for layer in self.layers:
            tokens = layer(tokens, examples) if isinstance(layer, SigmoidAttention) else layer(tokens)
        return tokens[:, examples:, -1]


def _clip(
    arguments: np.ndarray, one: np.ndarray, limit: float, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the reads and writes that add clip(z, ±limit) = relu(z + limit) - relu(z - limit) - limit."""
    reads = np.hstack([arguments + limit * one, arguments - limit * one, limit * one])
    return reads, np.hstack([outputs, -outputs, -outputs.sum(axis=1, keepdims=True)])


def _feed_forward(*units: tuple[np.ndarray, np.ndarray]) -> FeedForward:
    """Build H + U relu(W H), which is Definition 2 of Ma, Wang and Samworth without its bias."""
    reads, writes = (torch.from_numpy(np.hstack(each)) for each in zip(*units, strict=True))
    layer = FeedForward(len(reads), reads.shape[1], "relu").double().requires_grad_(False)
    layer.load_state_dict({"first": reads, "second": writes.T, "bias": layer.bias})
    return layer
