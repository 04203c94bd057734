import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from posterior_icl import Besov, LimitError, Mixture, MultiIndex, PosteriorMean, evaluate
from posterior_icl.bench.cases import cases_of
from posterior_icl.bench.shards import Cell

PRIOR = Mixture([Besov(2), Besov(4)])


def zero(x, y, x_query):
    return np.zeros(x_query.shape[:2])


def mean_of_y(x, y, x_query):
    return zero(x, y, x_query) + y.mean(axis=1, keepdims=True)


def quick(predictors, **options):
    return evaluate(predictors, PRIOR, **{"n": [8], "tasks": 20, "queries": 5} | options)


def row(table, predictor):
    (found,) = table[table["predictor"] == predictor].itertuples()
    return found


def test_risk_is_the_error_against_the_noiseless_function():
    # By orthonormality, E g² = C0² (1 + Σ 4^(-ℓα)) / 3, and σ² = 1 is no part of it.
    found = row(evaluate({"zero": zero, "oracle": zero}, Besov(2, noise=1), n=1, tasks=4000), "zero")
    assert abs(found.risk - 4 / 3 * (1 + 1 / (1 - 4**-2))) < 4 * found.se < 0.15


def test_standard_errors_match_the_spread_over_seeds():
    predictors = {"zero": zero, "oracle": mean_of_y}
    rows = pd.concat(quick(predictors, tasks=300, seed=seed).iloc[[1]] for seed in range(100))
    for value, error in (("risk", "se"), ("bayes_ratio", "bayes_ratio_se"), ("distance", "distance_se")):
        assert rows[value].std() / rows[error].mean() == pytest.approx(1, abs=0.25)


def test_distance_leaves_out_the_oracles_own_monte_carlo_variance():
    predictors = {
        "oracle": PosteriorMean(PRIOR, tolerance=0.3),
        "exact": PosteriorMean(PRIOR, tolerance=0.02, seed=1),
    }
    table = quick(predictors, tasks=300, queries=16)
    exact, tasks = row(table, "exact"), PRIOR.sample(300, 8, 16)
    mc_variance = np.mean(predictors["oracle"].posterior(tasks.x, tasks.y, tasks.x_query).mc_error ** 2)
    assert abs(exact.distance) < 0.3 * mc_variance
    assert row(table, "oracle").distance == 0


def test_under_the_prior_the_distance_is_the_risk_above_bayes():
    oracle = PosteriorMean(PRIOR, seed=1)
    table = quick({"shrunk": lambda *prompt: 0.95 * oracle(*prompt)}, tasks=1500, queries=16)
    shrunk, bayes = row(table, "shrunk"), row(table, "oracle").risk
    assert abs(shrunk.distance - (shrunk.risk - bayes)) < 4 * shrunk.bayes_ratio_se * bayes < shrunk.distance


def test_rows_and_labels():
    table = quick({"zero": zero}, n=[0, 8])
    assert list(table.columns[:7]) == ["predictor", "beta", "shift", "n", "risk", "se", "bayes_ratio"]
    assert table[["predictor", "beta", "shift", "n"]].to_numpy().tolist() == [
        [name, "all", "none", n] for n in (0, 8) for name in ("oracle", "zero")
    ]
    tests = [Besov(2), Besov(2.5), Besov(4, coarse_range=(0, 1)), Besov(2, noise=0.2), PRIOR]
    tests += [Mixture([Besov(2), Besov(4)], [1, 3])]
    assert quick({}, test=tests)[["beta", "shift"]].to_numpy().tolist() == [
        ["2", "none"],
        ["2.5", "none"],
        ["4", "coarse_range=(0, 1)"],
        ["2", "noise=0.2"],
        ["all", "none"],
        ["2+4", "weights=(0.25, 0.75)"],
    ]
    assert quick({}, test={"rough": Besov(2)})[["test", "beta"]].to_numpy().tolist() == [["rough", "2"]]
    both = Mixture([MultiIndex(2), MultiIndex(2, index_dim=2)])
    assert [case.beta for case in cases_of(both, both.components)] == ["2 r=1", "2 r=2"]


def test_a_number_does_not_depend_on_what_else_is_measured():
    alone = quick({"zero": zero}, test=Besov(4))
    among = quick({"mean": mean_of_y, "zero": zero}, n=[4, 8], test=[Besov(2), Besov(4)])
    among = among[(among["n"] == 8) & (among["beta"] == "4") & (among["predictor"] != "mean")]
    pd.testing.assert_frame_equal(alone, among.reset_index(drop=True))
    assert row(alone, "zero").risk != row(quick({"zero": zero}, test=Besov(4), seed=1), "zero").risk


def test_shards_are_bounded_and_hold_different_prompts():
    (case,) = cases_of(PRIOR, None)
    assert max(shard.count for shard in Cell(case, 10**6, 1000, 64, 0).shards()) <= 2
    inputs = np.concatenate([shard.sample().x for shard in Cell(case, 1, 1000, 1, 0).shards()])
    assert len(np.unique(inputs)) == 1000


def test_a_predictor_that_edits_its_input_harms_no_other():
    def vandal(x, y, x_query):
        x[:], y[:], x_query[:] = np.nan, np.nan, np.nan
        return zero(x, y, x_query)

    with_vandal = quick({"vandal": vandal, "mean": mean_of_y})
    for name in ("oracle", "mean"):
        assert row(with_vandal, name).risk == row(quick({"mean": mean_of_y}), name).risk


@pytest.mark.parametrize(
    "container",
    [lambda it: it[..., None], np.ndarray.tolist, lambda it: torch.tensor(it, requires_grad=True)],
)
def test_other_containers_get_the_same_score(container):
    table = quick({"plain": mean_of_y, "other": lambda *prompt: container(mean_of_y(*prompt))})
    assert row(table, "other").risk == row(table, "plain").risk


@pytest.mark.parametrize(
    "spoil",
    [
        lambda it: it[:, :1],
        lambda it: it[0],
        lambda it: it.T,
        lambda it: it * np.nan,
        lambda it: it + np.inf,
        lambda it: it + 1j,
        lambda it: np.ma.masked_equal(it, 0),
        lambda it: None,
        lambda it: {}["a bug of its own"],
    ],
)
def test_a_bad_answer_is_an_error_that_names_the_predictor(spoil):
    with pytest.raises((ValueError, TypeError, KeyError), match="predictor 'faulty'"):
        quick({"faulty": lambda *prompt: spoil(zero(*prompt))})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": []}, "n is empty"),
        ({"n": [-1]}, "n must be"),
        ({"n": [8.5]}, "n must be"),
        ({"n": [10**9]}, "n must be"),
        ({"tasks": 1}, "tasks must be"),
        ({"tasks": 10**12}, "tasks must be"),
        ({"queries": 0}, "queries must be"),
        ({"test": []}, "non-empty"),
        ({"test": [2, 4]}, "must be a prior"),
        ({"test": Besov(2, dim=2)}, "domain"),
        ({"test": [Besov(2), Besov(2)]}, "both 'beta=2'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        quick({"zero": zero}, **options)


def test_refuses_before_scoring_anything():
    with pytest.raises(LimitError):
        evaluate({"never": pytest.fail}, Besov(2, dim=3), n=[8, 10**6])
    with pytest.raises(ValueError, match="another prior"):
        quick({"oracle": PosteriorMean(Besov(2))})
    with pytest.raises(TypeError, match="names to callables"):
        quick(zero)


def test_imports_neither_torch_nor_seaborn():
    code = "import sys, posterior_icl as p; p.evaluate({}, p.Besov(2), 4, 2)"
    subprocess.run(
        [sys.executable, "-c", code + "; assert not {'torch', 'seaborn'} & {*sys.modules}"], check=True
    )
