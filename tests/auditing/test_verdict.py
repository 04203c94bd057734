"""The audit fails wrong oracles and passes right ones, and its command writes what it found."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from faulty_oracles import Misjudging, drops_a_mode, stalling
from outside_prior import Steps
from support import command, contents, exact_bayes_risk

from posterior_icl import GaussianProcess, Linear, TaskPool, audit
from posterior_icl.auditing.ranks import DRAWS, rank_histograms, ranks_p_value


def test_a_sampler_that_drops_a_mode_fails():
    (row,) = audit(drops_a_mode, 2, 30, steps=50).itertuples()
    assert row.verdict == "fail"
    assert row.upper > 2 * row.lower


def test_a_variance_that_is_too_wide_fails_by_the_ranks():
    (row,) = audit(Misjudging(3, noise=0.5, noise_factor=3), 16, 60, steps=1).itertuples()
    assert row.verdict == "fail"
    assert row.note.startswith("the ranks of the truth")


def test_an_oracle_that_ignores_examples_fails_though_it_is_calibrated_at_the_queries():
    (row,) = audit(Misjudging(3, noise=0.5, ignored=3), 4, 60, steps=1).itertuples()
    assert row.verdict == "fail"
    assert row.p_variance > 0.1


@pytest.mark.parametrize(("factor", "verdict"), [(0.3, "fail"), (1.001, "pass"), (9, "inconclusive")])
def test_a_solver_with_no_distribution_is_judged_by_its_variance(factor, verdict):
    (row,) = audit(Misjudging(2, noise=0.5, variance_factor=factor), 4, 40, steps=10).itertuples()
    assert row.verdict == verdict
    assert np.isnan(row.p_ranks)
    assert "no ranks for any prompt" in row.note


def test_responses_that_do_not_follow_the_likelihood_void_the_chains():
    @dataclass(frozen=True)
    class Noisier(Linear):
        def values(self, keys, x, x_query):
            f, truth = super().values(keys, x, x_query)
            return [f + np.random.default_rng(0).standard_normal(f.shape), truth]

        def solver(self, tolerance):
            return super().solver(tolerance)

    (row,) = audit(Noisier(2), 4, 40, steps=40).itertuples()
    assert (row.verdict, row.upper) == ("fail", row.risk)
    assert np.isnan(row.lower)


@pytest.mark.parametrize("prior", [Steps(), GaussianProcess()], ids=repr)
def test_without_a_chain_a_right_oracle_passes_with_ties_and_with_equal_prompts(prior):
    table = audit(prior, [0, 20], 300)
    assert (table["verdict"] == "pass").all()
    assert table["lower"].isna().all()
    assert table["note"].str.contains("the calibration tests stand alone").all()
    assert table["coverage"].between(0.86, 0.94).all()


def test_a_small_pool_passes_despite_its_tail():
    assert audit(TaskPool(4, dim=4), 8, 30, steps=5)["verdict"].item() == "pass"


def test_values_that_differ_by_rounding_are_ties():
    values = np.full((1 + DRAWS, 8000), 0.1)
    values[0] = np.float32(0.1)
    shares = rank_histograms(values, np.ones(4000), np.random.default_rng(0))
    assert np.abs(shares - 0.05).max() < 0.015


def test_queries_that_all_have_one_rank_raise_no_false_alarms():
    rng = np.random.default_rng(0)
    p_values = [ranks_p_value(np.eye(20)[rng.integers(20, size=(100, 1))], 0.1) for _ in range(100)]
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


@pytest.mark.parametrize("has_last_try", [True, False])
def test_an_unconverged_prompt_is_named_and_fails_nothing(has_last_try):
    (row,) = audit(replace(stalling, threshold=1.8, has_last_try=has_last_try), 8, 60, steps=5).itertuples()
    assert row.unconverged > 0
    assert row.verdict == "pass"
    assert "no converged answer to prompt" in row.note
    assert row.lower < row.upper


def test_an_oracle_that_gives_up_still_gets_its_bounds_and_its_figure(tmp_path):
    line = f"audit --prior faulty_oracles:giving_up --n 4 --tasks 40 --steps 30 --out {tmp_path}"
    assert command(line).exit_code == 0
    (row,) = pd.read_csv(tmp_path / "audit.csv").itertuples()
    assert (row.verdict, row.unconverged) == ("inconclusive", 40)
    assert row.lower_low < exact_bayes_risk(Linear(3, noise=0.5), 4) < row.upper
    assert f"with {row.upper:.3g} of the upper one" in row.note
    assert (tmp_path / "audit.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "linear"}, "prior must be"),
        ({"n": []}, "n is empty"),
        ({"n": -1}, "n must be"),
        ({"tasks": 1}, "tasks must be"),
        ({"steps": 0}, "steps must be"),
        ({"queries": 10_000}, "at most 1,024 queries"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        audit(**{"prior": Linear(2)} | options)


def test_the_command_writes_the_table_of_audit_and_keeps_other_runs_apart(tmp_path):
    line = f"audit --prior faulty_oracles:stalling --n 4 --tasks 20 --steps 5 --out {tmp_path}"
    assert command(line).exit_code == 0
    saved = pd.read_csv(tmp_path / "audit.csv", keep_default_na=False).drop(columns="format")
    pd.testing.assert_frame_equal(saved, audit(stalling, 4, 20, steps=5), check_dtype=False)
    assert pd.read_csv(tmp_path / "ranks.csv").groupby("kind")["share"].sum().tolist() == pytest.approx(
        [1] * 3
    )
    before = contents(tmp_path)
    assert tmp_path / "audit.pdf" in before
    assert "differs in seed" in command(f"{line} --seed 1").output
    assert contents(tmp_path) == before


def test_the_command_exits_with_an_error_if_the_oracle_fails(tmp_path):
    result = command(
        f"audit --prior faulty_oracles:overconfident --n 8 --tasks 20 --steps 5 --out {tmp_path}"
    )
    assert result.exit_code == 1
    assert "fails its audit at n = 8" in result.output
    assert (tmp_path / "audit.png").exists()
