"""The geometry of frames, and a mixture distribution fitted to a sample of them."""

import math
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from ...batching import slices
from ...inference.smc import TINY, Particles, log_sum_exp, systematic_ancestors
from ...kernels import Array, Backend

MAX_INDEX_DIM = 2

_LEAST_DISTANCE = 1e-7  # squared, between two frames; far above its rounding error

# The fitted mixture is drawn in strata. Each belongs to one part, in proportion to the parts' shares.
STRATA = 64
_UNIFORM_STRATA = 2  # which bound every importance weight
_MOST_PARTS = 16
_EQUAL_SHARE = 0.3  # divided equally among the parts, so that a small mode has a stratum too
_FRAMES_PER_ANGLE = 16  # that a part needs, on average, for its covariance
_FITTING_STEPS = 3
_WIDENING = 0.6  # of each covariance, over the root of the angles
_LEAST_VARIANCE = 1e-14
_ARRAYS_A_PART = 4  # of the frames' size, that its density takes


def angle_count(dim: int, index_dim: int) -> int:
    """Return the number of angles that fix a frame."""
    return index_dim * dim - index_dim * (index_dim + 1) // 2


def log_volume(dim: int, index_dim: int) -> float:
    """Return the log volume of the set of frames, with each angle measured in radians."""
    spheres = range(dim, dim - index_dim, -1)
    return sum(math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2) for size in spheres)


def _dot(left: Array, right: Array) -> Array:
    """Multiply over the axis of the coordinates, which is kept."""
    return (left * right).sum(-2)[..., None, :]


class GramSchmidt:
    """The orthonormal `frames` of vectors [B, p, d, N]. Standard normal vectors give uniform frames."""

    def __init__(self, vectors: Array) -> None:
        self._vectors = vectors
        self._lengths = _dot(vectors, vectors) ** 0.5
        self.frames = vectors / self._lengths
        if vectors.shape[1] == 2:
            first = self.frames[:, 0]
            self._overlap = _dot(first, vectors[:, 1])
            rest = vectors[:, 1] - first * self._overlap
            self._lengths[:, 1] = _dot(rest, rest) ** 0.5
            self.frames[:, 1] = rest / self._lengths[:, 1]

    def pull_back(self, gradient: Array) -> Array:
        """Turn a gradient in the frames into one in the vectors, in place."""
        gradient -= self.frames * _dot(self.frames, gradient)
        gradient /= self._lengths
        if gradient.shape[1] == 2:
            first = self.frames[:, 0]
            towards_first = _dot(first, gradient[:, 1])
            gradient[:, 1] -= first * towards_first
            rest = self.frames[:, 1] * self._lengths[:, 1]
            gradient[:, 0] -= (self._overlap * gradient[:, 1] + towards_first * rest) / self._lengths[:, 0]
        return gradient


def aligned(frames: Array, targets: Array) -> Array:
    """Return frames [B, p, d, N] with their columns swapped and negated so as to lie near the `targets`."""
    xp = array_namespace(frames)
    if frames.shape[1] == 2:
        swapped = xp.flip(frames, axis=1)
        is_nearer = abs(_dot(swapped, targets)).sum(1) > abs(_dot(frames, targets)).sum(1)
        frames = xp.where(is_nearer[:, None], swapped, frames)
    return xp.where(_dot(frames, targets) < 0, -frames, frames)


def padded(frames: Array) -> Array:
    """Return frames [B, p, d, N] with `MAX_INDEX_DIM` columns. A component ignores those that it lacks."""
    return frames[:, np.minimum(np.arange(MAX_INDEX_DIM), frames.shape[1] - 1)]


def closeness(frames: Array, others: Array) -> Array:
    """Compare frames [B, p, d, M] with N others, [B, M, N]: p if they differ only in signs and order."""
    overlaps = abs(frames.mT[:, :, None] @ others[:, None])
    return overlaps[:, 0, 0] if frames.shape[1] == 1 else array_namespace(frames).max(overlaps, axis=2).sum(1)


def log_emphasis(particles: Particles) -> Array:
    """Return how much more often than by its weight to choose each of the particles' "frames", [B, M].

    A light mode that lies far from the rest moves the mean, but a small plain sample would seldom show it.
    """
    frames = particles.state["frames"]
    weights = particles.in_runs(1).weights
    centre = ((frames * weights[:, None]) @ frames.mT).sum(1)  # the mean of UUᵀ
    overlaps = (frames * (centre[:, None] @ frames)).sum((1, 2))
    distances = frames.shape[1] - 2 * overlaps + (centre * centre).sum((1, 2))[:, None] + _LEAST_DISTANCE
    emphasis = (1 + distances / (weights @ distances[..., None])[:, 0]) ** 0.5
    return array_namespace(frames).log(emphasis / (weights @ emphasis[..., None])[:, 0])


def _angles(axes: Array, frames: Array) -> tuple[Array, Array]:
    """Place frames [B, p, d, N] around J centres, which are the first p rows of `axes` [B, J, d, d].

    The angles are tangents: of the span's tilts, and for a pair of twice its turn in the span. They take
    every real value, and are the same for frames that differ only in signs and order.

    Returns:
        The angles [B, J, D, N], and their log density [B, J, N] if the frames are uniform.
    """
    xp = array_namespace(frames)
    _, index_dim, dim, _ = frames.shape
    local = axes[:, :, None] @ frames[:, None]
    first, second = local[:, :, 0], local[:, :, -1]
    log_density = log_volume(index_dim, index_dim) - log_volume(dim, index_dim)
    if index_dim == 1:
        determinant = first[:, :, :1]
        angles = first[:, :, 1:] / determinant
    else:
        a, b, c, d = first[:, :, :1], second[:, :, :1], first[:, :, 1:2], second[:, :, 1:2]
        determinant = a * d - b * c
        tilts = first[:, :, 2:] * d - second[:, :, 2:] * c, second[:, :, 2:] * a - first[:, :, 2:] * b
        turn = xp.sign(determinant) * 2 * a * b / (a * a - b * b)
        angles = xp.concat([tilts[0] / determinant, tilts[1] / determinant, turn], axis=2)
        log_density = log_density - xp.log(math.pi * (1 + turn * turn))
    return angles, (log_density + dim * xp.log(abs(determinant)))[:, :, 0]


def _from_angles(angles: Array, index_dim: int, dim: int, uniforms: Array) -> Array:
    """Return frames [S, p, d, N] at `_angles` [S, D, N], on their centres' own axes.

    The `uniforms` [S, 3, N] choose the signs and the order of the columns.
    """
    xp = array_namespace(angles)
    strata, _, count = angles.shape
    tilts = angles[:, : index_dim * (dim - index_dim)].reshape(strata, index_dim, dim - index_dim, count)
    identity = xp.eye(index_dim, dtype=angles.dtype, device=angles.device)[..., None]
    centres = xp.broadcast_to(identity, (strata, index_dim, index_dim, count))
    frames = GramSchmidt(xp.concat([centres, tilts], axis=2)).frames
    if index_dim == 2:
        first, second = frames[:, 0], frames[:, 1]
        wanted = xp.atan(angles[:, -1:]) / 2 + xp.round(uniforms[:, 2:]) * (math.pi / 2)
        turn = xp.atan2(second[:, :1], first[:, :1]) - wanted
        cosine, sine = xp.cos(turn), xp.sin(turn)
        frames = xp.stack([cosine * first + sine * second, cosine * second - sine * first], axis=1)
    return xp.where(uniforms[:, :index_dim, None] < 0.5, -frames, frames)


@dataclass(frozen=True)
class _Students:
    """J Student's t distributions for each prompt. Their tails are heavy, to make up for a poor fit."""

    means: Array  # [B, J, D, 1]
    roots: Array  # [B, J, D, D], lower Cholesky factors of the scales

    @property
    def degrees(self) -> int:
        return max(3, self.means.shape[2] // 2)

    @property
    def log_volumes(self) -> Array:
        xp = array_namespace(self.roots)
        return xp.log(xp.linalg.diagonal(self.roots)).sum(-1)

    def weigh(self, points: Array) -> tuple[Array, Array]:
        """Return the log density of points [B, J, D, N], and the weights that keep a fit robust."""
        xp = array_namespace(points)
        size = points.shape[2]
        power = (self.degrees + size) / 2
        whitened = xp.linalg.inv(self.roots) @ (points - self.means)
        spread = 1 + (whitened * whitened).sum(2) / self.degrees
        constant = (
            math.lgamma(power) - math.lgamma(self.degrees / 2) - size / 2 * math.log(self.degrees * math.pi)
        )
        return (constant - self.log_volumes[..., None]) - power * xp.log(spread), 1 / spread


@dataclass(frozen=True)
class FrameMixture:
    """A mixture of Student's t in the angles around J centres, with a little of the uniform distribution.

    It gives U and -U the same density, so it tries the signs that its sample lacked.
    """

    backend: Backend
    index_dim: int
    axes: Array  # [B, J, d, d]
    parts: _Students
    owners: Array  # [B, S]: the part of each stratum that is not uniform

    @classmethod
    def fit(cls, backend: Backend, frames: Array) -> "FrameMixture":
        """Fit equally weighted frames by EM, from far-apart centres, so that a small mode gets a part."""
        xp = backend.xp
        prompts, index_dim, dim, count = frames.shape
        size = max(angle_count(dim, index_dim), 1)
        part_count = min(max(count // (_FRAMES_PER_ANGLE * size), 2), _MOST_PARTS)
        axes, members = _clusters(backend, frames, part_count)
        angles, log_uniform = _angles(axes, frames)
        identity = xp.eye(angles.shape[2], dtype=frames.dtype, device=frames.device)
        robust = 1 / (1 + (angles * angles).sum(2))
        typical = None  # variance along an angle, which stands in for the frames that a small part lacks
        for step in range(_FITTING_STEPS):
            weights = (members * robust)[:, :, None]
            weights = weights / (weights.sum(-1)[..., None] + TINY)
            means = angles @ weights.mT
            offsets = angles - means
            scales = (offsets * weights) @ offsets.mT
            sizes = members.sum(-1)
            if typical is None:
                typical = xp.vecdot(sizes, xp.linalg.trace(scales)) / (count * size)
            ridges = typical[:, None] * size / (sizes + 1) + _LEAST_VARIANCE
            parts = _Students(means, xp.linalg.cholesky(scales + ridges[..., None, None] * identity))
            if step < _FITTING_STEPS - 1:
                typical = xp.exp(2 * xp.vecdot(sizes, parts.log_volumes) / (count * size))
                log_density, robust = parts.weigh(angles)
                members = Particles((log_density - log_uniform + xp.log(sizes + 1)[..., None]).mT).weights.mT

        shares = (1 - _EQUAL_SHARE) * sizes / count + _EQUAL_SHARE / part_count
        owners = systematic_ancestors(shares, backend.full((prompts,), 0.5), STRATA - _UNIFORM_STRATA)
        widened = _Students(parts.means, parts.roots * math.sqrt(1 + _WIDENING / math.sqrt(size)))
        return cls(backend, index_dim, axes, widened, owners)

    def draw(self, keys: Array, count: int) -> Array:
        """Return `count` frames for each prompt, [B, p, d, count]. They take the `STRATA` in turn."""
        backend = self.backend
        xp = backend.xp
        prompts, strata = self.owners.shape
        dim = self.axes.shape[2]
        size = self.parts.means.shape[2]
        each = count // STRATA
        own = xp.arange(prompts, device=keys.device)[:, None], self.owners

        normals = backend.normals(keys, strata * (size + self.parts.degrees) * each).reshape(
            prompts, strata, -1, each
        )
        standard = normals[:, :, :size] / xp.mean(normals[:, :, size:] ** 2, axis=2, keepdims=True) ** 0.5
        angles = (self.parts.means[own] + self.parts.roots[own] @ standard).reshape(
            prompts * strata, size, each
        )
        uniforms = backend.uniforms(backend.derive(keys, -1), strata * 3 * each).reshape(-1, 3, each)
        local = _from_angles(angles, self.index_dim, dim, uniforms).reshape(prompts, strata, -1, dim, each)
        fitted = xp.moveaxis(self.axes[own].mT[:, :, None] @ local, 1, -1)

        vectors = backend.normals(backend.derive(keys, -2), self.index_dim * dim * each * _UNIFORM_STRATA)
        uniform = GramSchmidt(vectors.reshape(*fitted.shape[:3], -1)).frames.reshape(*fitted.shape[:4], -1)
        return xp.concat([fitted, uniform], axis=-1).reshape(*fitted.shape[:3], count)

    def log_density(self, frames: Array) -> Array:
        """Return the log density of frames [B, p, d, N] with respect to the uniform distribution, [B, N]."""
        xp = self.backend.xp
        numbers = xp.arange(self.axes.shape[1], device=frames.device)[:, None]
        log_shares = xp.log(xp.astype(self.owners[:, None] == numbers, xp.float64).sum(2) / STRATA)

        def of_some(some: Array) -> Array:
            angles, log_uniform = _angles(self.axes, some)
            log_fitted = log_sum_exp(
                self.parts.weigh(angles)[0] - log_uniform + log_shares[..., None], axis=1
            )
            return xp.logaddexp(log_fitted, xp.full_like(log_fitted, math.log(_UNIFORM_STRATA / STRATA)))

        values = _ARRAYS_A_PART * len(numbers) * math.prod(frames.shape[:3])
        parts = slices(frames.shape[3], self.backend.budget // values)
        return xp.concat([of_some(frames[..., part]) for part in parts], axis=1)


def _clusters(backend: Backend, frames: Array, count: int) -> tuple[Array, Array]:
    """Group frames around far-apart ones. Return each group's axes [B, J, d, d] and members [B, J, N]."""
    xp = backend.xp
    centres = [frames[..., :1]]
    rows = [closeness(centres[0], frames)]
    nearest = rows[0]
    for _ in range(count - 1):
        centres.append(backend.take(frames, xp.argmin(nearest, axis=2)))
        rows.append(closeness(centres[-1], frames))
        nearest = xp.maximum(nearest, rows[-1])
    group = xp.argmax(xp.concat(rows, axis=1), axis=1)
    members = xp.astype(group[:, None] == xp.arange(count, device=frames.device)[:, None], xp.float64)
    seeds = xp.concat(centres, axis=-1)
    sums = seeds + aligned(frames, backend.take(seeds, group)) @ members.mT[:, None]
    return xp.linalg.qr(xp.permute_dims(sums, (0, 3, 2, 1)), mode="complete")[0].mT, members
