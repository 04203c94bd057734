"""A user's model and prior, by every route to a score."""

import numpy as np
import pandas as pd
import pytest
import user_models
import user_priors
from support import command
from user_models import least_squares, prior

from posterior_icl import Besov, GaussianProcess, LimitError, Mixture, TaskPool, evaluate, export, score
from posterior_icl.adapters import PFN
from posterior_icl.transformer import load_transformer

SIZE = {"n": 6, "tasks": 300, "queries": 4}
FLAGS = "--prior user_models:prior --n 6 --tasks 300 --queries 4"
mixed = Mixture([Besov(2), Besov(2, noise=0.3), GaussianProcess(), GaussianProcess(lengthscale=1)])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(table, predictor):
    return (
        table[table["predictor"] == predictor].select_dtypes("number").drop(columns="format", errors="ignore")
    )


def test_least_squares_gets_one_score_by_every_route():
    models = {name: getattr(user_models, name) for name in ("least_squares", "causal", "regressor")}
    table = evaluate(
        models | {"module": user_models.Module(), "pfn": PFN(user_models.SequenceFirst())}, prior, **SIZE
    )
    rows = [numbers(table, name) for name in (*models, "module", "pfn")]

    assert (
        command(
            f"bench {FLAGS} --out run --model " + " ".join(f"user_models:{it}" for it in models)
        ).exit_code
        == 0
    )
    rows += [numbers(pd.read_csv("run/risks.csv"), name) for name in models]

    assert command(f"export {FLAGS} --out tasks.npz").exit_code == 0
    with np.load("tasks.npz") as saved:
        np.save("mine.npy", least_squares(saved["x"], saved["y"], saved["x_query"]))
    assert "mine" in command("score tasks.npz mine.npy --out scores.csv").output
    rows += [
        numbers(pd.read_csv("scores.csv"), "mine"),
        numbers(score("tasks.npz", np.load("mine.npy")), "model"),
    ]

    assert len(rows) == 10 and all(len(row) == 1 for row in rows)
    for row in rows:
        np.testing.assert_allclose(row[rows[0].columns], rows[0], rtol=1e-8)
    # For Gaussian inputs, least squares has the risk σ² d / (n - d - 1).
    assert rows[0]["risk_low"].item() < 0.01 * 3 / 2 < rows[0]["risk_high"].item()


def test_a_test_distribution_with_other_noise_and_inputs():
    table = evaluate({"mine": least_squares}, prior, **SIZE, test=user_models.noisier)
    assert set(table["shift"]) == {"noise=0.5 inputs=ball"} and table["risk"].min() > 0.1
    export(prior, "tasks.npz", **SIZE, test=user_models.noisier)
    with np.load("tasks.npz") as saved:
        answer = least_squares(saved["x"], saved["y"], saved["x_query"])
    pd.testing.assert_frame_equal(score("tasks.npz", {"mine": answer}), table)
    with pytest.raises(ValueError, match=r"test distribution's x.*outside the domain"):
        evaluate({}, Besov(2), test=GaussianProcess(inputs="normal"))


def test_a_pool_that_the_prompt_identifies_has_no_finite_ratio():
    oracle, mine = evaluate({"mine": least_squares}, TaskPool(2), 64, 20).itertuples()
    assert (oracle.bayes_ratio, mine.bayes_ratio) == (1, np.inf) and mine.distance == pytest.approx(mine.risk)


def test_bench_on_a_mixture_of_families():
    result = command(f"bench --prior {__name__}:mixed --no-transformer --n 4 8 --tasks 6 --density --out run")
    assert result.exit_code == 0 and "excess log loss" in result.output
    betas = {
        "2 noise=0.1",
        "2 noise=0.3",
        "GaussianProcess lengthscale=0.2",
        "GaussianProcess lengthscale=1",
        "all",
    }
    assert set(pd.read_csv("run/risks.csv")["beta"]) == betas


def test_train_and_bench_take_a_latent_prior():
    own, shape = "--prior user_priors:waves", "--layers 1 --heads 1 --width 8 --hidden 8 --lengths 2 4"
    assert (
        command(f"train {own} {shape} --steps 2 --batch 4 --validation-prompts 2 --out model").exit_code == 0
    )
    assert load_transformer("model").prior == user_priors.waves
    result = command(f"bench {own} --model model --n 3 --tasks 4 --out run")
    assert result.exit_code == 0 and "transformer" in result.output and "another prior" not in result.output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench --model user_models:missing", "cannot import user_models:missing"),
        ("bench --model missing.safetensors", "package.module:name"),
        ("bench --model user_models:prior", "user_models:prior is not a model"),
        ("bench --model user_models:Module", "user_models:Module is not a model"),
        ("bench --model math:sqrt", "takes (x), not (x, y, x_query)"),
        ("bench --prior user_models:causal", "must be a prior"),
        ("bench --prior user_models:prior --noise 1", "--noise cannot go with --prior"),
        ("bench --prior user_models:prior --beta 3", "use --test"),
        ("export --out tasks.csv", "ends in .npz"),
        ("export --prior user_models:prior --n 7 --out tasks.npz", "holds other prompts"),
        ("score tasks.npz turned.npy", "shape (4, 300); expected (300, 4)"),
        ("score tasks.npz short.npy", "shape (299, 4); expected (300, 4)"),
        ("score tasks.npz objects.npy", "objects.npy is damaged"),
        ("score cut.npz short.npy", "cut.npz is damaged"),
        ("score short.npy tasks.npz", "short.npy is damaged or is not a file from posterior-icl export"),
        ("score tasks.npz short.npy --out tasks.npz", "exists"),
    ],
)
def test_refusals(line, message, tmp_path):
    export(prior, "tasks.npz", **SIZE)
    whole = (tmp_path / "tasks.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-99])
    for name, array in {
        "turned": np.ones((4, 300)),
        "short": np.ones((299, 4)),
        "objects": np.array([{}]),
    }.items():
        np.save(name, array)
    result = command(line)
    assert result.exit_code and message in result.output
    assert (tmp_path / "tasks.npz").read_bytes() == whole


def test_too_large_a_file_is_refused_at_once():
    with pytest.raises(LimitError, match="at most"):
        export(prior, "tasks.npz", n=10**6, tasks=10**6)
