"""The kernels on torch tensors, on any device with float64. `Kernels` documents each."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from ..threads import serial_blas, slices
from .counter import UNIT, derive, grid_point
from .stationary import correlation
from .sums import weighted_sums
from .truncated import NODE_WEIGHTS, NODES, draw_truncated, matched_site, window

_ARRAYS_A_JOB = 48  # room for this many arrays of a job's largest size


class TorchKernels:
    xp: Any = array_api_compat.torch

    def __init__(self, device: str, fused: bool = False) -> None:
        """With `fused`, the elementwise chains go through `torch.compile`."""
        try:
            self.device = torch.empty(0, dtype=torch.float64, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"device {device!r} is not available, or has no float64: {error}") from error
        self.job_values = _job_values(self.device)
        self._fuse: Callable[[Any], Any] = _compiled if fused else lambda function: function
        self._constants: dict[int, tuple[np.ndarray, Tensor]] = {}

    def put(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.array(array, order="C", copy=None), device=self.device)

    def constant(self, array: np.ndarray) -> Tensor:
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self.put(array)
        return self._constants[id(array)][1]

    def get(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def job_count(self) -> int:
        return 1

    def map_jobs(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        with serial_blas():
            return [function(job) for job in jobs]

    def uniforms(self, keys: Tensor, count: int) -> Tensor:
        return (grid_point(keys[..., None], torch.arange(count, device=keys.device)).double() + 0.5) * UNIT

    def normals(self, keys: Tensor, count: int) -> Tensor:
        return torch.special.ndtri(self.uniforms(keys, count))

    def series_values(self, coefficients: Tensor, t: Tensor, table: Tensor, level: int) -> Tensor:
        return self._fuse(_series_values)(coefficients, t, table, level)

    def translate_values(self, t: Tensor, table: Tensor, level: int) -> Tensor:
        places, values = _taps(t, table, level)
        return t.new_zeros(*t.shape, 2**level + table.shape[1] - 1).scatter_(-1, places, values)

    def gram(self, t: Tensor, y: Tensor, table: Tensor, level: int, period: int) -> Tensor:
        prompts, n, dim = t.shape
        out = t.new_zeros(prompts, period**dim + y.shape[2], period**dim + y.shape[2])
        for part in slices(n, self.job_values // (prompts * (period + table.shape[1]) ** dim)):
            places, values = _taps(t[:, part], table, level)
            folded = t.new_zeros(*places.shape[:-1], period).scatter_add_(-1, places % period, values)
            rows = torch.cat([_tensor_product(folded), y[:, part]], dim=-1)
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
        return self._fuse(_match_sites)(state, ranges, self.constant(NODES), self.constant(NODE_WEIGHTS))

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
            draw, log_weight = self._fuse(_draw_coordinate)(*(each.contiguous() for each in given))
            log_weights += log_weight
            draws[:, index] = draw
            draws[:, start:index].addcmul_(factor[:, start:index, index, None], draw[:, None])

    def correlations(self, left: Tensor, right: Tensor, smoothness: float) -> Tensor:
        distances = torch.cdist(left, right, compute_mode="donot_use_mm_for_euclid_dist")
        return correlation(distances.square_(), smoothness)

    def pool_moments(self, pool: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        prompts, dim = len(factors), pool.shape[1]
        reference, sums = pool.new_full((prompts,), -torch.inf), pool.new_zeros(prompts, (dim + 1) ** 2)
        for part in slices(len(pool), self.job_values // ((prompts + dim) * (dim + 1))):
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
        for part in slices(y.shape[1], self.job_values // per_point):
            errors += self._fuse(_squared_errors)(
                _tensor_product(examples[:, part]) @ coefficients.T, y[:, part]
            )
        values = (
            _tensor_product(queries[:, part]) @ coefficients.T
            for part in slices(queries.shape[1], self.job_values // per_point)
        )
        return weighted_sums(errors * (-0.5 / noise**2), values, best)

    def weigh_projected(
        self, functions: Any, x: Tensor, y: Tensor, x_query: Tensor, noise: float, best: Tensor
    ) -> Tensor:
        coefficients, directions, table, level = functions
        step = self.job_values // (len(y) * len(directions) * table.shape[1] ** directions.shape[2])

        def values(points: Tensor) -> Tensor:
            t = (points.flatten(0, 1) @ directions + 1) / 2
            return self.series_values(coefficients, t, table, level).T.unflatten(0, points.shape[:2])

        errors = y.new_zeros(len(y), len(directions))
        for part in slices(y.shape[1], step):
            errors += self._fuse(_squared_errors)(values(x[:, part]), y[:, part])
        at_queries = (values(x_query[:, part]) for part in slices(x_query.shape[1], step))
        return weighted_sums(errors * (-0.5 / noise**2), at_queries, best)

    def direction_evidence(
        self, frames: Tensor, x: Tensor, y: Tensor, table: Tensor, priors: Tensor, precisions: Tensor
    ) -> Tensor:
        (prompts, _, _, count), size, out = frames.shape, priors.shape[1], []
        table = table[..., : size - 1].contiguous()
        for part in slices(count, self.job_values // (prompts * size * max(y.shape[1], size * len(priors)))):
            features = self._fuse(_link_features)(frames[..., part].contiguous(), x, y, table)
            matrices = (features.mT @ features)[:, None] * precisions[:, None, None, None] + priors[:, None]
            matrices[..., -1, -1] += 1  # keeps the last pivot positive when the fit is exact
            pivots = torch.linalg.cholesky_ex(matrices).L.diagonal(dim1=-2, dim2=-1)
            out.append(-pivots[..., :-1].log().sum(-1) - 0.5 * (pivots[..., -1] ** 2 - 1))
        return torch.cat(out, dim=-1)


def _match_sites(state: Tensor, ranges: Tensor, nodes: Tensor, weights: Tensor) -> Tensor:
    (mean, variance, slope, site), (low, high) = state.unbind(), ranges.unbind()
    cavity, middle, half, linear, quadratic = window(mean, variance, slope, site, low, high)
    density = (nodes * (linear[..., None] + nodes * quadratic[..., None])).exp() * weights
    first, second = ((density * nodes**power).sum(-1) / density.sum(-1) for power in (1, 2))
    return torch.stack(matched_site(mean, variance, slope, high - low, cavity, middle, half, first, second))


def _draw_coordinate(settings: Tensor, pivot: Tensor, pull: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    precision, slope, low, high = settings[..., None].unbind(1)
    draw, log_weight = draw_truncated(precision, slope - pivot[:, None] * pull, low, high, uniform)
    return draw, log_weight - 0.5 * pull * pull


def _squared_errors(values: Tensor, y: Tensor) -> Tensor:
    return (values - y[..., None]).square_().sum(1)


def _series_values(coefficients: Tensor, t: Tensor, table: Tensor, level: int) -> Tensor:
    places, values = _taps(t, table, level)
    flat = places[..., 0, :]
    for axis in range(1, t.shape[-1]):
        flat = (flat[..., :, None] * (2**level + table.shape[1] - 1) + places[..., axis, None, :]).flatten(-2)
    return (coefficients.gather(1, flat.flatten(1)).view(flat.shape) * _tensor_product(values)).sum(-1)


def _link_features(frames: Tensor, x: Tensor, y: Tensor, table: Tensor) -> Tensor:
    """The table at each frame's projections, with y as a last feature: [B, N, n, features + 1]."""
    cells, rows = len(table) - 1, table.flatten(0, -2)
    scaled = (x[:, None] @ frames + 1).mT * (cells / 2)  # [B, p, N, n]
    cell = scaled.long().clamp_(0, cells - 1)
    inside, corner = (scaled - cell)[..., None], cell[:, 0]

    def along_last_axis(corner: Tensor) -> Tensor:
        return torch.lerp(embedding(corner, rows), embedding(corner + 1, rows), inside[:, -1])

    if frames.shape[1] == 1:
        features = along_last_axis(corner)
    else:
        corner = corner * (cells + 1) + cell[:, 1]
        features = torch.lerp(along_last_axis(corner), along_last_axis(corner + cells + 1), inside[:, 0])
    return torch.cat([features, y[:, None, :, None].expand(*features.shape[:-1], 1)], dim=-1)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)


def _job_values(device: torch.device) -> int:
    if device.type != "cuda":
        return 2**21
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(2**28, (torch.cuda.mem_get_info(device)[0] + idle) // (8 * _ARRAYS_A_JOB))


def _taps(t: Tensor, table: Tensor, level: int) -> tuple[Tensor, Tensor]:
    """The positions and values of the non-zero translates at each coordinate: both [*t.shape, W]."""
    steps, scaled = len(table) - 1, t * 2**level
    cell = scaled.long().clamp_(0, 2**level - 1)
    offset = (scaled - cell) * steps
    row = offset.long().clamp_(0, steps - 1)
    values = torch.lerp(table[row], table[row + 1], (offset - row)[..., None])
    return cell[..., None] + torch.arange(table.shape[1], device=t.device), values


def _tensor_product(values: Tensor) -> Tensor:
    """[..., d, S] to [..., S^d]."""
    product = values[..., 0, :]
    for axis in range(1, values.shape[-2]):
        product = (product[..., :, None] * values[..., axis, None, :]).flatten(-2)
    return product
