"""Moving orthonormal frames, and a mixture distribution fitted to a cloud of them."""

import math
from dataclasses import dataclass

from ...kernels import Array, Backend
from ...kernels.counter import derive
from ..weights import Weights

_CELLS = 6  # local parts of the mixture, beside one for the whole cloud and one that is uniform


def dot(left: Array, right: Array) -> Array:
    """Over the axis of the coordinates, which is kept."""
    return (left * right).sum(-2)[..., None, :]


def orthonormal(vectors: Array, turn: Array) -> Array:
    """Gram-Schmidt in place on [B, p, d, N]; a pair is then turned in its plane by the angles `turn`."""
    first = vectors[:, 0]
    first /= dot(first, first) ** 0.5
    if vectors.shape[1] == 2:
        second = vectors[:, 1]
        second -= first * dot(first, second)
        second /= dot(second, second) ** 0.5
        cosine, sine = (turn / dot(turn, turn) ** 0.5)[:, :1], (turn / dot(turn, turn) ** 0.5)[:, 1:]
        vectors[:, 0], vectors[:, 1] = cosine * first + sine * second, cosine * second - sine * first
    return vectors


def pick(xp: Array, values: Array, positions: Array) -> Array:
    """Particles of [B, ..., N] at `positions` [B, M]."""
    starts = xp.arange(0, math.prod(values.shape), values.shape[-1], device=positions.device)
    flat = starts.reshape(len(values), -1, 1) + positions[:, None]
    return values.reshape(-1)[flat].reshape(*values.shape[:-1], positions.shape[1])


def rotate_locally(kernels: Backend, frames: Array, cloud: Array, scale: Array, keys: Array) -> Array:
    """A symmetric random-walk proposal, shaped like the cloud.

    It turns each frame by a fraction of the rotation between two columns picked from the cloud. The
    rotation is a product of two reflections, and taking them in the other order undoes it.
    """
    xp, (prompts, index_dim, dim, count) = kernels.xp, frames.shape
    uniforms = xp.reshape(kernels.uniforms(keys, 3 * count), (prompts, 3, count))
    columns = xp.reshape(xp.moveaxis(cloud, 1, 2), (prompts, dim, -1))
    one = pick(xp, columns, xp.astype(uniforms[:, 0] * columns.shape[-1], xp.int64))
    others = pick(xp, cloud, xp.astype(uniforms[:, 1] * cloud.shape[-1], xp.int64))
    other, overlap = others[:, 0], dot(one, others[:, 0])
    if index_dim == 2:
        rival = dot(one, others[:, 1])
        closer = xp.abs(rival) > xp.abs(overlap)
        other, overlap = xp.where(closer, others[:, 1], other), xp.where(closer, rival, overlap)
    other = xp.where(overlap < 0, -other, other)
    # The cube spreads the steps over scales, and its sign makes the proposal symmetric.
    signed = 2 * uniforms[:, 2:] - 1
    middle, step = one + other, (one - other) * (scale[:, None, None] * signed * (0.2 + signed * signed))
    for normal in ((middle - step)[:, None], (middle + step)[:, None]):
        frames = frames - normal * (2 * dot(normal, frames) / dot(normal, normal))
    return frames


@dataclass(frozen=True)
class FrameMixture:
    """A mixture of angular central Gaussians: the spans of Gaussian vectors, in a uniform orientation.

    Near a mode each part is a Cauchy distribution, so its tails are defensive, and it gives U and -U
    the same density.
    """

    kernels: Backend
    shares: Array  # [B, J]
    roots: Array  # [B, J, d, d], upper Cholesky factors of the covariances

    @classmethod
    def uniform(cls, kernels: Backend, like: Array, dim: int) -> "FrameMixture":
        xp = kernels.xp
        shares = xp.ones((len(like), 1), dtype=xp.float64, device=like.device)
        return cls(
            kernels, shares, shares[..., None, None] * xp.eye(dim, dtype=xp.float64, device=like.device)
        )

    @classmethod
    def fit(cls, kernels: Backend, cloud: Array) -> "FrameMixture":
        """Split an equally weighted cloud among far-apart centres, so that a small mode gets its own."""
        xp, (prompts, index_dim, dim, count) = kernels.xp, cloud.shape
        outer = xp.reshape((cloud[:, :, :, None] * cloud[:, :, None]).sum(1), (prompts, dim * dim, count))
        centre, closeness = outer[..., :1], []
        for _ in range(_CELLS):
            closeness.append(centre.mT @ outer)
            centre = pick(xp, outer, xp.argmin(xp.max(xp.concat(closeness, axis=1), axis=1), axis=1)[:, None])
        nearest = xp.argmax(xp.concat(closeness, axis=1), axis=1)[:, None]
        parts = xp.arange(_CELLS + 1, device=cloud.device)[:, None]
        members = xp.astype((nearest == parts) | (parts == _CELLS), xp.float64)
        sizes = members.sum(-1)
        scatter = members @ outer.mT / (sizes[..., None] + 1e-9)
        # For a tight cell, p - |scatter|² is twice its variance across the sphere.
        widths = xp.clip(index_dim - (scatter * scatter).sum(-1), 0.0, None) / (
            2 * index_dim * max(dim - index_dim, 1)
        )
        typical = (widths * sizes)[:, :_CELLS].sum(1)[:, None] / count + 1e-3 * widths[:, _CELLS:] + 1e-14
        ridge = xp.concat([typical * (0.02 + dim / (sizes + 1)), xp.ones_like(typical)], axis=1)
        scatter = xp.reshape(xp.concat([scatter, 0 * scatter[:, :1]], axis=1), (-1, dim, dim))
        roots = kernels.cholesky(scatter, xp.reshape(ridge, (-1, 1)) + 0 * scatter[:, 0])
        shares = xp.concat(
            [0.6 * sizes[:, :_CELLS] / count + 0.12 / _CELLS, 0.26 + 0 * typical, 0.02 + 0 * typical], axis=1
        )
        return cls(kernels, shares, xp.reshape(roots, (prompts, -1, dim, dim)))

    def draw(self, keys: Array, index_dim: int, count: int) -> Array:
        xp, (prompts, _, dim, _) = self.kernels.xp, self.roots.shape
        normals = xp.reshape(self.kernels.normals(keys, (index_dim * dim + 2) * count), (prompts, -1, count))
        uniforms = self.kernels.uniforms(derive(keys, -1), count)
        part = (uniforms[:, None] > xp.cumulative_sum(self.shares, axis=1)[:, :-1, None]).sum(1)
        vectors = xp.reshape(normals[:, 2:], (prompts, index_dim, dim, 1, count))
        return orthonormal(
            (pick(xp, xp.moveaxis(self.roots, 1, -1), part)[:, None] * vectors).sum(2), normals[:, :2]
        )

    def log_density(self, frames: Array) -> Array:
        """With respect to the uniform distribution: [B, N]."""
        xp, (prompts, parts, dim, _), index_dim = self.kernels.xp, self.roots.shape, frames.shape[1]
        inverse = self.kernels.invert_upper(xp.reshape(self.roots, (-1, dim, dim))).mT
        whitened = xp.reshape(inverse, (prompts, 1, parts * dim, dim)) @ frames
        whitened = xp.reshape(whitened, (prompts, index_dim, parts, dim, -1))
        volume = dot(whitened[:, 0], whitened[:, 0])
        if index_dim == 2:
            rest = whitened[:, 1] - whitened[:, 0] * (dot(whitened[:, 0], whitened[:, 1]) / volume)
            volume = volume * dot(rest, rest)
        constants = xp.log(self.shares) - index_dim * xp.log(xp.linalg.diagonal(self.roots)).sum(-1)
        return Weights.from_log(constants[..., None] - dim / 2 * xp.log(volume[:, :, 0]), axis=1).log_total


def log_volume(dim: int, index_dim: int) -> float:
    """Of the set of frames, with each free angle measured in radians."""
    return sum(
        math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
        for size in range(dim, dim - index_dim, -1)
    )
