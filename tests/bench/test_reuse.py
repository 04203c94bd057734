"""Saved work is used again only where today's code would give the same, and by one process at a time."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import command, contents

from posterior_icl import LatentPrior, Linear, TaskPool, export
from posterior_icl.bench import work
from posterior_icl.bench.lineup import Lineup
from posterior_icl.bench.plan import Settings
from posterior_icl.bench.runner import run
from posterior_icl.run_folder import RunFolder
from posterior_icl.transformer import Architecture, Recipe, train, transformer_for

TINY = Recipe(Architecture(layers=1, heads=1, width=8, hidden=8), (2, 4), steps=4, batch=16)
QUICK = {"oracle": False, "validation_prompts": 2, "progress": False}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def answered(monkeypatch):
    """The cells whose oracles ran."""
    cells, answer = [], Lineup.answer
    monkeypatch.setattr(Lineup, "answer", lambda *given: cells.append(given[1]) or answer(*given))
    return cells


def settings(prior, **changes):
    return Settings(prior, lengths=(3,), queries=4, transformer=False, **{"tasks": 12, **changes})


def line(edit=0.0, beyond=-np.inf, inputs=None):
    """A prior whose function is edited where z is beyond some value. A list hides the edit from its code."""
    hidden = [edit]
    return LatentPrior(lambda z, x: z * x.T + hidden[0] * (z > beyond), 1, noise=0.5, inputs=inputs)


def stretched(factor):
    return Linear(1, inputs=lambda rng, shape: rng.standard_normal(shape) * factor)


EDITS = {
    "by 1e-12 everywhere": (line(), line(1e-12)),
    "in one task of a thousand": (line(0, 3.1), line(5, 3.1)),
    "in the inputs, by 1e-12": (stretched(1), stretched(1 + 1e-12)),
    "in a pool, by 1e-12": (TaskPool([[1.0], [2.0]]), TaskPool([[1.0], [2.0 + 1e-12]])),
}
edits = pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)


def test_a_model_edited_on_one_prompt_gets_new_numbers_from_the_saved_oracle(tmp_path, answered):
    def model(edit):
        def predict(x, y, x_query):
            answer = 0 * x_query[..., 0]
            answer[255:, 0] = edit
            return answer

        return settings(Linear(2), tasks=300, predictors={"mine": predict})

    old = run(model(0)).folder / "risks.csv"
    old_table = old.read_bytes()
    answered.clear()
    again = run(model(9))
    assert not answered
    pd.testing.assert_frame_equal(again.risks, run(model(9), tmp_path / "fresh").risks, check_exact=True)
    assert old.read_bytes() != old_table == (again.folder / "earlier/1/risks.csv").read_bytes()
    assert "earlier" in again.notes[-1] and not run(model(9)).notes


def test_an_edit_of_the_models_file_shows_in_the_same_command():
    def ratio(context):
        Path("mine.py").write_text(
            "from posterior_icl import Linear, PosteriorMean\nprior = Linear(5, noise=0.5)\n"
            f"def model(x, y, q):\n    return PosteriorMean(prior)(x[:, -{context}:], y[:, -{context}:], q)\n"
        )
        words = "-B -m posterior_icl bench --prior mine:prior --model mine:model --n 64 --tasks 50 --out run"
        subprocess.run([sys.executable, *words.split()], check=True)
        return pd.read_csv("run/risks.csv").set_index("predictor").loc["model", "bayes_ratio"]

    assert ratio(10) > 5 and ratio(1000) == pytest.approx(1)


@edits
def test_bench_answers_again_after_an_edit_of_the_prior(before, after, tmp_path, answered):
    run(settings(before), tmp_path / "run")
    run(settings(before), tmp_path / "run")
    assert len(answered) == 1
    again = run(settings(after), tmp_path / "run")
    assert len(answered) == 2
    pd.testing.assert_frame_equal(again.risks, run(settings(after), tmp_path / "new").risks, check_exact=True)


def test_an_edit_that_no_prompt_or_probe_meets_is_seen_in_the_code(answered):
    for edit in (0, 1):
        run(settings(LatentPrior(lambda z, x, edit=edit: z * x.T + edit * (z > 6), 1, noise=0.5)))
    assert len(answered) == 2


def test_an_upgrade_answers_again(answered, monkeypatch):
    run(settings(Linear(2)))
    monkeypatch.setattr(work, "source_digest", lambda: "another release")
    assert not run(settings(Linear(2))).notes and len(answered) == 2


@edits
def test_export_refuses_a_file_from_before_an_edit(before, after, tmp_path):
    export(before, "tasks.npz", 3, 12, 4)
    written = contents(tmp_path)
    export(before, "tasks.npz", 3, 12, 4)
    with pytest.raises(ValueError, match="before the prior's code changed"):
        export(after, "tasks.npz", 3, 12, 4)
    assert contents(tmp_path) == written


def test_an_interrupted_export_does_not_mix_two_priors(monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("posterior_icl.bench.exchange._write", lambda *_: 1 / 0)
        export(stretched(1), "tasks.npz", 3, 12, 4)
    assert list(Path("tasks.shards/shards").iterdir())
    for name in ("tasks.npz", "fresh.npz"):
        export(stretched(1 + 1e-12), name, 3, 12, 4)
    with np.load("tasks.npz") as resumed, np.load("fresh.npz") as fresh:
        assert all(np.array_equal(resumed[name], fresh[name]) for name in fresh)


@pytest.mark.parametrize("until", [2, None])
def test_train_refuses_a_run_from_before_an_edit(until):
    train(line(0, 3.1), "run", TINY, until=until, **QUICK)
    with pytest.raises(ValueError, match="holds another run"):
        train(line(5, 3.1), "run", TINY, **QUICK)
    train(line(0, 3.1), "run", TINY, **QUICK)


def test_also_if_the_edit_touches_one_point_of_its_prompts_and_no_probe():
    seen = []
    recording = LatentPrior(lambda z, x: seen.append(x) or z * x.T, 1)
    train(recording, "run", TINY, **QUICK)
    point = next(x for x in seen if len(x) == TINY.lengths[1] + TINY.queries)[0, 0]
    edited = LatentPrior(lambda z, x: z * x.T + (point == x.T), 1)
    assert edited == recording
    with pytest.raises(ValueError, match="its prompts are not those"):
        train(edited, "run", TINY, **QUICK)


def test_train_refuses_a_run_whose_first_weights_were_replaced():
    for seed in (0, 1):
        train(Linear(1), f"first-{seed}", replace(TINY, seed=seed), **QUICK)
    recipe = replace(TINY, start_from="first-0")
    train(Linear(1), "run", recipe, until=2, **QUICK)
    Path("first-1/model.safetensors").replace("first-0/model.safetensors")
    with pytest.raises(ValueError, match="its first weights are not those"):
        train(Linear(1), "run", recipe, **QUICK)
    Path("first-0/model.safetensors").unlink()
    train(Linear(1), "run", recipe, **QUICK)


def test_the_cache_has_no_model_for_an_edited_prior(tmp_path, monkeypatch):
    monkeypatch.setenv("POSTERIOR_ICL_CACHE", str(tmp_path))
    for edit, models in ((0, 1), (0, 1), (5, 2)):
        assert transformer_for(line(edit, 3.1), progress=False, recipe=TINY).prior == line(edit, 3.1)
        assert len(list(tmp_path.rglob("model.safetensors"))) == models


@pytest.mark.parametrize(
    ("words", "folder"),
    [("bench --no-transformer --out run", "run"), ("export --out a.npz", "a.shards"), ("train --out a", "a")],
)
def test_every_command_respects_the_one_lock(words, folder, tmp_path):
    with RunFolder(tmp_path / folder, "record").locked():
        result = command(words)
    assert result.exit_code == 1 and "another process is running" in result.output
    assert [path.name for path in contents(tmp_path)] == [".lock"]


@pytest.mark.parametrize("words", ["bench --no-transformer --out run", "export --out tasks.npz"])
def test_of_two_commands_that_start_together_one_runs(words):
    Path("gated.py").write_text(
        "import os, time\nfrom posterior_icl import Linear\n"
        "def inputs(rng, shape):\n"
        "    while shape[0] == 7 * 11 and not os.path.exists('go'):\n        time.sleep(0.01)\n"
        "    return rng.random(shape)\n"
        "prior = Linear(2, inputs=inputs)\n"
    )
    words = [sys.executable, "-m", "posterior_icl", *f"{words} --prior gated:prior --n 7 --tasks 11".split()]
    both = [subprocess.Popen(words, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    deadline = time.monotonic() + 120
    while all(each.poll() is None for each in both) and time.monotonic() < deadline:
        time.sleep(0.05)
    Path("go").touch()
    messages = "".join(each.communicate()[1] for each in both)
    assert sorted(each.returncode for each in both) == [0, 1] and "another process is running" in messages


def test_export_leaves_a_folder_of_dotfiles_as_it_was(tmp_path):
    Path("tasks.shards/.git").mkdir(parents=True)
    Path("tasks.shards/.git/HEAD").write_text("mine")
    before = contents(tmp_path / "tasks.shards")
    export(Linear(2), "tasks.npz", 3, 12, 4)
    assert contents(tmp_path / "tasks.shards") == before
    assert [path.name for path in Path("tasks.shards").iterdir()] == [".git"]
