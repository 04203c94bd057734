"""Building a network of any kind, without touching torch's global random state."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from posterior_icl.transformer.architecture import Architecture
from posterior_icl.transformer.definitions import DefinitionTransformer
from posterior_icl.transformer.encoder import Encoder, Gpt2Encoder
from posterior_icl.transformer.linear.first_weights import first_weights
from posterior_icl.transformer.linear.network import LinearTransformer

Network = Encoder | Gpt2Encoder | DefinitionTransformer | LinearTransformer

_NETWORKS: dict[str, type[Network]] = {
    "encoder": Encoder,
    "gpt2": Gpt2Encoder,
    "definitions": DefinitionTransformer,
    "linear": LinearTransformer,
}
_WRITES_TO_RESIDUAL = ("attention_out.weight", "contract.weight", ".value", ".second")


def build_network(architecture: Architecture, dim: int, weights: Mapping[str, Tensor]) -> Network:
    """Build a network that holds the given tensors as its parameters."""
    network = _outline(architecture, dim)
    network.load_state_dict(weights, assign=True)
    return network


def initial_weights(architecture: Architecture, dim: int, seed: int) -> dict[str, Tensor]:
    """Draw random weights under which the residual stream keeps its size from layer to layer."""
    generator = torch.Generator().manual_seed(seed)
    # torch stores a linear map as [out, in]; the paper's matrices are [in, out].
    input_axis = -2 if architecture.kind == "definitions" else -1
    weights = {}
    network = _outline(architecture, dim)
    for name, parameter in network.named_parameters():
        shape = parameter.shape
        if len(shape) == 1:
            weights[name] = torch.full(shape, float(name.endswith("norm.weight")))
            continue
        deviation = shape[input_axis] ** -0.5
        if name.endswith(_WRITES_TO_RESIDUAL):
            deviation *= (8 * architecture.layers) ** -0.5
        elif name == "read_out.weight":
            deviation *= 0.1
        weights[name] = deviation * torch.randn(shape, generator=generator)
    return first_weights(network, weights) if isinstance(network, LinearTransformer) else weights


def _outline(architecture: Architecture, dim: int) -> Network:
    """Build the network with shapes but no storage."""
    with torch.device("meta"):
        return _NETWORKS[architecture.kind](architecture, dim)
