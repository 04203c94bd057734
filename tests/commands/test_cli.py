import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from posterior_icl import Besov, Mixture, MultiIndex
from posterior_icl.cli import main
from posterior_icl.priors import from_description
from posterior_icl.transformer import Architecture, Recipe, train

TINY = "--tasks 4 --queries 2"
ENCODER = Path(__file__).parents[1] / "data/released_predictions/encoder.safetensors"


def bench(out, flags):
    return CliRunner().invoke(main, ["bench", "--out", str(out), *flags.split()], catch_exceptions=False)


def recorded(out):
    return json.loads((out / "run.json").read_text())["settings"]


def test_help_imports_no_numerical_library():
    code = """if True:
        import sys
        from posterior_icl.cli import main
        for command in ([], *([name] for name in main.commands)):
            main([*command, "--help"], standalone_mode=False)
        assert not {"numpy", "torch", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_main_job_in_small(tmp_path):
    result = bench(tmp_path, f"--alpha 2 4 --n 4 32 256 {TINY}")
    assert result.exit_code == 0
    assert all(text in result.output for text in ("inconclusive", "Proposition 1", "extrapolates"))
    assert "Warning" not in result.output
    files = {
        "risks.csv",
        "rates.csv",
        "bound.csv",
        "adaptation.csv",
        "errors.csv",
        "run.json",
        "shards",
        ".lock",
    }
    figures = {f"{stem}.{suffix}" for stem in ("risk", "ratio", "adaptation") for suffix in ("png", "pdf")}
    assert {path.name for path in tmp_path.iterdir()} == files | figures
    risks = pd.read_csv(tmp_path / "risks.csv")
    assert set(risks["predictor"]) == {"oracle", "oracle-mu", "transformer", "series", "kernel"}
    assert set(risks["beta"]) == {"2", "4", "all"}
    assert set(risks.query("predictor == 'transformer'")["n"]) == {4, 32, 256}
    assert set(risks.loc[risks["extrapolated"], ["predictor", "n"]].itertuples(index=False)) == {
        ("transformer", 4)
    }
    header = (tmp_path / "rates.csv").read_text().splitlines()[0]
    assert header.startswith("predictor,beta,shift,slope,low,high,theory,verdict")


def test_a_softmax_transformer_extrapolates_only_on_request(tmp_path):
    def scored(name, flags):
        output = bench(tmp_path / name, f"--n 8 256 --model {ENCODER} {flags} {TINY}").output
        risks = pd.read_csv(tmp_path / name / "risks.csv").query("predictor == 'transformer' and beta == '2'")
        return output, dict(zip(risks["n"], risks["extrapolated"], strict=True))

    output, lengths = scored("default", "")
    assert "is not scored" in output and lengths == {8: False}
    output, lengths = scored("asked", "--extrapolate")
    assert "extrapolates" in output and "Warning" not in output
    assert lengths == {8: False, 256: True}


def test_a_checkpoint_of_ones_own(tmp_path):
    for name, seed in (("first", 0), ("second", 1)):
        recipe = Recipe(Architecture(layers=1, heads=1, width=8, hidden=8), (4, 8), steps=2, seed=seed)
        train(Besov(3), tmp_path / name, recipe, oracle=False, validation_prompts=2, progress=False)

    def score(out, flags, model):
        return bench(tmp_path / out, f"{flags} --n 8 {TINY} --model {tmp_path / model}").output

    assert "another prior" not in score("own", "--alpha 3", "first/model.safetensors")
    assert "trained on another prior: Besov(alpha=3" in score("other", "--alpha 2", "first")
    assert "differs in transformer_weights" in score("own", "--alpha 3", "second")
    assert "dimension 1, not 2" in score("plane", "--dim 2", "first")


def test_the_papers_preset_in_small(tmp_path, monkeypatch):
    monkeypatch.setattr("posterior_icl.bench.figures.posterior._PROMPTS", 2)
    result = bench(tmp_path, f"--preset paper {TINY}")
    assert result.exit_code == 0
    for stem in ("figure2", "figure3", "prompt", "smoothness"):
        assert (tmp_path / f"{stem}.png").exists()
        assert (tmp_path / f"{stem}.pdf").exists()
    paper = Mixture([MultiIndex(alpha, 5, 1, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
    assert from_description(recorded(tmp_path)["prior"]) == paper
    bound = pd.read_csv(tmp_path / "bound.csv").query("predictor == 'transformer' and n == 30")
    assert bound["chi_square"].tolist() == [3] * 4 + [4 * 2**11 - 1] * 4 + [0]


def test_check_passes_only_on_a_range_that_can_tell(tmp_path):
    short = bench(tmp_path / "short", f"--n 8 16 --no-transformer --check {TINY}")
    assert short.exit_code == 1
    assert "oracle, beta=2: inconclusive" in short.output
    long = bench(tmp_path / "long", "--alpha 2 --n 128 512 2048 8192 32768 --no-transformer --check")
    assert long.exit_code == 0


def test_check_covers_the_transformer(tmp_path):
    result = bench(tmp_path, f"--alpha 2 --n 8 128 512 2048 8192 32768 --model {ENCODER} --check")
    assert result.exit_code == 1
    (problem,) = result.output.partition("not every rate passes:")[2].strip().splitlines()
    assert problem.startswith("transformer, beta=2: inconclusive")


@pytest.mark.parametrize(
    ("flags", "prior"),
    [
        ("--alpha=1.5 3 --weights 1 3", Mixture([Besov(1.5), Besov(3)], [1, 3])),
        ("--alpha 3 --alpha 2 --basis line", Mixture([Besov(3, basis="line"), Besov(2, basis="line")])),
        ("--alpha 3 --dim 2 --noise 1 --scale 1", Mixture([Besov(3, 2, 1, 1)])),
        ("--alpha 3 --index-dim 1 2", Mixture([MultiIndex(3, 5, 1), MultiIndex(3, 5, 2)])),
    ],
)
def test_flags_of_the_prior(tmp_path, flags, prior):
    assert bench(tmp_path, f"{flags} --n 4 --no-transformer {TINY}").exit_code == 0
    assert from_description(recorded(tmp_path)["prior"]) == prior


def test_shifts_and_further_smoothnesses(tmp_path):
    bench(tmp_path, f"--alpha 2 --beta 3 2 --shift -1 0 --shift 0 1 --n 0 --no-transformer {TINY}")
    shifts = "", ", coarse_range=(-1, 0)", ", coarse_range=(0, 1)"
    assert list(recorded(tmp_path)["tests"]) == [f"beta={beta}{shift}" for shift in shifts for beta in (2, 3)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--alpha 2 -1", "alpha must be"),
        ("--alpha 2 2", "repeats"),
        ("--alpha nan", "alpha must be"),
        ("--beta 0", "alpha must be"),
        ("--noise 0", "noise must be"),
        ("--dim 8", "dim from 1 to 3"),
        ("--weights 1", "weights must be"),
        ("--wavelet haar", "wavelet must be"),
        ("--shift 1 0", "low < high"),
        ("--n 1000000000", "n must be"),
        ("--tasks 1", "--tasks"),
        ("--tolerance 0", "tolerance must be"),
        ("--device nonsense", "nonsense"),
        ("--dim 3 --n 1000000", "at most"),
        ("--model missing.safetensors", "does not exist"),
        (f"--model {__file__}", "test_cli.py"),
        (f"--model {__file__} --no-transformer", "cannot go with"),
        ("--preset paper --index-dim 2", "need --index-dim 1"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(tmp_path, flags, message):
    result = bench(tmp_path / "out", flags)
    assert result.exit_code != 0
    assert message in result.output
    assert not (tmp_path / "out").exists()
