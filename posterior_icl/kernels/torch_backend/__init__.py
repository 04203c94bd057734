"""The kernels on torch tensors, on any device with float64. `Backend` documents each."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...batching import CPU_BUDGET, slices
from ...threads import serial_blas
from ..counter import UNIT, derive, grid_point
from ..stationary import correlation
from ..sums import NEGLIGIBLE, weighted_sums
from ..truncated import NODE_WEIGHTS, NODES
from . import chains, labels, networks, trees

_ARRAYS_A_JOB = 48  # room for this many arrays of a job's largest size


class TorchBackend:
    xp: Any = array_api_compat.torch
    labels: Any = labels
    networks: Any = networks
    trees: Any = trees

    def __init__(self, device: str, fused: bool = False) -> None:
        """With `fused`, the elementwise chains go through `torch.compile`."""
        try:
            self.device = torch.empty(0, dtype=torch.float64, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"device {device!r} is not available, or has no float64: {error}") from error
        self.budget = _budget(self.device)
        self._fuse: Callable[[Any], Any] = _compiled if fused else lambda function: function
        self._constants: dict[int, tuple[np.ndarray, Tensor]] = {}

    def put(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.array(array, order="C", copy=None), device=self.device)

    def constant(self, array: np.ndarray) -> Tensor:
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self.put(array)
        return self._constants[id(array)][1]

    def get(self, array: Any) -> np.ndarray:
        return array.cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)

    def full(self, shape: tuple[int, ...], value: float) -> Tensor:
        return torch.full(shape, value, dtype=torch.float64, device=self.device)

    def job_count(self) -> int:
        return 1

    def map_jobs(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        with serial_blas():
            return [function(job) for job in jobs]

    def derive(self, keys: Tensor, positions: Any) -> Tensor:
        return derive(keys, positions)

    def take(self, values: Tensor, positions: Tensor) -> Tensor:
        spread = positions.reshape(len(positions), *[1] * (values.ndim - 2), -1)
        return values.gather(-1, spread.expand(*values.shape[:-1], -1))

    def uniforms(self, keys: Tensor, count: int) -> Tensor:
        return (grid_point(keys[..., None], torch.arange(count, device=keys.device)).double() + 0.5) * UNIT

    def normals(self, keys: Tensor, count: int) -> Tensor:
        return torch.special.ndtri(self.uniforms(keys, count))

    def translate_values(self, t: Tensor, table: Tensor, level: int) -> Tensor:
        places, values = chains.taps(t, table, level)
        return t.new_zeros(*t.shape, 2**level + table.shape[1] - 1).scatter_(-1, places, values)

    def gram(self, t: Tensor, y: Tensor, table: Tensor, level: int, period: int) -> Tensor:
        prompts, n, dim = t.shape
        out = t.new_zeros(prompts, period**dim + y.shape[2], period**dim + y.shape[2])
        for part in slices(n, self.budget // (prompts * (period + table.shape[1]) ** dim)):
            places, values = chains.taps(t[:, part], table, level)
            folded = t.new_zeros(*places.shape[:-1], period).scatter_add_(-1, places % period, values)
            rows = torch.cat([chains.tensor_product(folded), y[:, part]], dim=-1)
            out.baddbmm_(rows.mT, rows)
        return out

    def cholesky(self, matrices: Tensor, diagonal: Tensor) -> Tensor:
        shifted = matrices.clone()
        shifted.diagonal(dim1=-2, dim2=-1).add_(diagonal)
        lower, status = torch.linalg.cholesky_ex(shifted)
        return lower.mT.masked_fill_(status[:, None, None] != 0, torch.nan)

    def solve(self, factors: Tensor, vectors: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(factors, self.whiten(factors, vectors).mT, upper=True).mT

    def whiten(self, factors: Tensor, vectors: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(factors.mT, vectors.mT, upper=False).mT

    def scatter_sum(self, values: Tensor, cells: Tensor, size: int) -> Tensor:
        return values.new_zeros(len(values), size).index_add_(1, cells.flatten(), values)

    def invert_upper(self, factors: Tensor) -> Tensor:
        identity = torch.eye(factors.shape[-1], dtype=factors.dtype, device=factors.device)
        return torch.linalg.solve_triangular(factors, identity, upper=True)

    def match_sites(self, state: Tensor, ranges: Tensor) -> Tensor:
        return self._fuse(chains.match_sites)(
            state, ranges, self.constant(NODES), self.constant(NODE_WEIGHTS)
        )

    def draw_block(
        self,
        factor: Tensor,
        coordinates: Tensor,
        start: int,
        stop: int,
        keys: Tensor,
        particles: int,
        draws: Tensor,
        log_weights: Tensor,
    ) -> None:
        block_keys = derive(keys[:, None], torch.arange(start, stop, device=keys.device))
        half = self.uniforms(block_keys, draws.shape[2] // 2).unflatten(2, (-1, particles // 2))
        uniforms = torch.cat([half, 1 - half], dim=-1).flatten(2)
        for index in reversed(range(start, stop)):
            given = (
                coordinates[:, :, index],
                factor[:, index, index],
                draws[:, index],
                uniforms[:, index - start],
            )
            draw, log_weight = self._fuse(chains.draw_coordinate)(*(each.contiguous() for each in given))
            log_weights += log_weight
            draws[:, index] = draw
            draws[:, start:index].addcmul_(factor[:, start:index, index, None], draw[:, None])

    def correlations(self, left: Tensor, right: Tensor, smoothness: float) -> Tensor:
        distances = torch.cdist(left, right, compute_mode="donot_use_mm_for_euclid_dist")
        return correlation(distances.square_(), smoothness)

    def pool_moments(self, pool: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        prompts = len(factors)
        dim = pool.shape[1]
        reference = pool.new_full((prompts,), -torch.inf)
        sums = pool.new_zeros(prompts, (dim + 1) ** 2)
        for part in slices(len(pool), self.budget // ((prompts + dim) * (dim + 1))):
            tasks = pad(pool[part], (0, 1), value=-1.0)
            log_weights = (factors @ tasks.T).square_().sum(1).mul_(-0.5)
            best = torch.maximum(reference, log_weights.amax(1))
            products = (tasks[:, :, None] * tasks[:, None]).flatten(1)
            sums = torch.addmm(
                sums * (reference - best).exp()[:, None], (log_weights - best[:, None]).exp_(), products
            )
            reference = best
        return reference, sums.view(prompts, dim + 1, dim + 1).triu()

    def locate(self, t: Tensor, table: Tensor, level: int) -> Tensor:
        return self.translate_values(t, table, level)

    def as_located(self, features: Tensor) -> Tensor:
        return features[:, :, None]

    def weigh(
        self, coefficients: Tensor, examples: Tensor, y: Tensor, queries: Tensor, noise: float, best: Tensor
    ) -> Tensor:
        per_point = len(y) * sum(coefficients.shape)
        errors = y.new_zeros(len(y), len(coefficients))
        for part in slices(y.shape[1], self.budget // per_point):
            errors += self._fuse(chains.squared_errors)(
                chains.tensor_product(examples[:, part]) @ coefficients.T, y[:, part]
            )
        log_likelihoods = errors * (-0.5 / noise**2)
        floor = torch.maximum(log_likelihoods.amax(1), best)[:, None] - NEGLIGIBLE
        alive = ~(log_likelihoods < floor).all(0)
        alive[0] = True  # the sums need a term, however small
        survivors = coefficients[alive].T
        parts = slices(queries.shape[1], self.budget // (len(y) * sum(survivors.shape)))
        values = (chains.tensor_product(queries[:, part]) @ survivors for part in parts)
        return weighted_sums(log_likelihoods[:, alive], values, best)

    def weigh_projected(
        self, functions: Any, x: Tensor, y: Tensor, x_query: Tensor, noise: float, best: Tensor
    ) -> Tensor:
        _, directions, table, _ = functions
        room = self.budget // table.shape[1] ** directions.shape[2]
        parts = slices(len(y), room // (2 * len(directions)))
        return torch.cat(
            [self._weigh_pairs(functions, x[it], y[it], x_query[it], noise, best[it]) for it in parts]
        )

    def _weigh_pairs(
        self, functions: Any, x: Tensor, y: Tensor, x_query: Tensor, noise: float, best: Tensor
    ) -> Tensor:
        """Each pair of a prompt and a draw is dropped once the examples so far show it to be hopeless."""
        coefficients, directions, table, level = functions
        room = self.budget // table.shape[1] ** directions.shape[2]
        rate = 0.5 / noise**2
        pairs = torch.arange(len(y) * len(directions), device=y.device)
        prompt = pairs // len(directions)
        draw = pairs % len(directions)
        deficit = y.new_zeros(len(pairs))

        def values(points: Tensor) -> Tensor:
            t = ((points[prompt, :, :, None] * directions[draw, None]).sum(2) + 1) / 2
            return self._fuse(chains.series_values)(coefficients, draw, t, table, level)

        start = 0
        while start < y.shape[1] and len(prompt):
            part = slice(start, start := start + max(1, min(start, room // len(prompt))))
            deficit += rate * (values(x[:, part]) - y[prompt, part]).square_().sum(1)
            alive = (~(deficit > NEGLIGIBLE - best[prompt])).nonzero()[:, 0]
            prompt = prompt[alive]
            draw = draw[alive]
            deficit = deficit[alive]
        reference = best.scatter_reduce(0, prompt, -deficit, "amax")
        alive = (~(deficit > NEGLIGIBLE - reference[prompt])).nonzero()[:, 0]
        prompt, draw, weights = prompt[alive], draw[alive], (-deficit - reference[prompt])[alive, None].exp()

        def total(terms: Tensor) -> Tensor:
            return terms.new_zeros(len(y), terms.shape[1]).index_add_(0, prompt, weights * terms)

        at_queries = (
            values(x_query[:, part]) for part in slices(x_query.shape[1], room // (len(prompt) + 1))
        )
        moments = [(total(each), total(each * each)) for each in at_queries]
        firsts, seconds = ([pair[order] for pair in moments] for order in (0, 1))
        return torch.cat(
            [reference[:, None], total(torch.ones_like(weights)), total(weights), *firsts, *seconds], dim=1
        )

    def direction_evidence(
        self,
        frames: Tensor,
        x: Tensor,
        y: Tensor,
        table: Tensor,
        priors: Tensor,
        precisions: Tensor,
        constants: Tensor,
        with_force: bool,
    ) -> tuple[Tensor, Tensor]:
        prompts, _, _, count = frames.shape
        size = priors.shape[1]
        out = frames.new_empty(prompts, len(priors), count)
        force = frames.new_empty(prompts if with_force else 0, *frames.shape[1:])
        table = table.movedim(0, -2).flatten(-2)[..., : size - 1].contiguous()
        for part in slices(count, self.budget // (prompts * size * max(y.shape[1], size * len(priors)))):
            features, slopes = self._fuse(chains.link_features)(frames[..., part].contiguous(), x, y, table)
            matrices = (features.mT @ features)[:, None] * precisions[:, None, None, None] + priors[:, None]
            matrices[..., -1, -1] += 1  # keeps the last pivot positive when the fit is exact
            roots = torch.linalg.cholesky_ex(matrices).L
            pivots = roots.diagonal(dim1=-2, dim2=-1)
            out[..., part] = (
                constants[:, None] - pivots[..., :-1].log().sum(-1) - (pivots[..., -1] ** 2 - 1) / 2
            )
            if with_force:
                fits = torch.linalg.solve_triangular(
                    roots[..., :-1, :-1].mT, roots[..., -1:, :-1].mT, upper=True
                )
                shares = out[..., part].softmax(1)
                force[..., part] = chains.link_force(features, slopes, fits, shares, precisions, x)
        return out, force


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_BUDGET
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(2**28, (torch.cuda.mem_get_info(device)[0] + idle) // (8 * _ARRAYS_A_JOB))
