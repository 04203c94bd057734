"""The transformers that are built by hand, against the algorithms that they implement."""

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso
from support import prompts

from posterior_icl import Barron, Besov, LimitError, Mixture, MultiIndex, PosteriorMean, evaluate
from posterior_icl.bench import constructions
from posterior_icl.cli import main
from posterior_icl.transformer.constructions import (
    ExactMapTransformer,
    LassoTransformer,
    RampLasso,
    ReluTransformer,
)
from posterior_icl.transformer.definitions import Attention, FeedForward
from posterior_icl.transformer.sequences import input_matrix

pytestmark = pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
NOISY = Mixture([Besov(2, noise=0.5), Besov(4, noise=0.5)])


def largest_gap(model, functions, lengths, count=2):
    oracle = PosteriorMean(functions.prior, "prior", draws=functions)
    drawn = (prompts(functions.prior.sample(count, n, 1, seed=n)) for n in lengths)
    return max(np.abs(model(*each) - oracle(*each)).max() for each in drawn)


@pytest.mark.parametrize(
    "prior",
    [Mixture([Besov(2, noise=0.01), Besov(4, noise=0.02)]), MultiIndex(2, noise=0.01), Barron(noise=0.5)],
    ids=["besov", "single-index", "barron"],
)
def test_exact_maps_give_lemma_9_at_every_length(prior):
    functions = prior.functions(32)
    model = ExactMapTransformer(functions)
    assert largest_gap(model, functions, range(129)) < 1e-9
    attention = model.layers[1]
    assert attention.value.shape == (1, 129, 129)
    assert (attention.query.any(), attention.key.any(), attention.value.count_nonzero()) == (False, False, 65)


def test_the_attention_leaves_the_columns_that_f3_reads_in_the_proof():
    functions, (x, y, x_query) = NOISY.functions(8), prompts(NOISY.sample(1, 5))
    model = ExactMapTransformer(functions)
    tokens = input_matrix(torch.tensor(np.hstack([x, x_query])), torch.tensor(y), None, 33)
    z = model.layers[:2](tokens)[0, -1].numpy()
    ratio = np.exp(z[16:24] / (z[32] - 1)).sum() / np.exp(z[24:32] / (z[32] - 1)).sum()
    assert model(x, y, x_query) == pytest.approx(ratio - model.offset, abs=1e-12)


@pytest.mark.parametrize(
    "prior", [NOISY, MultiIndex(2, noise=0.5, basis="line")], ids=["d=1", "single-index"]
)
def test_relu_weights_approach_lemma_9_as_the_width_grows(prior):
    functions = prior.functions(64)
    gaps = [largest_gap(ReluTransformer(functions, knots), functions, range(17), 4) for knots in (8, 32, 128)]
    assert gaps[2] < 1e-2
    assert gaps[0] > 4 * gaps[1] > 16 * gaps[2]


def test_the_relu_form_is_only_the_layers_of_definitions_1_and_2():
    model, (x, y, x_query) = ReluTransformer(NOISY.functions(5), 16), prompts(NOISY.sample(1, 6), 0)
    tokens = np.zeros((7, model.width))
    tokens[:6, 0], tokens[:6, 1], tokens[6, 0], tokens[6, -1] = x[:, 0], y, x_query[0, 0], 1
    for layer in model.layers:
        assert type(layer) in (Attention, FeedForward)
        weights = {name: value.numpy() for name, value in layer.state_dict().items()}
        if type(layer) is FeedForward:
            tokens = tokens + np.maximum(tokens @ weights["first"] + weights["bias"], 0) @ weights["second"]
        else:
            scores = np.exp(tokens @ weights["query"][0] @ weights["key"][0].T @ tokens.T / model.width**0.5)
            tokens = tokens + scores / scores.sum(axis=1, keepdims=True) @ tokens @ weights["value"][0]
    assert model(x, y, x_query) == pytest.approx(tokens[-1, 1], abs=1e-9)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 9), st.integers(0, 5))
def test_the_relu_form_takes_any_number_of_functions_and_noises(count, n):
    functions = Mixture([Besov(2, noise=0.4), Besov(3, noise=0.9)]).functions(count)
    assert largest_gap(ReluTransformer(functions), functions, [n]) < 1e-2


def test_what_the_weights_do_not_cover_is_refused():
    with pytest.raises(ValueError, match=r"cover \|y\| up to"):
        ReluTransformer(NOISY.functions(2))([0.5], [50.0], [0.2])
    with pytest.raises(ValueError, match="single-index"):
        ReluTransformer(Besov(2, dim=2).functions(2))
    with pytest.raises(LimitError, match="entries"):
        ExactMapTransformer(Barron().functions(10_000))


@pytest.mark.parametrize("steps", [0, 1, 20, 200])
def test_the_lasso_transformer_follows_the_proximal_iterates(steps):
    prior = Barron(dim=3)
    lasso = RampLasso(prior, 16, steps, penalty=0.02)
    model = LassoTransformer(lasso)
    for n in (0, 1, 40):
        prompt = prompts(prior.sample(3, n, 5))
        assert np.abs(model(*prompt) - lasso(*prompt)).max() < 1e-7
    assert model.layers[-1].query.shape[0] == 2
    assert model(*map(torch.tensor, prompt)).dtype == torch.float64


def test_the_iterates_reach_the_objective_of_scikit_learn():
    prior = Barron()
    lasso, (x, y, _) = RampLasso(prior, 16, 100_000, penalty=0.01), prompts(prior.sample(1, 64))
    features = lasso.features(x[0])
    theirs = (
        Lasso(lasso.penalty / 2, fit_intercept=False, tol=1e-12, max_iter=10**6).fit(features, y[0]).coef_
    )
    ours = lasso.coefficients(x, y)[0]
    objectives = [
        np.mean((y - features @ it) ** 2) + lasso.penalty * np.abs(it).sum() for it in (ours, theirs)
    ]
    assert objectives[0] == pytest.approx(objectives[1], abs=1e-6)
    assert 0 < np.count_nonzero(ours) < len(ours)


def test_evaluate_scores_them_beside_the_oracle():
    prior = Barron(noise=0.5)
    models = {
        "lasso": LassoTransformer(RampLasso(prior, 16, 50)),
        "ratio": ExactMapTransformer(prior.functions(32)),
    }
    ratios = evaluate(models, prior, 16, 50, 4, test=prior).set_index("predictor")["bayes_ratio"]
    assert ratios[["lasso", "ratio"]].between(1, 10).all()


@pytest.mark.parametrize(("which", "limit"), [("posterior", 1e-2), ("lasso", 1e-4)])
def test_the_command(which, limit, tmp_path, monkeypatch):
    small = {"_DRAWS": (2, 64), "_KNOTS": (128,), "_LASSO_USUAL": {"examples": 8, "features": 4, "steps": 4}}
    small["_LASSO_SWEEPS"] = dict.fromkeys(small["_LASSO_USUAL"], (4, 8))
    for name, value in small.items():
        monkeypatch.setattr(constructions, name, value)
    arguments = ["construct", which, "--out", str(tmp_path), "--tasks", "4"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert 0 < pd.read_csv(tmp_path / "construction.csv")["max_error"].max() < limit
    assert (tmp_path / "construction.pdf").exists()
    assert "differs in seed" in CliRunner().invoke(main, [*arguments, "--seed=1"]).output
