"""Training the linear transformer: its pooled prompts, and whole runs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from support import DEFAULT, command

from posterior_icl import (
    Besov,
    GaussianProcess,
    LatentPrior,
    LimitError,
    Linear,
    Mixture,
    MultiIndex,
    evaluate,
)
from posterior_icl.likelihoods import GaussianNoise, LaplaceNoise
from posterior_icl.transformer import RECIPES, Architecture, Recipe, pretrained, train, transformer_for
from posterior_icl.transformer.batches import training_batches
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.linear.batches import _pooled_responses

SHAPE = Architecture("linear", layers=2, heads=1, width=4, hidden=8, frequencies=4)
TINY = Recipe(SHAPE, lengths=(2, 4096), queries=8, steps=4, batch=6)
QUICK = {"oracle": False, "validation_prompts": 2, "report_every": 2, "progress": False}


@pytest.mark.parametrize(
    ("likelihood", "draw"),
    [(GaussianNoise(0.7), np.random.Generator.normal), (LaplaceNoise(0.7), np.random.Generator.laplace)],
    ids=["gaussian", "laplace"],
)
def test_pooled_responses_are_distributed_as_those_of_single_examples(likelihood, draw):
    rng = np.random.default_rng(0)
    f = np.array([1.0, -2.0, 0.5, 3.0])
    counts = np.array([3, 0, 1, 5])
    sums, squares = _pooled_responses(rng, likelihood, np.tile(f, (5000, 1)), np.tile(counts, (5000, 1)))
    y = draw(rng, f.repeat(counts), 0.7, (5000, 9))
    real_sums = np.stack([y[:, :3].sum(1), y[:, 3], y[:, 4:].sum(1)], axis=1)
    assert not sums[:, 1].any()

    def statistics(sums, squares):
        return *sums.T, squares, squares - (sums**2 / [3, 1, 5]).sum(1)

    pairs = zip(statistics(sums[:, [0, 2, 3]], squares), statistics(real_sums, (y**2).sum(1)), strict=True)
    assert min(stats.ks_2samp(*pair).pvalue for pair in pairs) > 1e-3


@pytest.mark.parametrize("dim", [1, 2])
def test_a_batch_follows_the_priors_inputs_and_holds_one_function_a_prompt(dim):
    def slope(z, x):
        return z @ x[:, :1].T

    prior = LatentPrior(slope, latents=1, dim=dim, noise=1e-3, inputs=stats.beta(2, 5))
    batches = training_batches(prior, replace(TINY, prompts_per_function=2), range(6))
    drawn = [batches[step] for step in range(60)]
    for name in ("points", "queries"):
        last_axis = torch.cat([getattr(batch, name)[:, -1] for batch in drawn])
        assert stats.kstest(last_axis, stats.beta(2, 5).cdf).pvalue > 1e-3
    lengths = torch.cat([batch.counts.sum(1) for batch in drawn])
    assert 2 == lengths.min() < 3000 < lengths.max() <= 4096
    batch = drawn[0]
    slopes = batch.targets[:, :1] / batch.queries[0, 0]
    assert slopes[0] == slopes[1] != slopes[2]
    errors = batch.sums - batch.counts * slopes * batch.points[:, 0]
    assert (errors.abs() <= 5e-3 * batch.counts.sqrt()).all()


def test_each_component_has_its_own_noise():
    prior = Mixture([Besov(2, noise=noise, scale=1e-6) for noise in (0.1, 10)], [1, 3])
    batch = training_batches(prior, replace(TINY, lengths=(4096, 4096), batch=400), range(400))[0]
    deviations = (batch.squares / 4096).sqrt().numpy()
    is_loud = deviations > 1
    np.testing.assert_allclose(deviations, np.where(is_loud, 10, 0.1), rtol=0.06)
    assert is_loud.mean() == pytest.approx(0.75, abs=0.09)


def test_a_process_gets_its_rows_of_the_whole_batch():
    whole, part = (training_batches(DEFAULT, TINY, rows)[3] for rows in (range(6), range(3, 6)))
    for name, field in part._asdict().items():
        is_shared = name in ("points", "queries")
        assert torch.equal(field, getattr(whole, name)[0 if is_shared else 3 :])


@pytest.mark.parametrize(
    ("prior", "changes"),
    [
        (DEFAULT, {}),
        (Besov(3, dim=2), {"targets": "noisy", "dimension_curriculum": 0.5, "optimizer": "adamw"}),
        (DEFAULT, {"lengths": (2, 8), "prompts": 12}),
    ],
    ids=["pooled", "curriculum", "fixed"],
)
def test_a_paused_run_resumes_to_the_same_weights(tmp_path, prior, changes):
    recipe = replace(TINY, **changes)
    train(prior, tmp_path / "straight", recipe, **QUICK)
    train(prior, tmp_path / "paused", recipe, until=2, **QUICK)
    halfway = Checkpoint.load(tmp_path / "paused/checkpoint.safetensors").weights
    train(prior, tmp_path / "paused", recipe, **QUICK)
    straight, resumed = (Checkpoint.load(tmp_path / name).weights for name in ("straight", "paused"))
    torch.testing.assert_close(resumed, straight, atol=0, rtol=0)
    assert [name for name in resumed if torch.equal(resumed[name], halfway[name])] == ["unit"]


def test_the_callers_number_of_threads_survives(tmp_path):
    torch.set_num_threads(2)
    try:
        train(DEFAULT, tmp_path, TINY, **QUICK)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_the_units_of_y_do_not_matter(tmp_path):
    prompt = DEFAULT.sample(3, 50, 4)
    answers = []
    for unit in (1, 512):
        model = train(Besov(2, scale=2 * unit, noise=0.1 * unit), tmp_path / str(unit), TINY, **QUICK)
        answers.append(model(prompt.x, unit * prompt.y, prompt.x_query) / unit)
    np.testing.assert_allclose(*answers, atol=1e-4)


def test_a_few_seconds_on_pooled_prompts_come_near_bayes_on_real_ones(tmp_path):
    prior = GaussianProcess("matern")
    shape = replace(SHAPE, layers=6, width=24, hidden=16, frequencies=24)
    recipe = replace(RECIPES["long"], architecture=shape, steps=300, batch=32, learning_rate=0.02)
    model = train(prior, tmp_path, recipe, **QUICK | {"report_every": 300})
    ratios = evaluate({"linear": model}, prior, [64, 256], 100).query("predictor == 'linear'")["bayes_ratio"]
    assert (ratios < 1.3).all()
    # A Gaussian process cannot be drawn at 65,536 real points.
    assert pd.read_csv(tmp_path / "log.csv")["n"].tolist() == [8, 724]


def test_the_architecture_flag_brings_its_recipe(tmp_path):
    flags = "--steps 1 --batch 2 --layers 1 --no-oracle --validation-prompts 2 --no-progress"
    assert command(f"train --architecture linear {flags} --out {tmp_path}").exit_code == 0
    long = RECIPES["long"]
    expected = replace(long, architecture=replace(long.architecture, layers=1), steps=1, batch=2)
    assert Checkpoint.load(tmp_path).recipe == expected


@pytest.mark.parametrize(
    ("prior", "changes", "error", "message"),
    [
        (Linear(1), {}, ValueError, "inputs leave it"),
        (DEFAULT, {"targets": "oracle", "lengths": (8, 2**23)}, LimitError, "every example is a token"),
    ],
)
def test_what_it_cannot_train_on_is_refused(tmp_path, prior, changes, error, message):
    with pytest.raises(error, match=message):
        train(prior, tmp_path, replace(TINY, **changes), **QUICK)


@pytest.mark.parametrize(
    ("prior", "name"),
    [
        (Mixture([Besov(1.5), GaussianProcess()]), "long"),
        (Besov(2, dim=2), "long-2d"),
        (Besov(2, dim=3), "small"),
        (Besov(0.5), "small"),
        (Besov(0.3), "small"),
        (GaussianProcess(inputs="normal"), "small"),
        (MultiIndex(2, dim=2), "small"),
    ],
)
def test_the_recipe_for_a_prior_without_shipped_weights(prior, name):
    assert pretrained._usual_recipe(prior) == RECIPES[name]


@pytest.mark.slow
def test_the_long_recipe_is_near_bayes_on_a_matern_process(tmp_path, monkeypatch):
    monkeypatch.setenv("POSTERIOR_ICL_CACHE", str(tmp_path))
    prior = GaussianProcess("matern")
    model = {"linear": transformer_for(prior, progress=False)}
    for n, tasks in ((32, 2000), (128, 500), (512, 200), (2048, 100)):
        assert evaluate(model, prior, n, tasks).set_index("predictor").loc["linear", "bayes_ratio"] < 1.2
