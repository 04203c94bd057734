"""Angles around a frame: how they move the frame, and how they move a function of its projections."""

import numpy as np


class Chart:
    """Angles around each of `centres` [J, d, p]. They tilt each column out of the span, then turn a pair."""

    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres
        _, self.dim, self.index_dim = centres.shape
        self.outside = np.linalg.qr(centres, mode="complete").Q[..., self.index_dim :]
        self.tilt_count = (self.dim - self.index_dim) * self.index_dim
        self.angle_count = self.tilt_count + self.index_dim - 1

    def frames(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the frames at angles [J, D], and the log of the volume that a unit of the angles covers."""
        tilts = angles[:, : self.tilt_count].reshape(len(angles), -1, self.index_dim)
        frames = orthonormalise(self.centres + self.outside @ tilts)
        log_volume = -self.dim / 2 * np.linalg.slogdet(np.eye(self.index_dim) + tilts.mT @ tilts)[1]
        if self.index_dim == 2:
            turn = angles[:, -1, None, None]
            frames = np.cos(turn) * frames + np.sin(turn) * frames[..., ::-1] * [1, -1]
            log_volume[np.abs(angles[:, -1]) > np.pi] = -np.inf
        return frames, log_volume

    def angles(self, frames: np.ndarray) -> np.ndarray:
        """Return, to first order, the angles [J, M, D] of frames [M, d, p] around every centre."""
        tilts = (self.outside.mT[:, None] @ frames).reshape(len(self.centres), len(frames), -1)
        overlap = self.centres.mT[:, None] @ frames
        turn = (overlap[..., 1:, 0] - overlap[..., 0, 1:]) / 2
        return np.concatenate([tilts, turn], axis=-1)

    def jacobian(self, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Differentiate g(Uᵀx) in the angles, [J, n, D], from x [n, d] and g's `slopes` [J, n, p]."""
        tilts = ((x @ self.outside)[..., None] * slopes[:, :, None]).reshape(*slopes.shape[:2], -1)
        along = x @ self.centres
        turn = slopes[..., :1] * along[..., 1:] - slopes[..., 1:] * along[..., :1]
        return np.concatenate([tilts, turn], axis=-1)


def orthonormalise(frames: np.ndarray) -> np.ndarray:
    """Apply Gram-Schmidt in place to [..., d, p], which makes a Gaussian matrix a uniform frame."""
    for index in range(frames.shape[-1]):
        column = frames[..., index]
        for earlier in range(index):
            column -= frames[..., earlier] * (frames[..., earlier] * column).sum(-1)[..., None]
        column /= ((column * column).sum(-1) ** 0.5)[..., None]
    return frames


def with_swapped_columns(frames: np.ndarray) -> np.ndarray:
    """Extend [J, d, p] to [p J, d, p]. The prior treats its axes alike, so the copies have equal evidence."""
    return np.concatenate([frames, frames[..., ::-1]][: frames.shape[-1]])
