"""Picks from annealing on the whole prompt: right for any posterior, and cheap while n is small."""

import math
from dataclasses import replace

import numpy as np

from ...kernels import Backend
from ...kernels.counter import derive
from ...kernels.numba_backend import uniforms
from ...priors import WaveletPrior
from ...priors.besov import MAX_INDEX_DIM
from ..estimate import REPLICATES
from ..weights import Weights
from .annealing import Cloud, Search
from .frames import pick
from .picks import Picks, padded

_FAINTEST = 0.15  # signal-to-noise ratio of the stand-in's last feature
_MAX_SAMPLE, _LEAST_SAMPLE_ESS = 2**17, 50
_MAX_FITTED_FREEDOM = 8  # with more angles than this, a fitted mixture seldom covers the posterior


def by_index_dim(priors: tuple[WaveletPrior, ...]) -> list[list[int]]:
    """The components that can share their frames."""
    return [
        [index for index, each in enumerate(priors) if each.index_dim == index_dim]
        for index_dim in sorted({each.index_dim for each in priors})
    ]


def annealed_picks(
    kernels: Backend,
    priors: tuple[WaveletPrior, ...],
    weights: np.ndarray,
    prompts: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    effort: int,
    each_replicate: int,
) -> tuple[Picks, np.ndarray]:
    """The picks, and the effective size [B] of the sample that they were chosen from."""
    groups, count = by_index_dim(priors), len(keys)
    x, y = map(kernels.put, prompts)
    frames, log_stand_in, log_mass = [], {}, {}
    for group in groups:
        own = tuple(priors[index] for index in group)
        search = Search(kernels, own, weights[group], x, y, kernels.put(derive(keys, group[0])))
        cloud = _explore(search, effort, REPLICATES * each_replicate)
        frames.append(cloud.frames)
        by_component = kernels.get(cloud.by_component)
        shares = by_component + np.log(weights[group])[:, None]
        shares += (kernels.get(cloud.log_weights) - Weights.from_log(shares, axis=1).log_total)[:, None]
        for position, index in enumerate(group):
            log_stand_in[index] = by_component[:, position] + math.log(weights[index])
            log_mass[index] = shares[:, position].reshape(count, REPLICATES, -1)
            log_mass[index] -= math.log(log_mass[index].shape[2])

    # Listing the options component by component makes the resampling stratified in them.
    options = np.concatenate([log_mass[index] for index in range(len(priors))], axis=2)
    starts = np.cumsum([0, *(log_mass[index].shape[2] for index in range(len(priors)))])
    in_run = Weights.from_log(options)
    chosen = in_run.resample(uniforms(derive(keys, -1), REPLICATES), each_replicate).reshape(count, -1)
    component = np.searchsorted(starts, chosen, side="right") - 1
    prompt, position = np.indices(chosen.shape)
    replicate = position // each_replicate
    particle = replicate * np.diff(starts)[component] + chosen - starts[component]
    log_weight = in_run.log_total[prompt, replicate] - math.log(each_replicate)
    picked, by_frame = np.empty((*chosen.shape, priors[0].dim, MAX_INDEX_DIM)), []
    for group, candidates in zip(groups, frames, strict=True):
        own_particle = np.where(np.isin(component, group), particle, 0)
        found = padded(
            kernels.get(pick(kernels.xp, candidates, kernels.put(own_particle))).transpose(0, 3, 2, 1)
        )
        for index in group:
            own = component == index
            picked[own] = found[own]
            log_weight[own] -= log_stand_in[index][prompt[own], particle[own]]
        by_frame.append(Weights.from_log(np.stack([log_mass[index] for index in group]), axis=0).log_total)
    picks = Picks(
        *(
            each.reshape(chosen.size, *each.shape[2:])
            for each in (prompt, component, replicate, position, log_weight, picked)
        )
    )
    return picks, Weights.from_log(np.concatenate(by_frame, axis=2).reshape(count, -1)).ess


def _explore(search: Search, effort: int, wanted: int) -> Cloud:
    """First one small population that only shapes an importance sampler; then a population a replicate."""
    if effort < 2 and search.freedom <= _MAX_FITTED_FREEDOM:
        ladder = search.ladder(_FAINTEST)
        pilot = search.anneal(ladder, 1, 256, 2 + 2 * effort)
        return search.importance_sample(ladder[-1], pilot, 256 * math.ceil(wanted * (1 + effort) / 32))
    # Slow mixing, more than a lack of particles, is what makes the populations disagree.
    ladder = search.ladder(_FAINTEST, 1.5 + effort / 4)
    particles = 16 * max(2**effort // 2, math.ceil(wanted / 512))
    populations = search.anneal(ladder, REPLICATES, particles, round(12 * 1.5**effort))
    softened = replace(populations, log_weights=populations.log_weights / 2)
    sample = search.importance_sample(ladder[-1], softened, min(512 * particles, _MAX_SAMPLE))
    return _steadier(search, populations, sample)


def _steadier(search: Search, populations: Cloud, sample: Cloud) -> Cloud:
    """Where a mode appears abruptly, populations weigh it erratically, and a sample around it does better.

    The sample is refused if it has less evidence, since it may then have left modes out.
    """
    xp, thinned = (
        search.kernels.xp,
        search.resample(sample, REPLICATES, populations.frames.shape[-1] // REPLICATES),
    )
    own, rival = (Weights.from_log(each.log_weights) for each in (thinned, populations))
    error = (REPLICATES * (rival.ess / populations.frames.shape[-1])) ** -0.5
    better = (own.ess > rival.ess) & (own.log_total > rival.log_total - error)
    better &= Weights.from_log(sample.log_weights).ess > _LEAST_SAMPLE_ESS
    pairs = zip(vars(thinned).values(), vars(populations).values(), strict=True)
    return Cloud(
        *(xp.where(better.reshape((-1,) + (1,) * (one.ndim - 1)), one, other) for one, other in pairs)
    )
