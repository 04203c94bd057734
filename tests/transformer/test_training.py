"""Whole training runs: learning, resuming, the run's folder, and the cache."""

import signal
import subprocess
import sys
import time
from dataclasses import replace

import filelock
import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from posterior_icl import Besov, Mixture, MultiIndex, PosteriorMean
from posterior_icl.commands.train import train as train_command
from posterior_icl.transformer import RECIPES, Architecture, Recipe, load_transformer, train, transformer_for
from posterior_icl.transformer.batches import training_batches
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.networks import initial_weights
from posterior_icl.transformer.processes import Processes
from posterior_icl.transformer.trainer import Trainer

PRIOR = Mixture([Besov(2), Besov(4)])
SHAPE = Architecture(layers=1, heads=2, width=8, hidden=8, frequencies=8)
TINY = Recipe(SHAPE, lengths=(2, 8), steps=10, batch=6)
TINY_FLAGS = [
    "--layers=1",
    "--heads=2",
    "--width=8",
    "--hidden=8",
    "--steps=10",
    "--batch=6",
    "--lengths",
    "2",
    "8",
]
QUICK = {"oracle": False, "validation_prompts": 2, "report_every": 5, "progress": False}
QUICK_FLAGS = ["--no-oracle", "--validation-prompts=2", "--report-every=5", "--no-progress"]
PROGRAM = ["-m", "posterior_icl", "train"]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def weights(folder):
    stored = Checkpoint.load(folder / "model.safetensors").weights
    return torch.cat([stored[name].flatten() for name in sorted(stored)])


def log(folder):
    return pd.read_csv(folder / "log.csv").drop(columns="seconds")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def command(folder, *flags):
    return CliRunner().invoke(train_command, [*TINY_FLAGS, *QUICK_FLAGS, "--out", str(folder), *flags])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(PRIOR, folder, TINY, **QUICK)
    return folder


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"device": "cuda", "compile": True, "workers": 2}, marks=needs_gpu)],
    ids=["cpu", "cuda"],
)
def test_training_approaches_the_oracle_and_logs_the_excess(tmp_path, options):
    recipe = Recipe(
        Architecture(layers=2, heads=2, width=24, frequencies=4), (16, 16), steps=400, learning_rate=0.01
    )
    train(
        Besov(2, noise=0.5),
        tmp_path,
        recipe,
        validation_prompts=200,
        report_every=100,
        progress=False,
        **options,
    )
    rows = log(tmp_path)
    first, last = rows.iloc[0], rows.iloc[-1]
    assert rows.step.tolist() == [100, 200, 300, 400]
    assert last.excess_risk < first.excess_risk / 3
    assert last.bayes_risk < last.risk < 1.5 * last.bayes_risk
    assert last.risk - last.bayes_risk == pytest.approx(last.excess_risk, abs=3 * last.risk_se)
    assert all((tmp_path / f"learning_curve.{suffix}").stat().st_size for suffix in ("png", "pdf"))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "optimizer": "adamw",
            "schedule": "cosine",
            "architecture": Architecture("gpt2", 1, 2, 8, 8),
            "queries": 1,
            "fill": False,
            "smoothness_curriculum": 0.8,
        },
        {"architecture": Architecture("definitions", 1, 2, 8, 8), "queries": 1, "fill": False, "prompts": 16},
    ],
    ids=["encoder", "gpt2", "definitions"],
)
def test_five_steps_a_restart_and_five_more_equal_ten(tmp_path, changes):
    recipe = replace(TINY, **changes)
    train(PRIOR, tmp_path / "straight", recipe, **QUICK)
    train(PRIOR, tmp_path / "paused", recipe, until=5, **QUICK)
    assert Checkpoint.load(tmp_path / "paused/checkpoint.safetensors").step == 5
    assert not (tmp_path / "paused/model.safetensors").exists()
    train(PRIOR, tmp_path / "paused", recipe, **QUICK)
    assert torch.equal(weights(tmp_path / "paused"), weights(tmp_path / "straight"))
    pd.testing.assert_frame_equal(log(tmp_path / "paused"), log(tmp_path / "straight"), check_exact=True)


def test_workers_change_nothing_and_no_global_state_is_touched(tmp_path, finished):
    def global_state():
        legacy = np.random.get_state()  # noqa: NPY002
        return torch.get_rng_state().tolist(), legacy[1].tolist(), legacy[2], torch.get_num_threads()

    before = global_state()
    with torch.no_grad():
        train(PRIOR, tmp_path, TINY, workers=1, **QUICK)
    assert global_state() == before
    assert torch.equal(weights(tmp_path), weights(finished))


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))  # sums depend on the threads
    flags = ["--steps=120", "--report-every=1"]
    arguments = [*TINY_FLAGS, *QUICK_FLAGS, *flags, "--out", tmp_path / "killed"]
    with subprocess.Popen([sys.executable, *PROGRAM, *arguments]) as process:
        while not (tmp_path / "killed/log.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < Checkpoint.load(tmp_path / "killed/checkpoint.safetensors").step < 120
    for name in ("killed", "straight"):
        assert command(tmp_path / name, "--steps=120", "--report-every=60").exit_code == 0
    assert torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "straight"))


def test_two_torchrun_processes_resume_and_match_one(tmp_path, finished, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    train(PRIOR, tmp_path, TINY, until=5, **QUICK)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = [*launcher, *loopback, *PROGRAM, *TINY_FLAGS, *QUICK_FLAGS, "--out", tmp_path]
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Results are in") == 1
    torch.testing.assert_close(weights(tmp_path), weights(finished), atol=1e-5, rtol=0)
    pd.testing.assert_frame_equal(log(tmp_path), log(finished), rtol=1e-4)


def test_a_batch_must_divide_among_the_processes():
    with pytest.raises(ValueError, match="multiple of the 4 processes"):
        Processes(torch.device("cpu"), 0, 4).rows(6)


@pytest.mark.parametrize(
    ("prior", "recipe", "message"),
    [(PRIOR, replace(TINY, seed=1), "seed is 0, not 1"), (Besov(3), TINY, "prior is Mixture")],
)
def test_another_runs_folder_is_left_alone(finished, prior, recipe, message):
    before = contents(finished)
    with pytest.raises(ValueError, match=f"holds another run.*{message}"):
        train(prior, finished, recipe, **QUICK)
    assert contents(finished) == before


def test_a_folder_of_other_files_or_in_use_is_refused(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another process"):
        train(PRIOR, tmp_path, TINY, **QUICK)
    (tmp_path / "log.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"holds log\.csv and no run"):
        train(PRIOR, tmp_path, TINY, **QUICK)
    assert contents(tmp_path) == {tmp_path / "log.csv": b"mine"}


def test_a_diverged_run_is_an_error_and_not_a_model(tmp_path):
    with pytest.raises(ValueError, match="diverged"):
        train(PRIOR, tmp_path, replace(TINY, learning_rate=1e30), **QUICK)
    assert not contents(tmp_path)


def test_the_command_is_the_function(tmp_path, finished):
    result = command(tmp_path)
    assert result.exit_code == 0, result.output
    assert torch.equal(weights(tmp_path), weights(finished))
    assert command(tmp_path).output == result.output
    refused = command(tmp_path, "--architecture=definitions")
    assert (refused.exit_code, "holds another run" in refused.output) == (1, True)
    (option,) = (option for option in train_command.params if option.name == "recipe")
    assert list(option.type.choices) == list(RECIPES)


def test_the_risk_against_t_collects_one_study_and_no_other(tmp_path):
    assert command(tmp_path, "--oracle", "--prompts", "8", "32").exit_code == 0
    assert command(tmp_path, "--oracle", "--prompts", "16", "32").exit_code == 0
    table = pd.read_csv(tmp_path / "risk_against_prompts.csv").query("n == 8")
    assert table.prompts.tolist() == [8, 16, 32]
    assert table.excess_risk.iloc[1] == log(tmp_path / "prompts-16").excess_risk.iloc[-1]
    assert Checkpoint.load(tmp_path / "prompts-8/model.safetensors").recipe == TINY.with_fixed_prompts(8)
    before = contents(tmp_path)
    assert tmp_path / "risk_against_prompts.png" in before
    assert "holds another run" in command(tmp_path, "--prompts", "4", "64", "--seed=1").output
    assert contents(tmp_path) == before


def test_a_run_can_start_from_the_weights_of_another(tmp_path, finished):
    train(PRIOR, tmp_path / "next", replace(TINY, steps=1, learning_rate=1e-7, start_from=finished), **QUICK)
    assert 0 < (weights(tmp_path / "next") - weights(finished)).abs().max() < 1e-5
    assert "this run needs" in command(tmp_path / "wider", "--start-from", str(finished), "--width=16").output


def test_oracle_targets_are_the_posterior_means():
    batch = training_batches(PRIOR, replace(TINY, targets="oracle"), range(6))[0]
    n = batch.lengths[0]
    expected = PosteriorMean(PRIOR).posterior(batch.points[0, :n], batch.y[0, :n], batch.points[0, n:])
    assert ((batch.targets[0, n:] - expected.mean) / expected.std).abs().max() < 0.3


def test_a_prior_without_shipped_weights_is_trained_once(tmp_path, monkeypatch):
    monkeypatch.setenv("POSTERIOR_ICL_CACHE", str(tmp_path))
    monkeypatch.setitem(RECIPES, "long", replace(TINY, steps=2))
    model = transformer_for(Besov(3), progress=False)
    (path,) = tmp_path.rglob("model.safetensors")
    written = path.stat().st_mtime_ns
    prompt = [0.1, 0.5], [1.0, 2.0], [0.3]
    assert transformer_for(Besov(3))(*prompt) == model(*prompt) == load_transformer(path)(*prompt)
    assert path.stat().st_mtime_ns == written
    assert transformer_for(Besov(3, noise=0.2), progress=False).prior == Besov(3, noise=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("device", "batch"), [("cpu", 12), pytest.param("cuda", 600, marks=needs_gpu)])
def test_one_step_of_the_papers_full_size(device, batch):
    prior = Mixture([MultiIndex(alpha, dim=5, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
    recipe = replace(RECIPES["paper"], batch=batch)
    start = Checkpoint(prior, recipe, 0, initial_weights(recipe.architecture, 5, 0))
    assert sum(tensor.numel() for tensor in start.weights.values()) == pytest.approx(302e6, rel=0.01)
    before = start.weights["blocks.0.query.weight"].clone()
    trainer = Trainer(prior, start, Processes(torch.device(device)), compile=False, workers=0)
    (loss,) = trainer.steps_until(1)
    assert loss.isfinite()
    assert not torch.equal(trainer.network.blocks[0].query.weight.cpu(), before)
