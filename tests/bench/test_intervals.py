"""Intervals under skewed, heavy-tailed errors. benchmarks/interval_coverage.py measures more cases."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from user_models import least_squares

from posterior_icl import Besov, GaussianProcess, Linear, PosteriorMean, SparseLinear, TaskPool, evaluate
from posterior_icl.bench.intervals import distance_estimate, mean_estimate, ratio_estimate, tail_shape
from posterior_icl.bench.report import risk_report

SEEDS = 300


def assert_covers(rows, name, truth):
    """At least 92 in 100, less two standard errors of the count."""
    covered = (rows[f"{name}_low"] <= truth) & (truth <= rows[f"{name}_high"])
    assert covered.mean() > 0.92 - 2 * np.sqrt(0.92 * 0.08 / len(rows))
    assert (rows[f"{name}_low"] >= 0).all()


def over_seeds(models, prior, n):
    table = pd.concat(evaluate(models, prior, n, 200, 16, seed=seed) for seed in range(SEEDS))
    return [rows for _, rows in table.groupby("predictor", sort=False)]


def test_least_squares_with_three_examples_to_spare():
    oracle, model = over_seeds({"least squares": least_squares}, Linear(5, noise=0.5), 8)
    risk, bayes = 0.25 * 5 / 2, oracle["conditional_risk"].mean()  # σ² d / (n - d - 1)
    for name, truth in (("risk", risk), ("bayes_ratio", risk / bayes), ("distance", risk - bayes)):
        assert_covers(model, name, truth)
    assert (abs(model["distance"] - (risk - bayes)) < 1.97 * model["distance_se"]).mean() < 0.85


@pytest.mark.parametrize(("prior", "n"), [(SparseLinear(8, 2), 6), (TaskPool(4, dim=4), 8)])
def test_priors_whose_bayes_risk_comes_from_rare_prompts(prior, n):
    oracle, model = over_seeds({"ridge": PosteriorMean(Linear(prior.dim, prior.noise))}, prior, n)
    assert_covers(oracle, "risk", oracle["conditional_risk"].mean())
    assert_covers(model, "bayes_ratio", model["risk"].mean() / oracle["conditional_risk"].mean())


def test_the_table_and_the_report_say_when_an_interval_is_open():
    table = evaluate({"ridge": PosteriorMean(Linear(4, noise=0.5))}, TaskPool(4, dim=4), n=8, tasks=500)
    oracle, ridge = table.itertuples()
    assert oracle.risk_high == np.inf > ridge.risk_high and "open interval for risk" in oracle.note
    assert (oracle.bayes_ratio_low, oracle.bayes_ratio_high, oracle.distance_high) == (1, 1, 0)
    assert "ridge: open interval for bayes_ratio" in risk_report(table, 8)


@pytest.mark.parametrize("shape", [0.3, 0.7, 1.5])
def test_the_shape_of_a_pareto_tail(shape):
    values = np.random.default_rng(0).random(100_000) ** -shape
    assert tail_shape(values) == pytest.approx(shape, rel=4 / np.sqrt(3 * 100_000**0.5))
    assert (mean_estimate([(1, values)]).high == np.inf) == (shape > 1)


def test_light_tails_cost_little_width():
    found = mean_estimate([(1, np.random.default_rng(0).chisquare(10, 1000))])
    assert 1 < (found.high - found.low) / (2 * 1.96 * found.se) < 1.05


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(2, 300), st.floats(0, 12), st.floats(0, 1), st.integers(-20, 20))
def test_ends_are_ordered_never_negative_and_free_of_units(seed, count, spread, zeros, exponent):
    rng, scale = np.random.default_rng(seed), 4.0**exponent
    top, bottom = rng.lognormal(0, spread, (2, count)) * (rng.random((2, count)) > zeros)
    mean, ratio = mean_estimate([(1, top)]), ratio_estimate([(1, top)], [(1, bottom)])
    for found in (mean, ratio, distance_estimate([(1, top - bottom)], 1.0)):
        assert 0 <= found.low <= found.value <= found.high
    assert mean_estimate([(1, scale * top)]).high == pytest.approx(scale * mean.high)
    assert ratio_estimate([(1, scale * top)], [(1, scale * bottom)]).low == pytest.approx(ratio.low)


def test_evaluate_has_the_conditional_risk_of_the_test_distribution():
    prior, test = Linear(3, noise=0.5), Linear(3, noise=2)
    for table in (evaluate({}, prior, 8, 4000, 4), evaluate({}, prior, 8, 4000, 4, test)):
        (row,) = table.itertuples()
        assert abs(row.conditional_risk - row.risk) < 4 * row.se and row.conditional_risk_se < row.se
    assert "conditional_risk" not in evaluate({}, prior, 8, 4, conditional=False)
    assert "conditional_risk" not in evaluate({}, GaussianProcess(), 8, 4, test=Besov(2))
