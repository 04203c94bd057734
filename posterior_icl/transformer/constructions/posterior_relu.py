"""Theorem 2 with nothing but weights: every map is a piecewise linear one, written in ReLU units."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from posterior_icl.checks import whole
from posterior_icl.priors import Functions, WaveletPrior
from posterior_icl.transformer.constructions.base import check_size
from posterior_icl.transformer.constructions.posterior import Lemma9Transformer
from posterior_icl.transformer.definitions import Attention, FeedForward

_SINK = 30.0  # the query's score for itself; each example then has weight e^-30, up to n e^-30 of that
_NOISES_COVERED = 8


class ReluTransformer(Lemma9Transformer):
    """This transformer approximates `ExactMapTransformer` with nothing but attention and ReLU layers.

    Its weights are written down, not trained. Each map of one variable becomes a broken line. It maps
    x [B, n, d], y [B, n] and x_query [B, q, d] to predictions [B, q], and refuses a response that is over 8
    times the noise beyond the prior's bound.

    Args:
        functions: The result of `prior.functions(M)`, for a Besov prior with d = 1 or a single-index prior.
        knots: The number of ReLU units in each broken line. The feed-forward width is about M × `knots`, and
            the error falls as 1 / `knots`².

    Example:
        >>> import numpy as np
        >>> from posterior_icl import Besov, PosteriorMean
        >>> from posterior_icl.transformer.constructions import ReluTransformer
        >>> prior = Besov(2, noise=2)
        >>> functions = prior.functions(32)
        >>> tasks = prior.sample(3, n=2, queries=5)
        >>> prompts = tasks.x, tasks.y, tasks.x_query
        >>> average = PosteriorMean(prior, "prior", draws=functions)(*prompts)
        >>> np.allclose(ReluTransformer(functions, knots=64)(*prompts), average, atol=0.02)
        True
    """

    def __init__(self, functions: Functions, knots: int = 128) -> None:
        prior = functions.prior
        count = len(functions)
        super().__init__(functions, prior.dim + 2 + 3 * count)
        if not all(isinstance(each, WaveletPrior) and each.index_dim == 1 for each in prior.components):
            raise ValueError("ReluTransformer needs a Besov prior with dim=1, or a single-index one")
        self.knots = whole("knots", knots, 4)
        self.widest = max(self.width, count * (self.knots + 2))
        check_size(self.width, self.widest)
        self.noises = np.repeat([each.noise for each in prior.components], list(map(len, functions.groups)))
        self.y_limit = prior.bound + _NOISES_COVERED * self.noises.max()
        # The columns after x and y: g, then the logarithms of the numerator's and denominator's terms.
        self.values, self.above, self.below = prior.dim + 1 + np.arange(3 * count).reshape(3, count)
        layers = self._functions(functions), self._likelihoods(), self._sum_over_examples()
        self.layers = nn.Sequential(*layers, *self._sums_over_functions(), self._ratio())

    def answer(self, points: Tensor, y: Tensor) -> Tensor:
        if (y.abs() > self.y_limit).any():
            raise ValueError(f"these weights cover |y| up to {self.y_limit:.4g}, not {y.abs().max():.4g}")
        return super().answer(points, y)

    def _functions(self, functions: Functions) -> FeedForward:
        units = _Units(self.width)
        t = np.linspace(0, 1, self.knots)
        position = 0
        for draws in functions.groups:
            links = replace(draws, directions=None)(np.tile(t[:, None], (len(draws), 1, 1)))
            for row, link in enumerate(links):
                direction, knots = (
                    ([1.0], t) if draws.directions is None else (draws.directions[row, :, 0], 2 * t - 1)
                )
                outputs = {self.values[position]: link, self.above[position]: np.log(link + self.offset)}
                units.interpolate(dict(enumerate(direction)), knots, outputs)
                position += 1
        return units.layer()

    def _likelihoods(self) -> FeedForward:
        units = _Units(self.width)
        reach = self.y_limit + self.prior.bound
        for value, below, noise in zip(self.values, self.below, self.noises, strict=True):
            residuals = _dense_near_zero(2 * noise, reach, self.knots)
            outputs = {below: -0.5 * (residuals / noise) ** 2 - math.log(noise)}
            units.interpolate({self.prior.dim: 1, value: -1}, residuals, outputs, off_at_query=2 * reach + 1)
        return units.layer()

    def _sum_over_examples(self) -> Attention:
        """The query attends almost only to itself, so the examples' weight does not depend on n."""
        attention = Attention(self.width, 1).double().requires_grad_(False)
        attention.query[0, -1, 0] = _SINK * math.sqrt(self.width)
        attention.key[0, -1, 0] = 1
        for columns in (self.above, self.below):
            attention.value[0, self.below, columns] = math.exp(_SINK)
        return attention

    def _sums_over_functions(self) -> list[FeedForward]:
        """Build a tree of log(e^a + e^b) = a + softplus(b - a), leaving each total in its first column."""
        # The far knot makes the last slope exactly 1.
        gaps = np.append(_dense_near_zero(2, 25, self.knots - 1), 50)
        layers = []
        count = len(self.values)
        while count > 1:
            units = _Units(self.width)
            kept = (count + 1) // 2
            for columns in (self.above, self.below):
                for first, second in zip(columns[: count - kept], columns[kept:count], strict=True):
                    units.interpolate({second: 1, first: -1}, gaps, {first: np.logaddexp(0, gaps)})
            layers.append(units.layer())
            count = kept
        return layers

    def _ratio(self) -> FeedForward:
        """Build the exponential, less the offset. It is flat beyond ±R, which is clip_R."""
        units = _Units(self.width)
        logs = np.linspace(0, math.log(2 * self.offset - 1), self.knots - 1)
        outputs = {self.prior.dim: np.exp(np.append(logs, logs[-1])) - self.offset}
        units.interpolate({self.above[0]: 1, self.below[0]: -1}, np.append(logs, logs[-1] + 1), outputs)
        return units.layer()


def _dense_near_zero(scale: float, reach: float, count: int) -> np.ndarray:
    return scale * np.sinh(np.linspace(-1, 1, count) * math.asinh(reach / scale))


class _Units:
    """These are the hidden units of one feed-forward layer, as they are added."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.parts = list[tuple[np.ndarray, np.ndarray, np.ndarray]]()

    def interpolate(
        self, inputs: dict, knots: np.ndarray, outputs: dict[int, np.ndarray], off_at_query: float = 0.0
    ) -> None:
        """Add to some columns the broken lines through their values at `knots`, of a combination of others.

        Unit 0 is the constant. Each of the rest bends the line at one knot.
        """
        reads, writes = np.zeros((2, len(knots), self.width))
        reads[1:, list(inputs)] = list(inputs.values())
        reads[:, -1] = -off_at_query
        for column, values in outputs.items():
            writes[:, column] = values[0], *np.diff(np.diff(values) / np.diff(knots), prepend=0)
        self.parts.append((reads, np.append(1, -knots[:-1]), writes))

    def layer(self) -> FeedForward:
        reads, bias, writes = (
            torch.from_numpy(np.concatenate(each)) for each in zip(*self.parts, strict=True)
        )
        layer = FeedForward(self.width, len(bias), "relu").double().requires_grad_(False)
        layer.load_state_dict({"first": reads.T, "bias": bias, "second": writes})
        return layer
