"""`score` reads predictions as users save them, and refuses those that cannot be for its prompts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import DEFAULT, command
from user_models import least_squares

from posterior_icl import Linear, TaskPool, export, score

SIZE = {"n": 8, "tasks": 64, "queries": 64}


@pytest.fixture(scope="module", params=[DEFAULT, Linear(5, noise=0.5)], ids=["besov", "linear"])
def exports(request, tmp_path_factory):
    """The path of one export, its arrays, and those of another seed."""
    paths = [tmp_path_factory.mktemp("export") / "tasks.npz" for _ in range(2)]
    for seed, path in enumerate(paths):
        export(request.param, path, **SIZE, seed=seed)
    return paths[0], *(read(path) for path in paths)


def read(path):
    with np.load(path) as saved:
        return dict(saved)


def shuffled(values, axis):
    return np.random.default_rng(0).permutation(values, axis)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda own, other: other["oracle_mean"], "another export"),
        (lambda own, other: shuffled(own["oracle_mean"], 0), "rows in another order"),
        (lambda own, other: shuffled(own["oracle_mean"], 1), "another order"),
        (lambda own, other: own["oracle_mean"][::-1], "rows in reverse order"),
        (lambda own, other: own["oracle_mean"][np.r_[:32, 48:64, 32:48]], "batches may be in another order"),
        (lambda own, other: own["oracle_mean"].T, "transposed"),
        (lambda own, other: own["truth"].astype(np.float32), "own `truth`"),
        (lambda own, other: own["y_query"], "own `y_query`"),
    ],
)
def test_a_mixup_is_named_and_the_user_can_insist(exports, spoil, message):
    path, own, other = exports
    with pytest.raises(ValueError, match=f"{message}.*force"):
        score(path, spoil(own, other))
    expected = np.mean((spoil(own, other) - own["truth"]) ** 2)
    assert score(path, spoil(own, other), force=True)["risk"][1] == pytest.approx(expected)


def poor_models(own):
    rng, oracle, x_query = np.random.default_rng(0), own["oracle_mean"], own["x_query"]
    untrained = np.tanh((x_query - x_query.mean()) @ rng.standard_normal((x_query.shape[2], 8))).sum(axis=2)
    nearest = np.linalg.norm(x_query[:, :, None] - own["x"][:, None], axis=-1).argmin(axis=-1)
    return {
        "zero": 0 * oracle,
        "mean": 0 * oracle + own["y"].mean(axis=1, keepdims=True),
        "nearest": np.take_along_axis(own["y"], nearest, 1),
        "two examples": least_squares(own["x"][:, :2], own["y"][:, :2], x_query),
        "five examples": least_squares(own["x"][:, :5], own["y"][:, :5], x_query),
        "negated": -oracle,
        "noisy": oracle + oracle.std() * rng.standard_normal(oracle.shape),
        "untrained": untrained * oracle.std() / untrained.std(),
        "copy": oracle,
    }


def test_poor_models_are_scored(exports):
    path, own, _ = exports
    assert len(score(path, poor_models(own))) == 10


def test_the_mean_response_is_scored_where_it_says_nothing_of_g(tmp_path):
    export(Linear(20), tmp_path / "tasks.npz", **SIZE)
    assert len(score(tmp_path / "tasks.npz", poor_models(read(tmp_path / "tasks.npz")))) == 10


def test_a_model_may_know_the_truth_where_the_prompt_gives_it_away(tmp_path):
    export(TaskPool(2), tmp_path / "pool.npz", **SIZE)
    assert score(tmp_path / "pool.npz", read(tmp_path / "pool.npz")["truth"])["risk"][1] == 0


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Predictions for the file tasks.npz in the current folder."""
    monkeypatch.chdir(tmp_path)
    export(Linear(3), "tasks.npz", 6, 20, 3)
    own = read("tasks.npz")
    return least_squares(own["x"], own["y"], own["x_query"])


def frame(answer):
    return pd.DataFrame(answer, columns=["a", "b", "c"])


@pytest.mark.parametrize(
    "write",
    [
        lambda it, path: np.savetxt(path, it),
        lambda it, path: np.savetxt(path, it, delimiter=",", header="predictions"),
        lambda it, path: pd.DataFrame(it).to_csv(path),
        lambda it, path: pd.DataFrame(it)[[2, 0, 1]].add_prefix("q").to_csv(path),
        lambda it, path: pd.DataFrame(it).to_csv(path, index=False),
        lambda it, path: frame(it).sample(frac=1, random_state=0).to_csv(path, sep="\t"),
        lambda it, path: frame(it).set_axis(range(1, 21)).to_csv(path, quoting=1, lineterminator="\r\n"),
        lambda it, path: frame(it).to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    ],
)
def test_a_csv_file_gives_the_same_table(answer, write):
    write(answer, "model.csv")
    pd.testing.assert_frame_equal(score("tasks.npz", "model.csv"), score("tasks.npz", answer))
    assert command("score tasks.npz model.csv").exit_code == 0


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda it, path: np.save(path, it > 0), "booleans"),
        ("a.npy", lambda it, path: np.save(path, it.T), "transposed"),
        ("a.npy", lambda it, path: path.touch(), "a.npy is empty"),
        ("a.npy", lambda it, path: np.save(path, []), "a.npy is empty"),
        ("a.npz", lambda it, path: np.savez(path), "a.npz is empty"),
        ("a.csv", lambda it, path: path.write_text("\n"), "a.csv is empty"),
        ("a.csv", lambda it, path: frame(it > 0).to_csv(path), "line 2: could not convert"),
        ("a.csv", lambda it, path: pd.DataFrame(it[1:]).to_csv(path, index=False), "lacks some"),
        ("a.csv", lambda it, path: frame(it).iloc[:, 1:].to_csv(path), "lacks some"),
        ("a.csv", lambda it, path: np.savetxt(path, np.vstack([it[:1], it])), "shape (21, 3)"),
        ("a.csv", lambda it, path: frame(it).to_csv(path, encoding="utf-16"), "UTF-8"),
        ("a.pt", lambda it, path: path.write_bytes(b"PK"), "torch.load"),
        ("a.mat", lambda it, path: path.write_bytes(b"MATLAB"), "loadmat"),
    ],
)
def test_files_that_hold_no_predictions(answer, name, write, message):
    write(answer, Path(name))
    result = command(f"score tasks.npz {name} --force")
    assert result.exit_code == 1 and message in result.output


def test_the_command_can_insist(answer):
    np.save("truth.npy", read("tasks.npz")["truth"])
    assert [command(f"score tasks.npz truth.npy {flag}").exit_code for flag in ("", "--force")] == [1, 0]
