"""The linear transformer: its invariances, and that condensing a prompt changes no answer."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import needs_cuda, prompts

from posterior_icl import Besov, GaussianProcess, LimitError
from posterior_icl.transformer import Architecture, TransformerPredictor
from posterior_icl.transformer.linear import prediction
from posterior_icl.transformer.linear.examples import condensed_examples, is_worth_condensing
from posterior_icl.transformer.networks import build_network, initial_weights

SHAPE = Architecture("linear", layers=3, heads=1, width=3, hidden=8, frequencies=4)
seeded = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def random_network(dim):
    """Every parameter is moved at random, so that none is left at a value that hides a mistake."""
    rng = np.random.default_rng(0)
    weights = initial_weights(SHAPE, dim, 0)
    moved = {name: it + torch.tensor(rng.normal(0, 0.2, it.shape)).float() for name, it in weights.items()}
    return build_network(SHAPE, dim, moved).requires_grad_(False)


def predictor(dim, device="cpu"):
    """A Gaussian process has no bound, so nothing is clipped."""
    return TransformerPredictor(random_network(dim), GaussianProcess(dim=dim), (1, 10**6), device)


def random_prompts(seed, n, dim, queries=5):
    rng = np.random.default_rng(seed)
    return rng.random((2, n, dim)), rng.normal(size=(2, n)), rng.random((2, queries, dim))


def one_token_each(dim, x, y, x_query):
    points = torch.tensor(np.concatenate([x, x_query], axis=1))
    return random_network(dim).double()(points, torch.tensor(y))[:, y.shape[1] :].numpy()


@seeded
@given(st.integers(0, 99), st.integers(1, 1500), st.integers(1, 3), st.integers(1, 5))
def test_condensed_tokens_have_the_sums_of_the_examples_for_every_wave(seed, n, dim, frequencies):
    x, y, _ = random_prompts(seed, n, dim)
    tokens = condensed_examples(torch.tensor(x), torch.tensor(y), frequencies, budget=1)
    top = 2 * frequencies
    k = np.random.default_rng(seed).integers(-top, top + 1, (dim, 20))
    k[:, 0] = top
    at_examples = np.exp(1j * np.pi * x @ k)
    at_nodes = np.exp(1j * np.pi * tokens.points.numpy() @ k)
    np.testing.assert_allclose(tokens.counts.numpy() @ at_nodes, at_examples.sum(1), atol=1e-9)
    np.testing.assert_allclose(tokens.sums.numpy() @ at_nodes, (y[:, None] @ at_examples)[:, 0], atol=1e-9)


@pytest.mark.parametrize(("dim", "n"), [(1, 2), (1, 5000), (2, 145), (2, 700), (3, 2500)])
def test_a_condensed_prompt_has_the_answer_of_one_token_for_each_example(dim, n):
    assert is_worth_condensing(n, dim, SHAPE.frequencies)
    prompt = random_prompts(0, n, dim)
    expected = one_token_each(dim, *prompt)
    assert expected.std() > 1e-3
    np.testing.assert_allclose(predictor(dim)(*prompt), expected, atol=1e-9)


@seeded
@given(st.integers(0, 99), st.integers(1, 60), st.integers(1, 2))
def test_order_other_queries_and_other_prompts_change_nothing(seed, n, dim):
    model = predictor(dim)
    x, y, x_query = random_prompts(seed, n, dim)
    expected = model(x, y, x_query)
    order = np.random.default_rng(seed).permutation(n)
    np.testing.assert_allclose(model(x[:, order], y[:, order], x_query), expected, atol=1e-10)
    np.testing.assert_allclose(model(x[1:], y[1:], x_query[1:, 3:4]), expected[1:, 3:4], atol=1e-10)


@pytest.mark.parametrize("n", [3, 1200])
def test_large_requests_are_split_without_changing_the_answer(monkeypatch, n):
    prompt = random_prompts(0, n, 2, queries=40)
    expected = predictor(2)(*prompt)
    monkeypatch.setattr(prediction, "_CPU_VALUES", 100)
    np.testing.assert_allclose(predictor(2)(*prompt), expected, atol=1e-10)


def test_padding_is_ignored():
    x, y, x_query = random_prompts(0, 9, 1)
    points = torch.tensor(np.concatenate([x, x_query], axis=1))
    padded = random_network(1).double()(points, torch.tensor(y), torch.tensor([4, 9]))
    np.testing.assert_allclose(padded[:1, 9:], one_token_each(1, x[:, :4], y[:, :4], x_query)[:1], atol=1e-12)


def test_empty_and_degenerate_prompts():
    model = predictor(1)
    x, y, x_query = prompts(Besov(2).sample(5, 12, 7))
    assert model(x[:0], y[:0], x_query[:0]).shape == (0, 7)
    assert model(x, y, x_query[:, :0]).shape == (5, 0)
    assert np.isfinite(model([0, 1, 1], [0, 0, 0], [0, 1])).all()
    with pytest.warns(UserWarning, match="not on n = 0"):
        assert np.isfinite(model(x[:, :0], y[:, :0], x_query)).all()


def test_inputs_beyond_the_cube_are_warned_of():
    with pytest.warns(UserWarning, match="x leaves it"):
        predictor(1)([0.2, 0.4], [1.0, 2.0], [2.2])


@needs_cuda
@pytest.mark.parametrize("n", [3, 1200])
def test_a_gpu_gives_the_same_answer(n):
    prompt = random_prompts(0, n, 2)
    np.testing.assert_allclose(predictor(2, "cuda")(*prompt), predictor(2)(*prompt), atol=1e-9)


@pytest.mark.parametrize("changes", [{"heads": 2}, {"frequencies": 3}])
def test_shapes_that_it_cannot_have_are_named(changes):
    with pytest.raises(ValueError, match=r"needs heads=1, and frequencies of at least the width \(4\)"):
        Architecture("linear", **{"heads": 1, "width": 4, "frequencies": 4} | changes)


@pytest.mark.parametrize(("dim", "message"), [(2, "lower the width"), (4, "dim up to 3")])
def test_too_many_keys_are_refused_before_they_are_allocated(dim, message):
    with pytest.raises(LimitError, match=message):
        initial_weights(Architecture("linear", heads=1, width=96, frequencies=96), dim, 0)
