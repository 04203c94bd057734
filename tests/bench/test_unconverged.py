"""A prompt on which the oracle misses its tolerance costs no other, and is accounted for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from faulty_oracles import stalling
from support import command

from posterior_icl import ConvergenceError, Linear, PosteriorMean, evaluate, export, score
from posterior_icl.bench.cases import cases_of
from posterior_icl.bench.figures import posterior as side_figures
from posterior_icl.bench.shards import Cell

EXACT = PosteriorMean(Linear(3, noise=0.5))
either_way = pytest.mark.parametrize("prior", [stalling, replace(stalling, has_last_try=False)])


def shrunk(x, y, x_query):
    return 0.8 * EXACT(x, y, x_query)


def stalled(prior, n, tasks, queries):
    cell = Cell(cases_of(prior, None)[0], n, tasks, queries, 0)
    rows = np.flatnonzero(np.concatenate([prior.stalls(shard.sample().x) for shard in cell.shards()]))
    assert len(rows)
    return rows


@either_way
def test_the_prompts_are_named_and_the_intervals_hold_those_of_a_converged_oracle(prior):
    rows = stalled(prior, 8, 600, 8)
    with pytest.warns(RuntimeWarning, match=f"missed its tolerance on prompts {rows[0]}, {rows[1]}"):
        table = evaluate({"shrunk": shrunk}, prior, 8, 600, 8, density=True)
    right = evaluate({"shrunk": shrunk, "oracle": lambda *prompt: EXACT(*prompt)}, prior, 8, 600, 8)
    assert table["unconverged"].tolist() == [len(rows)] * 2
    assert (table["oracle_check"] == "pass").all()
    assert table["risk"][1] == right["risk"][1]
    assert np.isfinite(table["log_loss"][0])
    assert table["conditional_risk"].notna().all()
    for row, name in ((0, "risk"), (1, "bayes_ratio"), (1, "distance")):
        assert table[f"{name}_low"][row] < right[f"{name}_low"][row]
        assert table[f"{name}_high"][row] > right[f"{name}_high"][row]


@either_way
@pytest.mark.parametrize("threshold", [0, -9])
def test_no_ratio_is_given_if_many_prompts_fail(prior, threshold):
    with pytest.warns(RuntimeWarning, match="% of the prompts"):
        table = evaluate({"shrunk": shrunk}, replace(prior, threshold=threshold), 8, 12, 2)
    assert table["bayes_ratio"].isna().all()
    assert np.isfinite(table["risk"][1])


def test_a_call_that_the_oracle_gives_up_is_still_an_error():
    with pytest.raises(ConvergenceError, match="rest were not tried"):
        evaluate({}, replace(stalling, threshold=0), 8, 200)


def test_under_shift_the_conditional_risk_survives_a_failed_prompt():
    table = evaluate({}, replace(stalling, threshold=9), 8, 600, 8, test=replace(stalling, noise=1))
    assert abs(table["conditional_risk"][0] - table["risk"][0]) < 3 * table["se"][0]


@either_way
def test_export_marks_the_prompts_and_score_gives_the_table_of_evaluate(prior, tmp_path):
    rows = stalled(prior, 8, 300, 8)
    with pytest.warns(RuntimeWarning, match=f"prompts? {rows[0]}"):
        export(prior, tmp_path / "tasks.npz", 8, 300, 8)
        expected = evaluate({"model": shrunk}, prior, 8, 300, 8)
    with np.load(tmp_path / "tasks.npz") as saved:
        assert np.flatnonzero(~saved["oracle_converged"]).tolist() == rows.tolist()
        predictions = shrunk(saved["x"], saved["y"], saved["x_query"])
    pd.testing.assert_frame_equal(score(tmp_path / "tasks.npz", predictions), expected)


def test_bench_names_the_prompts_of_every_length_also_from_saved_shards(tmp_path):
    flags = f"--model test_unconverged:shrunk --n 4 8 --tasks 300 --queries 4 --out {tmp_path}"
    for _ in range(2):
        result = command(f"bench --prior faulty_oracles:stalling {flags}")
        errors = pd.read_csv(tmp_path / "errors.csv").query("predictor == 'shrunk' and not converged")
        for n in (4, 8):
            rows = stalled(stalling, n, 300, 4).tolist()
            assert errors.query(f"n == {n}")["prompt"].tolist() == rows
            assert f"{', '.join(map(str, rows))} (beta=all, n = {n})" in result.output
    assert "oracle-mu missed" not in result.output  # it is the oracle here, so one note serves both
    assert (tmp_path / "ratio.png").exists()


def test_no_side_figure_costs_the_run_or_another_figure(tmp_path, monkeypatch):
    answer = PosteriorMean.posterior

    def failing(oracle, x, y, x_query):
        error = ConvergenceError("stalled")
        if x_query.shape[1] == 200:  # the figure of one prompt
            raise error
        posterior = answer(oracle, x, y, x_query)
        if y.shape[1] == 4:  # a length that only the figure of the smoothness has
            error.prompts, error.posterior = np.array([1]), posterior
            raise error
        return posterior

    monkeypatch.setattr(PosteriorMean, "posterior", failing)
    monkeypatch.setattr(side_figures, "_PROMPTS", 3)
    monkeypatch.setattr(side_figures, "_LENGTHS", (2, 4))
    flags = "--alpha 3 4 --dim 2 --noise 0.3 --n 2 3 --tasks 2 --queries 2 --no-transformer"
    result = command(f"bench --preset paper {flags} --out {tmp_path}")
    assert result.exit_code == 0
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        "risk",
        "adaptation",
        "figure2",
        "figure3",
        "smoothness",
    }
    assert "the figure 'prompt' is not drawn: stalled" in result.output
    assert "prompts 1 (β = 3, n = 4), 1 (β = 4, n = 4)" in result.output


def test_the_band_of_the_smoothness_allows_any_answer_to_a_failed_prompt():
    mean, low, high = side_figures._mean_and_band(np.array([[0.5, 0.5, 0.5, np.nan]]))
    assert (mean.item(), low.item(), high.item()) == (0.5, 0.375, 0.625)
