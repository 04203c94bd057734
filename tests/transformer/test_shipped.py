"""The shipped weights: where they come from, and how near the oracle they are."""

import numpy as np
import pytest
from support import DEFAULT, prompts

from posterior_icl import Mixture, MultiIndex, PosteriorMean
from posterior_icl.transformer import RECIPES, transformer_for
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.pretrained import SHIPPED

PAPER = Mixture([MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])


@pytest.mark.parametrize(
    ("name", "prior", "size"), [("long-shipped", DEFAULT, 2e6), ("single-index", PAPER, 10e6)]
)
def test_each_is_the_end_of_the_recipe_of_its_name(name, prior, size):
    path = SHIPPED / f"{name}.safetensors"
    checkpoint = Checkpoint.load(path)
    assert (checkpoint.prior, checkpoint.recipe, checkpoint.step) == (
        prior,
        RECIPES[name],
        RECIPES[name].steps,
    )
    assert path.stat().st_size < size


@pytest.mark.parametrize(("n", "count"), [(8, 500), (32, 500), (128, 500), (4096, 100), (65536, 100)])
def test_the_default_model_is_near_the_oracle(n, count):
    tasks = DEFAULT.sample(count, n, 32)
    oracle = PosteriorMean(DEFAULT).posterior(*prompts(tasks))
    excess = np.mean((transformer_for(DEFAULT)(*prompts(tasks)) - oracle.mean) ** 2)
    assert excess < 0.08 * np.mean(oracle.std**2)


@pytest.mark.parametrize("n", [4096, 65536])
@pytest.mark.parametrize("spread", [0, 0.1])
def test_the_default_model_does_not_blow_up_when_the_inputs_crowd_together(n, spread):
    """It never saw such inputs, and without the damping its error on them was many times the size of g."""
    rng = np.random.default_rng(0)
    x = 0.4 + spread * rng.random((20, n, 1))
    truth = DEFAULT.functions(20)(x)
    predictions = transformer_for(DEFAULT)(x, truth + rng.normal(0, 0.1, truth.shape), x[:, :32])
    assert np.mean((predictions - truth[:, :32]) ** 2) < np.mean(truth**2)


def test_the_single_index_model_meets_its_risk():
    tasks = PAPER.sample(1000, 30, 16)
    assert np.mean((transformer_for(PAPER)(*prompts(tasks)) - tasks.truth) ** 2) < 1.5e-3
