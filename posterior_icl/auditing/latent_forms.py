"""Priors written as functions of standard normal latents, which is all that `LatentChain` needs of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..inference import derive, normals
from ..priors import Barron, FeaturePrior, Linear, SparseLinear, TaskPool

# Past this, tuning a built-in family's chain would take minutes for a prompt that its own solver has at once.
MOST_BUILT_IN_LATENTS = 128


@dataclass(frozen=True)
class LatentForm:
    """A form says how a prior's functions follow from their latents, and the latents from a task's key."""

    latents: int
    evaluate: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from z [M, latents] and x [P, dim] to f [M, P]
    of_keys: Callable[[np.ndarray], np.ndarray]  # from keys [M] to z [M, latents]


def latent_form(prior: Any) -> LatentForm | None:
    """Return the form that a prior of this class should have. A subclass may draw otherwise, so check it."""
    if hasattr(prior, "latents") and hasattr(prior, "evaluate"):  # as `TemperingSolver` asks
        return _plain(prior.latents, prior.evaluate)
    form = _built_in_form(prior)
    return form if form and form.latents <= MOST_BUILT_IN_LATENTS else None


def _built_in_form(prior: Any) -> LatentForm | None:
    def on_features(latents: int, coefficients: Callable[[np.ndarray], np.ndarray]) -> LatentForm:
        return _plain(latents, lambda z, x: coefficients(z) @ prior.features(x).T)

    if isinstance(prior, Linear):
        return on_features(prior.dim, lambda z: prior.weights_at(z, prior.scale))
    if isinstance(prior, Barron):
        return on_features(2 * prior.waves, lambda z: 2 * ndtr(z) - 1)
    if isinstance(prior, TaskPool):
        size = len(prior.pool)
        return on_features(1, lambda z: prior.pool[np.minimum(ndtr(z[:, 0]) * size, size - 1).astype(int)])
    if isinstance(prior, SparseLinear):
        return _weights_and_others(prior.dim, prior.dim, partial(_sparse_values, prior))
    if isinstance(prior, FeaturePrior):
        return _weights_and_others(prior.width, prior.latents, partial(_feature_values, prior))
    return None


def _plain(latents: int, evaluate: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> LatentForm:
    return LatentForm(latents, evaluate, partial(normals, count=latents))


def _weights_and_others(weights: int, others: int, evaluate: Callable[..., np.ndarray]) -> LatentForm:
    def of_keys(keys: np.ndarray) -> np.ndarray:
        return np.concatenate([normals(keys, weights), normals(derive(keys, -1), others)], axis=1)

    return LatentForm(weights + others, evaluate, of_keys)


def _feature_values(prior: FeaturePrior, z: np.ndarray, x: np.ndarray) -> np.ndarray:
    weights, latents = np.split(z, [prior.width], axis=1)
    return prior.scale * (prior.evaluate_features(latents, x) @ weights[..., None])[..., 0]


def _sparse_values(prior: SparseLinear, z: np.ndarray, x: np.ndarray) -> np.ndarray:
    weights, scores = np.split(z, 2, axis=1)
    return prior.on_support(prior.scale * weights, scores) @ x.T
