"""Angles around a frame: how they move the frame, and how they move a function of its projections."""

import numpy as np

from ...priors.besov import orthonormalise


class Chart:
    """Around each of `centres` [J, d, p]. The angles tilt each column out of the span, then turn a pair."""

    def __init__(self, centres: np.ndarray) -> None:
        self.centres, (_, self.dim, self.index_dim) = centres, centres.shape
        self.outside = np.linalg.qr(centres, mode="complete").Q[..., self.index_dim :]
        self.tilts = (self.dim - self.index_dim) * self.index_dim
        self.freedom = self.tilts + self.index_dim - 1

    def frames(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For angles [J, D]: the frames, and the log of the volume that a unit of the angles covers."""
        tilts = angles[:, : self.tilts].reshape(len(angles), -1, self.index_dim)
        frames = orthonormalise(self.centres + self.outside @ tilts)
        log_volume = -self.dim / 2 * np.linalg.slogdet(np.eye(self.index_dim) + tilts.mT @ tilts)[1]
        if self.index_dim == 2:
            turn = angles[:, -1, None, None]
            frames = np.cos(turn) * frames + np.sin(turn) * frames[..., ::-1] * [1, -1]
            log_volume[np.abs(angles[:, -1]) > np.pi] = -np.inf
        return frames, log_volume

    def angles(self, frames: np.ndarray) -> np.ndarray:
        """To first order, for frames [M, d, p] in every chart: [J, M, D]."""
        tilts = (self.outside.mT[:, None] @ frames).reshape(len(self.centres), len(frames), -1)
        overlap = self.centres.mT[:, None] @ frames
        turn = (overlap[..., 1:, 0] - overlap[..., 0, 1:]) / 2
        return np.concatenate([tilts, turn], axis=-1)

    def jacobian(self, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Of g(Uᵀx) in the angles, [J, n, D], from x [n, d] and g's gradient `slopes` [J, n, p]."""
        tilts = ((x @ self.outside)[..., None] * slopes[:, :, None]).reshape(*slopes.shape[:2], -1)
        along = x @ self.centres
        turn = slopes[..., :1] * along[..., 1:] - slopes[..., 1:] * along[..., :1]
        return np.concatenate([tilts, turn], axis=-1)


def with_swapped_columns(frames: np.ndarray) -> np.ndarray:
    """[J, d, p] to [p J, d, p]. The prior treats its axes alike, so these have equal evidence."""
    return np.concatenate([frames, frames[..., ::-1]][: frames.shape[-1]])
