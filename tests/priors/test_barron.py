"""The Barron prior and its oracle."""

import brute_force
import numpy as np
import pytest
from support import assert_agrees, assert_calibrated, engines, prompts

from posterior_icl import Barron, Mixture, PosteriorMean
from posterior_icl.priors import from_description
from posterior_icl.transformer import Recipe, load_transformer, train

PRIOR = Mixture([Barron(waves=3, noise=0.5), Barron(waves=5, bandwidth=2, noise=0.7)], [1, 2])


@engines
@pytest.mark.parametrize("options", [{"tolerance": 0.02}, {"method": "prior"}], ids=["auto", "prior"])
def test_it_agrees_with_brute_force(options, engine):
    x, y, x_query = prompts(PRIOR.sample(1, 4, 8), 0)
    rng, values, counts = np.random.default_rng(0), [], (100_000, 200_000)
    for each, count in zip(PRIOR.components, counts, strict=True):
        waves = np.exp(1j * each.frequencies @ np.concatenate([x, x_query]).T) / np.sqrt(each.waves)
        values.append(((rng.uniform(-1, 1, (count, each.waves, 2)) @ [1, 1j]) @ waves).real)
    expected = brute_force.weigh(np.concatenate(values), np.repeat([0, 1], counts), PRIOR, y)
    assert_agrees(PosteriorMean(PRIOR, **options, **engine).posterior(x, y, x_query), expected, 0.02)


@pytest.mark.parametrize(("n", "noise"), [(0, 0.1), (16, 0.1), (2000, 1e-4)])
def test_risk_equals_the_mean_posterior_variance(n, noise):
    prior = Barron(noise=noise)
    tasks = prior.sample(200, n, 16)
    assert_calibrated(PosteriorMean(prior).posterior(*prompts(tasks)), tasks)


def test_one_wave_attains_its_fourier_parameter():
    """C_F is then sup |f(0)| plus sup ‖∇f‖."""
    prior, x = Barron(dim=1, waves=1, bandwidth=30), np.linspace(-1, 1, 801)
    values = prior.functions(5000)(x)
    reached = np.abs(values[:, 400]).max() + np.abs(np.gradient(values, x, axis=1)).max()
    assert 0.97 * prior.fourier_parameter < reached < prior.fourier_parameter
    assert 0.97 * prior.bound < np.abs(values).max() <= prior.bound


def test_a_transformer_trains_on_it(tmp_path):
    train(PRIOR, tmp_path, Recipe(lengths=(4, 4), steps=2), validation_prompts=2, progress=False)
    assert load_transformer(tmp_path).prior == PRIOR


def test_settings_come_back_and_bad_ones_are_named():
    assert from_description(PRIOR.describe()) == PRIOR
    with pytest.raises(ValueError, match="bandwidth"):
        Barron(bandwidth=0)
