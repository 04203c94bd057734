"""Moving frames, and a mixture distribution fitted to a sample of them."""

import math
from dataclasses import dataclass

from ...inference.smc import log_sum_exp
from ...kernels import Array, Backend

MAX_INDEX_DIM = 2

_LEAST_STEP = 0.2  # a random walk's step is u (this + u²) for a uniform u, which spreads it over scales

# The fitted mixture has local parts, one for the whole sample and one that is uniform.
_LOCAL_PARTS = 6
_SHARE_BY_SIZE = 0.6  # divided among the local parts by their particles
_SHARE_BY_PART = 0.12  # and equally, so that a small mode is not starved
_SHARE_OF_WHOLE = 0.26
_SHARE_OF_UNIFORM = 0.02  # which bounds every importance weight
_LEAST_RIDGE = 0.02  # of the typical width, added to each part; one with few particles gets more
_LEAST_WIDTH = 1e-3  # of the whole sample's, for when every local part is a single point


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


def _orthonormal(vectors: Array, turn: Array) -> Array:
    """Apply Gram-Schmidt in place to [B, p, d, N], and turn a pair in its plane towards `turn` [B, 2, N]."""
    first = vectors[:, 0]
    first /= _dot(first, first) ** 0.5
    if vectors.shape[1] == 2:
        second = vectors[:, 1]
        second -= first * _dot(first, second)
        second /= _dot(second, second) ** 0.5
        unit = turn / _dot(turn, turn) ** 0.5
        cosine, sine = unit[:, :1], unit[:, 1:]
        vectors[:, 0], vectors[:, 1] = cosine * first + sine * second, cosine * second - sine * first
    return vectors


def rotate_locally(backend: Backend, frames: Array, sample: Array, scale: Array, keys: Array) -> Array:
    """Return a symmetric random-walk proposal for each frame, shaped like the frames of `sample`.

    It turns a frame by a fraction of the rotation between two columns picked from the sample. The rotation
    is a product of two reflections, and taking them in the other order undoes it.
    """
    xp = backend.xp
    prompts, index_dim, dim, count = frames.shape
    uniforms = backend.uniforms(keys, 3 * count).reshape(prompts, 3, count)
    columns = xp.moveaxis(sample, 1, 2).reshape(prompts, dim, -1)
    one = backend.take(columns, xp.astype(uniforms[:, 0] * columns.shape[-1], xp.int64))
    others = backend.take(sample, xp.astype(uniforms[:, 1] * sample.shape[-1], xp.int64))
    other = others[:, 0]
    overlap = _dot(one, other)
    if index_dim == 2:
        second_overlap = _dot(one, others[:, 1])
        is_closer = xp.abs(second_overlap) > xp.abs(overlap)
        other = xp.where(is_closer, others[:, 1], other)
        overlap = xp.where(is_closer, second_overlap, overlap)
    other = xp.where(overlap < 0, -other, other)
    signed = 2 * uniforms[:, 2:] - 1  # its sign makes the proposal symmetric
    step = (one - other) * (scale[:, None, None] * signed * (_LEAST_STEP + signed * signed))
    middle = one + other
    for normal in ((middle - step)[:, None], (middle + step)[:, None]):
        frames = frames - normal * (2 * _dot(normal, frames) / _dot(normal, normal))
    return frames


@dataclass(frozen=True)
class FrameMixture:
    """A mixture of angular central Gaussians: the spans of Gaussian vectors, in a uniform orientation.

    Near a mode each part is a Cauchy distribution, so its tails are defensive, and it gives U and -U
    the same density.
    """

    backend: Backend
    shares: Array  # [B, J]
    roots: Array  # [B, J, d, d], upper Cholesky factors of the covariances

    @classmethod
    def uniform(cls, backend: Backend, prompts: int, dim: int) -> "FrameMixture":
        shares = backend.full((prompts, 1), 1.0)
        identity = backend.xp.eye(dim, dtype=shares.dtype, device=shares.device)
        return cls(backend, shares, shares[..., None, None] * identity)

    @classmethod
    def fit(cls, backend: Backend, frames: Array) -> "FrameMixture":
        """Split equally weighted frames among far-apart centres, so that a small mode gets its own part."""
        xp = backend.xp
        prompts, index_dim, dim, count = frames.shape
        projectors = (frames[:, :, :, None] * frames[:, :, None]).sum(1).reshape(prompts, dim * dim, count)
        nearest = _nearest_centres(backend, projectors)
        parts = xp.arange(_LOCAL_PARTS + 1, device=frames.device)[:, None]
        members = xp.astype((nearest == parts) | (parts == _LOCAL_PARTS), xp.float64)
        sizes = members.sum(-1)
        scatter = members @ projectors.mT / (sizes[..., None] + 1e-9)

        # For a tight part, p - |scatter|² is twice its variance across the sphere.
        across = 2 * index_dim * max(dim - index_dim, 1)
        widths = xp.clip(index_dim - (scatter * scatter).sum(-1), 0.0, None) / across
        typical = (widths * sizes)[:, :_LOCAL_PARTS].sum(1)[:, None] / count
        typical = typical + _LEAST_WIDTH * widths[:, _LOCAL_PARTS:] + 1e-14
        ones = xp.ones_like(typical)
        ridge = xp.concat([typical * (_LEAST_RIDGE + dim / (sizes + 1)), ones], axis=1)
        scatter = xp.concat([scatter, 0 * scatter[:, :1]], axis=1).reshape(-1, dim, dim)
        roots = backend.cholesky(scatter, ridge.reshape(-1, 1) + 0 * scatter[:, 0])

        local = _SHARE_BY_SIZE * sizes[:, :_LOCAL_PARTS] / count + _SHARE_BY_PART / _LOCAL_PARTS
        shares = xp.concat([local, _SHARE_OF_WHOLE * ones, _SHARE_OF_UNIFORM * ones], axis=1)
        return cls(backend, shares, roots.reshape(prompts, -1, dim, dim))

    def draw(self, keys: Array, index_dim: int, count: int) -> Array:
        """Return `count` frames for each prompt, [B, p, d, count]."""
        backend = self.backend
        prompts, _, dim, _ = self.roots.shape
        normals = backend.normals(keys, (index_dim * dim + 2) * count).reshape(prompts, -1, count)
        uniforms = backend.uniforms(backend.derive(keys, -1), count)
        part = (uniforms[:, None] > backend.xp.cumulative_sum(self.shares, axis=1)[:, :-1, None]).sum(1)
        roots = backend.take(backend.xp.moveaxis(self.roots, 1, -1), part)
        vectors = normals[:, 2:].reshape(prompts, index_dim, dim, 1, count)
        return _orthonormal((roots[:, None] * vectors).sum(2), normals[:, :2])

    def log_density(self, frames: Array) -> Array:
        """Return the log density of frames [B, p, d, N] with respect to the uniform distribution, [B, N]."""
        xp = self.backend.xp
        prompts, parts, dim, _ = self.roots.shape
        index_dim = frames.shape[1]
        inverse = self.backend.invert_upper(self.roots.reshape(-1, dim, dim)).mT
        whitened = inverse.reshape(prompts, 1, parts * dim, dim) @ frames
        whitened = whitened.reshape(prompts, index_dim, parts, dim, -1)
        volume = _dot(whitened[:, 0], whitened[:, 0])
        if index_dim == 2:
            rest = whitened[:, 1] - whitened[:, 0] * (_dot(whitened[:, 0], whitened[:, 1]) / volume)
            volume = volume * _dot(rest, rest)
        constants = xp.log(self.shares) - index_dim * xp.log(xp.linalg.diagonal(self.roots)).sum(-1)
        return log_sum_exp(constants[..., None] - dim / 2 * xp.log(volume[:, :, 0]), axis=1)


def _nearest_centres(backend: Backend, projectors: Array) -> Array:
    """Choose centres by farthest-point traversal, and return the nearest to each frame, [B, 1, N]."""
    xp = backend.xp
    closeness = projectors[..., :1].mT @ projectors
    for _ in range(_LOCAL_PARTS - 1):
        centre = backend.take(projectors, xp.argmin(xp.max(closeness, axis=1), axis=1)[:, None])
        closeness = xp.concat([closeness, centre.mT @ projectors], axis=1)
    return xp.argmax(closeness, axis=1)[:, None]
