"""Sequential Monte Carlo over the frames, on the stand-in, as the noise falls to its true level."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ...kernels import Array, Backend
from ...kernels.counter import derive
from ...priors import WaveletPrior
from ..weights import Weights
from .frames import FrameMixture, pick, rotate_locally
from .stand_in import StandIn, principal_components, stand_in

_FAINTEST_ON_THE_WAY = 1.0  # signal-to-noise ratio of the last feature, before the final rung


@dataclass(frozen=True)
class Cloud:
    """Weighted frames from R runs, side by side along N. The mean weight of a run is its evidence."""

    frames: Array  # [B, p, d, N]
    log_weights: Array  # [B, N]
    by_component: Array  # [B, C, N], the stand-in's log evidence


def freedom_of(dim: int, index_dim: int) -> int:
    """The number of angles that fix a frame."""
    return index_dim * dim - index_dim * (index_dim + 1) // 2


class Search:
    """For components with one `index_dim`, on prompts x [B, n, d] and y [B, n]."""

    def __init__(
        self,
        kernels: Backend,
        priors: tuple[WaveletPrior, ...],
        weights: np.ndarray,
        x: Array,
        y: Array,
        keys: Array,
    ) -> None:
        self.kernels, self.priors, self.x, self.y = kernels, priors, x, y
        self.log_shares = kernels.put(np.log(weights)[:, None])
        self.dim, self.index_dim = priors[0].dim, priors[0].index_dim
        self.freedom = freedom_of(self.dim, self.index_dim)
        self._keys = (derive(keys, count) for count in itertools.count())

    def ladder(self, faintest: float, fineness: float = 1.0, least_variance: float = 0.0) -> list[StandIn]:
        """Each rung narrows a mode by a factor that keeps about half the effective sample."""
        n, noise = self.y.shape[1], min(each.noise for each in self.priors) ** 2
        variance, rungs = principal_components(self.priors).variances.max() * n / 4, []
        while variance > 1.3 * max(noise, least_variance):
            rungs.append(stand_in(self.priors, n, variance - noise, _FAINTEST_ON_THE_WAY))
            variance /= 1 + 2.2 / (fineness * math.sqrt(max(self.freedom, 2)))
        return [*rungs, stand_in(self.priors, n, max(least_variance - noise, 0), faintest)]

    def _evaluate(self, model: StandIn, frames: Array) -> tuple[Array, Array]:
        by_component = model.log_evidence(self.kernels, frames, self.x, self.y)
        return by_component, Weights.from_log(by_component + self.log_shares, axis=1).log_total

    def anneal(self, ladder: list[StandIn], runs: int, particles: int, moves: int) -> Cloud:
        uniform = FrameMixture.uniform(self.kernels, self.y, self.dim)
        frames = uniform.draw(next(self._keys), self.index_dim, runs * particles)
        log_weights = log_target = self.kernels.xp.zeros_like(frames[:, 0, 0])
        scale = 0.5 + log_target[:, 0]
        for model in ladder:
            updated = self._evaluate(model, frames)[1]
            cloud = self.resample(
                Cloud(frames, log_weights + updated - log_target, updated[:, None]), runs, particles
            )
            log_weights = cloud.log_weights
            frames, log_target, scale = self._move(
                model, cloud.frames, cloud.by_component[:, 0], scale, moves
            )
        return Cloud(frames, log_weights, self._evaluate(ladder[-1], frames)[0])

    def resample(self, cloud: Cloud, runs: int, particles: int) -> Cloud:
        """So many equally weighted particles from each run, which keeps its mean weight."""
        xp, (prompts, count) = self.kernels.xp, cloud.log_weights.shape
        weights = Weights.from_log(cloud.log_weights.reshape(prompts, runs, -1))
        chosen = weights.resample(self.kernels.uniforms(next(self._keys), runs), particles)
        log_weights = weights.log_total[..., None] - math.log(count // runs) + 0 * chosen
        chosen = (chosen + xp.arange(0, count, count // runs, device=chosen.device)[:, None]).reshape(
            prompts, -1
        )
        frames, by_component = (pick(xp, each, chosen) for each in (cloud.frames, cloud.by_component))
        return Cloud(frames, log_weights.reshape(prompts, -1), by_component)

    def _move(
        self, model: StandIn, frames: Array, log_target: Array, scale: Array, moves: int
    ) -> tuple[Array, Array, Array]:
        """Metropolis steps: every fourth jumps anywhere in the cloud, and the others walk.

        Each half of the cloud jumps by a mixture fitted to the other, since one fitted to a particle
        itself would push it out of its mode.
        """
        xp, cloud, count = self.kernels.xp, frames, frames.shape[-1]
        halves = slice(count // 2), slice(count // 2, None)
        mixture = FrameMixture.fit(self.kernels, xp.concat([cloud[..., half] for half in halves[::-1]]))
        for move in range(moves):
            if move % 4:
                proposed, correction = (
                    rotate_locally(self.kernels, frames, cloud, scale, next(self._keys)),
                    0.0,
                )
            else:
                keys = xp.concat([next(self._keys) for _ in halves])
                proposed = mixture.draw(keys, self.index_dim, count // 2)
                current = mixture.log_density(xp.concat([frames[..., half] for half in halves]))
                proposed, correction = (
                    xp.concat([each[: len(frames)], each[len(frames) :]], axis=-1)
                    for each in (proposed, current - mixture.log_density(proposed))
                )
            log_proposed = self._evaluate(model, proposed)[1]
            threshold = xp.log(self.kernels.uniforms(next(self._keys), frames.shape[-1]))
            accepted = log_proposed - log_target + correction > threshold
            frames = xp.where(accepted[:, None, None], proposed, frames)
            log_target = xp.where(accepted, log_proposed, log_target)
            if move % 4:
                rate = xp.mean(xp.astype(accepted, xp.float64), axis=1)
                scale = xp.clip(scale * xp.exp(2 * (rate - 0.3)), 1e-4, 1.0)
        return frames, log_target, scale

    def importance_sample(self, model: StandIn, cloud: Cloud, count: int) -> Cloud:
        """Independent draws from a mixture fitted to the cloud, so that no error carries over from it."""
        mixture = FrameMixture.fit(
            self.kernels, self.resample(cloud, 1, min(cloud.frames.shape[-1], 2048)).frames
        )
        frames = mixture.draw(next(self._keys), self.index_dim, count)
        by_component, log_target = self._evaluate(model, frames)
        return Cloud(frames, log_target - mixture.log_density(frames), by_component)
