"""`evaluate`, `bench` and `score` hold the oracle's risk against its posterior variance."""

import numpy as np
import pandas as pd
import pytest
from faulty_oracles import Misjudging, overconfident
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command

from posterior_icl import Linear, Mixture, SparseLinear, TaskPool, evaluate, export, score
from posterior_icl.bench.betting import p_value
from posterior_icl.bench.oracle_check import excess_gains

COMPARISONS = ["bayes_ratio", "bayes_ratio_low", "bayes_ratio_high", "distance", "conditional_risk"]


def zero(x, y, x_query):
    return np.zeros(x_query.shape[:2])


@pytest.mark.parametrize(
    ("prior", "verdict"),
    [
        (overconfident, "fail"),
        (Misjudging(3, noise=0.5, variance_factor=0.6), "fail"),
        (Misjudging(3, noise=0.5, noise_factor=3), "inconclusive"),
    ],
)
def test_a_wrong_oracle_gives_no_ratio_under_any_test(prior, verdict):
    with pytest.warns(RuntimeWarning, match="no comparison with Bayes at n = 8"):
        table = evaluate({"zero": zero}, prior, 8, 400, test=[prior, Linear(3, noise=1)])
    assert (table["oracle_check"] == verdict).all()
    assert table[COMPARISONS].isna().all(axis=None)
    assert table["risk"].notna().all()


def test_no_check_is_made_under_shift_or_on_a_plain_function():
    shifted = evaluate({}, Linear(3), 8, 400, test=Linear(3, noise=1))
    plain = evaluate({"oracle": zero}, Linear(3), 8, 400)
    for table in (shifted, plain):
        assert table[["oracle_check", "bayes_ratio"]].to_numpy().tolist() == [["", 1]]


def test_components_are_checked_together_by_their_weights():
    # With no examples, the oracle's error on the wide component is far above its variance.
    prior = Mixture([Linear(2), Linear(2, scale=5)], [9, 1])
    assert evaluate({}, prior, 0, 1000, test=prior.components)["bayes_ratio"].notna().all()
    wrong = Mixture([Linear(3, scale=0.1), overconfident])
    with pytest.warns(RuntimeWarning):
        assert (evaluate({}, wrong, 8, 200, test=wrong.components)["oracle_check"] == "fail").all()


@pytest.mark.parametrize("tasks", [2, 12, 200])
@pytest.mark.parametrize("prior", [TaskPool(4, dim=4), TaskPool(1), SparseLinear(8, 2), Linear(1)], ids=repr)
def test_a_right_oracle_passes_with_heavy_tails_and_few_tasks(prior, tasks):
    for seed in range(5):
        assert (evaluate({}, prior, [1, 6], tasks, 4, seed=seed)["oracle_check"] == "pass").all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(1e-4, 1), st.integers(1, 300), st.floats(0, 5), st.integers(-100, 100))
def test_false_alarms_are_bounded_whatever_the_tail(chance, prompts, spread, exponent):
    rng = np.random.default_rng(0)
    claimed = 10.0**exponent * rng.lognormal(0, spread, prompts)
    errors = claimed / chance * (rng.random((60, prompts)) < chance)
    p_values = np.array([p_value([excess_gains(each, claimed)]) for each in errors])
    assert np.mean(p_values < 0.2) <= 0.2


def test_one_prompt_alone_cannot_fail_an_oracle_that_is_certain():
    errors = np.zeros(100)
    errors[0] = 4
    assert p_value([excess_gains(errors, np.zeros(100))]) > 1e-4
    errors[:3] = 4
    assert p_value([excess_gains(errors, np.zeros(100))]) < 1e-4


def test_bench_withholds_the_ratio_everywhere(tmp_path):
    flags = f"--model test_oracle_check:zero --n 4 8 --tasks 100 --out {tmp_path}"
    result = command(f"bench --prior faulty_oracles:overconfident {flags}")
    assert result.exit_code == 0
    assert "withheld" in result.output
    assert all(f"no comparison with Bayes at n = {n}" in result.output for n in (4, 8))
    assert pd.read_csv(tmp_path / "risks.csv")[COMPARISONS].isna().all(axis=None)
    assert [path.name for path in tmp_path.glob("*.png")] == ["risk.png"]


def test_score_makes_the_same_check(tmp_path):
    export(overconfident, tmp_path / "tasks.npz", n=8, tasks=100)
    table = score(tmp_path / "tasks.npz", np.zeros((100, 64)))
    assert (table["oracle_check"] == "fail").all()
    assert table[COMPARISONS].isna().all(axis=None)
