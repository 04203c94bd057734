"""Tables, figures, audits and training where a prompt without noise determines g."""

import numpy as np
import pandas as pd
import pytest
from user_models import least_squares

from posterior_icl import Linear, PosteriorMean, SparseLinear, TaskPool, audit, evaluate, export, score
from posterior_icl.bench.figures import draw_curves
from posterior_icl.bench.report import risk_report
from posterior_icl.transformer.validation import Validation

pytestmark = pytest.mark.filterwarnings("error")

PRIOR = Linear(5, noise=0)


def shrunk(x, y, x_query):
    return 0.9 * least_squares(x, y, x_query)


def test_a_table_says_that_the_bayes_risk_is_zero():
    table = evaluate({"exact": least_squares, "shrunk": shrunk}, PRIOR, n=[3, 5, 9], tasks=400, queries=4)
    assert (table["oracle_check"] == "pass").all()
    short, determined = table[table["n"] == 3], table[table["n"] >= 5]
    assert (abs(short["risk"] - 2)[:2] < 4 * short["se"][:2]).all() and "determined" not in "".join(
        short["note"]
    )
    assert determined["note"].str.contains("the Bayes risk is 0").all()
    assert not determined["note"].str.contains("open interval").any()
    exact = determined[determined["predictor"] != "shrunk"]
    assert not exact.filter(regex="risk|distance").to_numpy().any()
    assert (exact[["bayes_ratio", "bayes_ratio_low", "bayes_ratio_high"]] == 1).all(axis=None)
    for row in determined[determined["predictor"] == "shrunk"].itertuples():
        assert row.bayes_ratio_low == np.inf and row.distance == pytest.approx(row.risk)
        assert abs(row.risk - 0.05) < 4 * row.se and row.risk_high < 0.07
    assert "nan" not in risk_report(table, 9)


def test_with_noise_a_risk_of_zero_stays_open():
    (row,) = evaluate({}, TaskPool(2, noise=1e-3), n=16, tasks=50).itertuples()
    assert (row.risk, row.risk_high) == (0, np.inf)


def test_exported_tasks_are_scored_alike(tmp_path):
    export(PRIOR, tmp_path / "tasks.npz", n=6, tasks=50)
    with np.load(tmp_path / "tasks.npz") as file:
        prompt = file["x"], file["y"], file["x_query"]
    table = score(tmp_path / "tasks.npz", {"exact": least_squares(*prompt), "shrunk": shrunk(*prompt)})
    assert table["bayes_ratio"].tolist() == [1, 1, np.inf] and (table["oracle_check"] == "pass").all()


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [[2, 4, 8], [8, 16]])
def test_figures_mark_what_a_logarithmic_axis_cannot_show(lengths, tmp_path):
    table = evaluate({"exact": least_squares}, PRIOR, lengths, 20, 2).assign(extrapolated=False)
    draw_curves(table, pd.DataFrame(columns=["test", "predictor", "slope"]), tmp_path)
    assert (tmp_path / "risk.png").exists()


@pytest.mark.parametrize(
    ("prior", "lengths"),
    [
        (Linear(20, noise=0), [10, 20]),
        (SparseLinear(20, 3, noise=0), [3, 4]),
        (TaskPool(64, noise=0), [0, 1]),
    ],
    ids=["linear", "sparse", "pool"],
)
def test_the_audit_passes_on_both_sides_of_the_threshold(prior, lengths):
    short, determined = audit(prior, lengths, tasks=60).itertuples()
    assert short.verdict == determined.verdict == "pass"
    assert short.upper > 1 and "with noise=0 has no Markov chain" in short.note
    assert determined.lower == determined.upper_high == determined.variance == 0


def test_validation_logs_no_rounding_errors():
    rows = Validation(PRIOR, (2, 32), 16, PosteriorMean(PRIOR)).score(least_squares)
    assert [row["bayes_risk"] > 0 for row in rows] == [True, False, False]
    assert not any(row["excess_risk"] for row in rows)
