"""The weights with which a linear transformer starts its training."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from posterior_icl.priors import Prior
from posterior_icl.transformer.linear.block import Gates
from posterior_icl.transformer.linear.features import TOTALS
from posterior_icl.transformer.linear.keys import cosine_amplitudes, key_paces
from posterior_icl.transformer.linear.network import LinearTransformer

_UNIT_PROMPTS = 256
_UNIT_EXAMPLES = 16
# Factors on the usual random weights, under which an untrained layer is a plain, short step.
_FIRST_SIZES = {"read": 0.17, "expand": 0.6, "contract": 3.0, "gate": 0.06, "mix_in": 0.6, "mix_out": 0.17}


def first_weights(network: LinearTransformer, random: dict[str, Tensor]) -> dict[str, Tensor]:
    """Adapt `random` weights for the start of training. They are the same for every prior.

    The keys start as cosines, and the faster ones as fainter, so that the first fits are smooth.
    """
    weights = {
        f"blocks.{name}.weight": size * random[f"blocks.{name}.weight"] for name, size in _FIRST_SIZES.items()
    }
    for name in ("layer_embeddings", "gate_biases", "size_weights", "read_risk.weight"):
        weights[name] = torch.zeros_like(random[name])
    biases = Gates(*weights["gate_biases"].split(network.blocks.sizes, dim=1))
    biases.step.fill_(-2)
    biases.momentum.fill_(-1)
    weights["keys.amplitudes"] = cosine_amplitudes(random["keys.amplitudes"].shape)
    log_paces = key_paces(weights["keys.amplitudes"]).log()
    weights["trust_bias"] = 2 - 3 * log_paces
    weights["log_gains"] = torch.cat([1 + log_paces, torch.full((len(log_paces) + TOTALS,), 2.0)])
    weights["unit"] = torch.ones(())
    return random | weights


def response_unit(prior: Prior) -> Tensor:
    """Return the power of 8 nearest to the typical |y|. The first weights suit responses near 1."""
    y = prior.sample(_UNIT_PROMPTS, _UNIT_EXAMPLES, stream="training").y
    size = math.sqrt(np.mean(y**2)) or 1
    return torch.tensor(8.0 ** round(math.log(size, 8)))
