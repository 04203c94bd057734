"""The networks against their formulas, and the invariances that they have by construction."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtr, softmax

from posterior_icl import Besov
from posterior_icl.transformer import Architecture, TransformerPredictor
from posterior_icl.transformer.muon import Muon, orthogonalise
from posterior_icl.transformer.networks import build_network, initial_weights

KINDS = ["encoder", "gpt2", "definitions"]
ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "gelu": lambda z: z * ndtr(z),
    "silu": lambda z: z * expit(z),
}
PRIOR = Besov(2, dim=2)


def random_network(kind, activation="gelu", size=0.3):
    """Every parameter is random, so that no bias or gain is left at a value that hides a mistake."""
    architecture = Architecture(kind, 2, 2, 6, 10, activation, frequencies=2 * (kind == "encoder"))
    rng = np.random.default_rng(0)
    shapes = {name: tensor.shape for name, tensor in initial_weights(architecture, 2, 0).items()}
    weights = {name: torch.tensor(rng.normal(0, size, shape)) for name, shape in shapes.items()}
    return build_network(architecture, 2, weights).requires_grad_(False)


def written_out(weights, activation, x, y, query):
    """Equation (5), Definitions 1 to 4 and Read, for one prompt and one query."""
    (n, d), width = x.shape, 6
    z = np.zeros((n + 1, width))
    z[:n, :d], z[:n, d], z[n, :d], z[n, -1] = x, y, query, 1
    for layer in range(2):
        q, k, v = (weights[f"blocks.{layer}.attention.{name}"] for name in ("query", "key", "value"))
        z = z + sum(softmax(z @ q[h] @ k[h].T @ z.T / np.sqrt(width), axis=1) @ z @ v[h] for h in range(2))
        w1, w2, bias = (
            weights[f"blocks.{layer}.feed_forward.{name}"] for name in ("first", "second", "bias")
        )
        z = z + activation(z @ w1 + np.outer(np.ones(n + 1), bias)) @ w2
    return z[n, d]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("scale", [1, 20], ids=["unclipped", "clipped"])
def test_definitions_match_their_formulas(activation, scale):
    network = random_network("definitions", activation)
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    tasks = PRIOR.sample(6, n=5, queries=3, seed=0)
    y = scale * tasks.y
    expected = np.array(
        [
            [written_out(weights, ACTIVATIONS[activation], x, responses, query) for query in queries]
            for x, responses, queries in zip(tasks.x, y, tasks.x_query, strict=True)
        ]
    )
    assert (np.abs(expected) > PRIOR.bound).any() == (scale > 1)
    predictions = TransformerPredictor(network, PRIOR, (5, 5))(tasks.x, y, tasks.x_query)
    np.testing.assert_allclose(predictions, expected.clip(-PRIOR.bound, PRIOR.bound), atol=1e-12)


def test_gpt2_block_matches_torchs_own_encoder_layer():
    block = random_network("gpt2").blocks[0]
    layer = torch.nn.TransformerEncoderLayer(
        6, 2, 10, dropout=0, activation="gelu", batch_first=True, norm_first=True, dtype=torch.float64
    )
    attention = layer.self_attn
    attention.in_proj_weight.data = torch.cat([block.query.weight, block.key_value.weight])
    attention.in_proj_bias.data = torch.cat([block.query.bias, block.key_value.bias])
    attention.out_proj, layer.linear1, layer.linear2 = block.attention_out, block.expand, block.contract
    layer.norm1, layer.norm2 = block.attention_norm, block.feed_forward_norm
    tokens = torch.tensor(np.random.default_rng(1).normal(size=(3, 7, 6)))
    torch.testing.assert_close(block(tokens, 7, None), layer(tokens))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(order=st.integers(2, 12).flatmap(lambda n: st.permutations(range(n))), seed=st.integers(0, 99))
def test_a_prediction_depends_on_the_set_of_examples_and_its_own_query_alone(kind, order, seed):
    predictor = TransformerPredictor(random_network(kind), PRIOR, (1, 12))
    tasks = PRIOR.sample(3, n=len(order), queries=4, seed=seed)
    together = predictor(tasks.x, tasks.y, tasks.x_query)
    assert together.std(axis=1).min() > 1e-6
    shuffled = predictor(tasks.x[:, order], tasks.y[:, order], tasks.x_query[:, ::-1])
    np.testing.assert_allclose(shuffled[:, ::-1], together, atol=1e-12)
    alone = predictor(tasks.x[1], tasks.y[1], tasks.x_query[1, 2:3])
    np.testing.assert_allclose(alone, together[1, 2:3], atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_padded_rows_give_what_each_prompt_gives_alone(kind):
    network = random_network(kind)
    tasks = PRIOR.sample(3, n=8, queries=1, seed=0)
    points, y = torch.tensor(np.concatenate([tasks.x, tasks.x_query], axis=1)), torch.tensor(tasks.y)
    padded = network(points, y, torch.tensor([1, 5, 8]))
    for row, n in enumerate([1, 5, 8]):
        alone = network(points[row : row + 1, : n + 1], y[row : row + 1, :n])
        torch.testing.assert_close(padded[row, n], alone[0, n])


@pytest.mark.parametrize("shape", [(3, 8, 20), (3, 20, 8)])
def test_orthogonalise_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrices = np.random.default_rng(0).normal(size=shape) * np.array([1e-6, 1, 1e3])[:, None, None]
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalise(torch.tensor(matrices)).numpy() @ right.mT
    values = np.diagonal(inner, axis1=1, axis2=2)
    np.testing.assert_allclose(inner, values[..., None] * np.eye(8), atol=1e-9)
    assert 0.65 < values.min() < values.max() < 1.25


def test_muon_moves_weights_as_torchs_does():
    rng = np.random.default_rng(0)
    shapes = [(8, 16), (16, 8), (8, 16)]
    ours, theirs = ([torch.ones(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    reference = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon(ours, lr=0.1, weight_decay=0.1)
    for _ in range(4):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.tensor(rng.normal(size=first.shape), dtype=torch.float32)
            second.grad = first.grad.clone()
        optimizer.step()
        reference.step()
    for first, second in zip(ours, theirs, strict=True):
        assert (first - second).norm() < 0.03 * (second - 1).norm()  # torch's iterates in bfloat16


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "decoder"}, "kind must be one of"),
        ({"activation": "tanh"}, "activation must be one of"),
        ({"layers": 0}, "layers must be"),
        ({"width": 10, "heads": 3}, "multiple of heads"),
        ({"kind": "gpt2", "frequencies": 4}, "frequencies must be 0"),
        ({"kind": "definitions", "width": 3}, r"at least dim \+ 2 = 4"),
    ],
)
def test_impossible_architectures_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        initial_weights(Architecture(**fields), 2, 0)
