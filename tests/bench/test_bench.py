import json
import math
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from support import contents

from posterior_icl import Besov, LimitError, Mixture, evaluate
from posterior_icl.bench.baselines import KernelSmoother
from posterior_icl.bench.bound import bound_table
from posterior_icl.bench.cases import cases_of
from posterior_icl.bench.figures import draw_curves
from posterior_icl.bench.folder import write_table
from posterior_icl.bench.lineup import Lineup
from posterior_icl.bench.plan import Settings, plan_cases, plan_cells, plan_notes
from posterior_icl.bench.runner import run
from posterior_icl.bench.samples import samples_of
from posterior_icl.bench.scoring import score_tasks
from posterior_icl.bench.shards import Cell

PRIOR = Mixture([Besov(2), Besov(4)], [1, 3])
SMALL = Settings(PRIOR, lengths=(8, 16), tasks=20, queries=4, transformer=False)


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    settings = replace(SMALL, betas=(3,), shifts=((0, 1), (0.5, 1.5)), tasks=300, queries=16, lengths=(4, 8))
    return run(settings, tmp_path_factory.mktemp("run"))


def test_the_rows_are_those_of_evaluate(shifted):
    direct = evaluate({"kernel": KernelSmoother()}, PRIOR, [4, 8], 300, 16, Besov(2, coarse_range=(0, 1)))
    saved = pd.read_csv(shifted.folder / "risks.csv", keep_default_na=False)
    saved = saved[saved["test"].isin(direct["test"]) & saved["predictor"].isin(direct["predictor"])]
    pd.testing.assert_frame_equal(saved[direct.columns].reset_index(drop=True), direct, check_dtype=False)


def test_the_saved_errors_give_the_risks(shifted):
    keys = ["test", "n", "predictor"]
    errors = pd.read_csv(shifted.folder / "errors.csv").groupby(keys)["error"].agg(["mean", "sem"])
    risks = shifted.risks.set_index(keys).loc[errors.index]
    assert len(errors) == 9 * 2 * 4
    np.testing.assert_allclose(errors, risks[["risk", "se"]])


def test_the_whole_prior_is_its_components_by_weight(shifted):
    rows = shifted.risks.query("shift == 'none' and n == 8").set_index(["predictor", "beta"])
    oracle = rows.loc["oracle"]
    assert oracle.loc["all", "risk"] == pytest.approx(oracle.loc[["2", "4"], "risk"] @ [0.25, 0.75])
    assert oracle.loc["all", "se"] == pytest.approx(math.hypot(*oracle.loc[["2", "4"], "se"] * [0.25, 0.75]))
    assert rows.loc[("oracle-mu", "all"), "risk"] == oracle.loc["all", "risk"]


def test_the_oracle_that_knows_the_shift_is_better_where_the_support_moves(shifted):
    rows = shifted.risks.query("predictor == 'oracle-mu' and shift == 'coarse_range=(0.5, 1.5)'")
    assert (rows["bayes_ratio"] + 4 * rows["bayes_ratio_se"] < 1).all()


def test_adaptation_is_the_risk_over_that_of_the_informed_oracle(shifted):
    risks = shifted.risks.query("beta != 'all'").set_index(["predictor", "test", "n"])["risk"]
    expected = risks["oracle"] / risks["oracle-mu"]
    table = pd.read_csv(shifted.folder / "adaptation.csv").set_index(["test", "n"])
    assert set(table["predictor"]) == {"oracle"}
    pd.testing.assert_series_equal(table["ratio"], expected, check_names=False)
    assert table["ratio"].between(table["ratio_low"], table["ratio_high"]).all()


def test_proposition_1(shifted):
    bound = shifted.bound.query("predictor == 'kernel' and n == 8").set_index("test")
    risks = shifted.risks.query("n == 8").set_index(["predictor", "test"])
    row = bound.loc["beta=2, coarse_range=(0, 1)"]
    assert (row["chi_square_component"], row["chi_square"], row["R"]) == (1, 7, PRIOR.bound)
    assert row["excess"] == pytest.approx(risks.loc[("kernel", "beta=all"), "distance"])
    assert row["shift_term"] == pytest.approx(4 * PRIOR.bound * math.sqrt(8 * row["excess"]))
    assert row["oracle_term"] == pytest.approx(2 * risks.loc[("oracle", row.name), "risk"])
    assert (bound["risk"] < bound["bound"]).all()
    assert np.isinf(bound.loc[["beta=3", "beta=2, coarse_range=(0.5, 1.5)"], "bound"]).all()


def test_proposition_1_is_about_the_clipped_predictor():
    cell = Cell(cases_of(PRIOR, None)[0], 8, 20, 4, 0)
    predictors = {
        name: lambda x, y, x_query, value=value: np.full(x_query.shape[:2], value)
        for name, value in (("oracle", 0.0), ("huge", 1e6), ("at the bound", PRIOR.bound))
    }
    scores = score_tasks(next(cell.shards()).sample(), predictors, PRIOR.bound, density=False)[0]
    huge, at_the_bound = bound_table(samples_of({cell: scores}), PRIOR).drop(columns="predictor").to_numpy()
    assert huge.tolist() == at_the_bound.tolist()


def test_run_json(shifted):
    record = json.loads((shifted.folder / "run.json").read_text())
    assert {"format", "version", "versions", "hardware"} < set(record)
    assert (record["settings"]["prior"], record["settings"]["seed"]) == (PRIOR.describe(), 0)


def test_ctrl_c_loses_only_the_shard_in_progress(tmp_path, monkeypatch):
    expected, score, scored = run(SMALL, tmp_path / "whole").risks, Lineup.answer, []

    def interrupted_once(lineup, cell, tasks):
        scored.append(cell)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(lineup, cell, tasks)

    monkeypatch.setattr(Lineup, "answer", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(SMALL, tmp_path / "out")
    pd.testing.assert_frame_equal(run(SMALL, tmp_path / "out").risks, expected, check_exact=True)
    assert len(scored) == len(set(scored)) + 1 == 5


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"tasks": 21}, "prompts"),
        ({"lengths": (8,)}, "prompts"),
        ({"tolerance": 0.05}, "tolerance"),
        ({"shifts": ((0, 1),)}, "tests"),
        ({"prior": Mixture(PRIOR.components)}, "prior"),
        ({"transformer": True}, "transformer"),
    ],
)
def test_another_run_is_refused_and_left_as_it_was(tmp_path, change, named):
    run(SMALL, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"differs in {named}"):
        run(replace(SMALL, **change), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text"), [("risks.csv", "mine"), ("run.json", "[1]"), ("run.json", '{"set')]
)
def test_foreign_files_are_refused_and_left_as_they_were(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match="choose another --out"):
        run(SMALL, tmp_path)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


@pytest.mark.parametrize("kept", [0, 3, 400])
def test_a_damaged_shard_is_named(tmp_path, kept):
    run(SMALL, tmp_path)
    shard = next(tmp_path.glob("shards/*.npz"))
    shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"{shard.name} is damaged"):
        run(SMALL, tmp_path)


def test_default_folders_keep_runs_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(SMALL).folder == run(SMALL).folder != run(replace(SMALL, seed=1)).folder


@pytest.mark.parametrize(("limit", "longest"), [(2**20, 2**16), (2**14, 2**14), (2**10, 128), (40, 32)])
def test_the_default_grid_stops_at_the_oracles_limit(limit, longest):
    def check(n):
        if n > limit:
            raise LimitError

    settings = Settings(Besov(2))
    cells = plan_cells(settings, plan_cases(settings)[0], check)
    assert (cells[0].n, cells[-1].n) == (8, longest)
    assert bool(plan_notes(settings, cells)) == (longest <= 128)


def test_one_posterior_is_computed_once():
    settings = Settings(Mixture([Besov(2)]))
    (case,) = plan_cases(settings)
    predictors = Lineup(settings, [case]).at(Cell(case, 8, 2, 1, 0))
    assert predictors["oracle-mu"] is predictors["oracle"]


def test_names_stay_text_and_figures_leave_no_settings_behind(tmp_path, shifted):
    names = {"kernel": "=1+1", "series": r"_$\broken{$"}
    risks = shifted.risks.query("beta == '2' and shift == 'none'").replace({"predictor": names})
    write_table(tmp_path / "risks.csv", risks)
    assert set(pd.read_csv(tmp_path / "risks.csv")["predictor"]) > {"'=1+1", names["series"]}
    before = dict(matplotlib.rcParams.copy())
    draw_curves(risks, shifted.rates, tmp_path)
    assert dict(matplotlib.rcParams.copy()) == before
    assert (tmp_path / "risk.pdf").read_bytes().startswith(b"%PDF")


def test_the_conditional_risk_is_the_risk_with_less_noise(tmp_path):
    # At this n the errors have light enough tails for 1,000 prompts to pin down each standard error.
    settings = Settings(PRIOR, shifts=((0.0, 1.0),), lengths=(32,), tasks=1000, queries=16, transformer=False)
    risks = run(settings, tmp_path).risks
    assert ((risks["conditional_risk"] - risks["risk"]).abs() < 3 * risks["se"]).all()
    oracles = risks[risks["predictor"] == "oracle"]
    assert (oracles["conditional_risk_se"] < 0.8 * oracles["se"]).all()


def test_the_conditional_risk_is_the_risk_under_heavy_tails_too(tmp_path):
    settings = Settings(PRIOR, shifts=((0.0, 1.0),), lengths=(6,), tasks=4000, queries=16, transformer=False)
    risks = run(settings, tmp_path).risks
    assert ((risks["conditional_risk"] - risks["risk"]).abs() < 3 * risks["se"]).all()
    oracles = risks[risks["predictor"] == "oracle"]
    # Not in every row: the estimated error of a heavy-tailed mean is itself erratic.
    assert (oracles["conditional_risk_se"] / oracles["se"]).mean() < 0.8


@pytest.mark.slow
def test_under_heavy_tails_it_has_less_noise_in_every_row_given_enough_prompts(tmp_path):
    settings = Settings(
        PRIOR, shifts=((0.0, 1.0),), lengths=(6,), tasks=100_000, queries=16, transformer=False
    )
    oracles = run(settings, tmp_path).risks.query("predictor == 'oracle'")
    assert (oracles["conditional_risk_se"] < 0.8 * oracles["se"]).all()
