"""The excess risk is one number, whether training logs it or `evaluate` reports it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from posterior_icl import Besov, PosteriorMean, evaluate
from posterior_icl.bench.shards import Shard
from posterior_icl.transformer import Architecture, Recipe, train
from posterior_icl.transformer.figures import plot_learning_curve
from posterior_icl.transformer.validation import Validation

PRIOR = Besov(2)
N = 8
PROMPTS = 24
TASKS = PRIOR.sample(PROMPTS, N, queries=32, seed=(0, N), stream="validation")


@pytest.fixture
def assert_as_evaluated(monkeypatch):
    """Compare a row of a log with `evaluate` on the validation prompts."""
    monkeypatch.setattr(Shard, "sample", lambda shard: TASKS)

    def check(logged, model):
        oracle, row = evaluate({"model": model}, PRIOR, N, PROMPTS, queries=32).itertuples()
        names = ["excess_risk", "excess_risk_se", "risk", "risk_se", "bayes_risk"]
        expected = [row.distance, row.distance_se, row.risk, row.se, oracle.risk]
        np.testing.assert_allclose([logged[name] for name in names], expected, rtol=1e-9)

    return check


def test_the_logged_excess_risk_is_the_distance_of_evaluate(tmp_path, assert_as_evaluated):
    recipe = Recipe(Architecture(layers=1, heads=1, width=8, hidden=8), (N, N), steps=2)
    model = train(PRIOR, tmp_path, recipe, validation_prompts=PROMPTS, progress=False)
    assert_as_evaluated(pd.read_csv(tmp_path / "log.csv").iloc[-1], model)


@pytest.mark.parametrize("offset_in_variances", [0, 0.5, 3])
def test_the_oracles_own_variance_is_taken_off_down_to_zero(offset_in_variances, assert_as_evaluated):
    oracle = PosteriorMean(PRIOR)
    variance = np.mean(oracle.posterior(TASKS.x, TASKS.y, TASKS.x_query).mc_error ** 2)
    assert variance > 0

    def model(*prompts):
        return oracle(*prompts) + np.sqrt(offset_in_variances * variance)

    (logged,) = Validation(PRIOR, (N, N), PROMPTS, oracle).score(model)
    assert logged["excess_risk"] == pytest.approx(max(offset_in_variances - 1, 0) * variance, rel=1e-6, abs=0)
    assert_as_evaluated(logged, model)


@pytest.mark.parametrize(
    ("excess", "se", "label", "shown"),
    [
        ([0.1, 0, 0.01], 0.001, "excess risk", [0.002, 0.01, 0.1]),
        ([0, 0, 0], 0.001, "excess risk", [0.002] * 3),
        ([0, 0, 0], 0, "risk", [0.5] * 3),
    ],
)
def test_a_learning_curve_shows_every_report_on_its_log_axis(excess, se, label, shown, tmp_path, monkeypatch):
    figures = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: (figures.append(figure), save(figure, path)))
    log = {
        "step": [1, 2, 3],
        "n": N,
        "risk": 0.5,
        "risk_se": 0.1,
        "excess_risk": excess,
        "excess_risk_se": se,
    }
    with warnings.catch_warnings(action="error", category=UserWarning):
        plot_learning_curve(pd.DataFrame(log), tmp_path / "curve")
    (panel,) = figures[0].axes
    heights = np.concatenate([line.get_ydata() for line in panel.lines])
    assert (panel.get_yscale(), panel.get_ylabel()) == ("log", label)
    assert sorted(heights[~np.isnan(heights)]) == pytest.approx(shown)
