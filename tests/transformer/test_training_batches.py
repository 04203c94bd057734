"""What the network is trained on: batches, fixed sets, curricula and schedules."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from posterior_icl import Besov, LimitError, Mixture, MultiIndex
from posterior_icl.transformer import RECIPES, Architecture, Recipe
from posterior_icl.transformer.batches import training_batches
from posterior_icl.transformer.curriculum import Curriculum

# At this smoothness, and with no detail at level 0, a function is a constant to within 1e-5.
CONSTANTS = Besov(20, noise=0.5, basis="line", wavelet="db1")
SECTION_5 = Mixture([MultiIndex(a, dim=5, noise=0.01, basis="line") for a in (2, 2.5, 3, 4)])


def whole_batches(prior, recipe):
    return training_batches(prior, recipe, range(recipe.batch))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    processes=st.integers(1, 5),
    share=st.integers(1, 6),
    step=st.integers(0, 50),
    variant=st.sampled_from([{}, {"prompts": 7}, {"prompts_per_function": 2}]),
)
def test_the_processes_share_out_the_batch_of_a_single_one(processes, share, step, variant):
    recipe = Recipe(lengths=(2, 9), queries=2, batch=2 * share * processes, **variant)
    parts = [
        training_batches(Besov(2), recipe, range(2 * share * rank, 2 * share * (rank + 1)))[step]
        for rank in range(processes)
    ]
    for whole, pieces in zip(whole_batches(Besov(2), recipe)[step], zip(*parts, strict=True), strict=True):
        assert torch.equal(whole, torch.cat(pieces))


def test_no_fresh_prompt_repeats_and_every_length_occurs():
    batches = [
        whole_batches(Besov(2), Recipe(lengths=(3, 12), seed=seed))[step]
        for seed in (0, 1)
        for step in range(10)
    ]
    first_responses = torch.cat([batch.y[:, 0] for batch in batches])
    assert len(first_responses.unique()) == len(first_responses)
    assert torch.cat([batch.lengths for batch in batches]).unique().tolist() == list(range(3, 13))


@pytest.mark.parametrize("fill", [True, False])
@pytest.mark.parametrize(("targets", "deviation"), [("truth", 0), ("noisy", 0.5)])
def test_only_queries_are_scored_and_their_targets_are_hidden(fill, targets, deviation):
    recipe = Recipe(lengths=(2, 9), queries=3, fill=fill, targets=targets, batch=800)
    batch = whole_batches(CONSTANTS, recipe)[0]
    position, n = torch.arange(12), batch.lengths[:, None]
    assert torch.equal(batch.weights > 0, (position >= n) & (position < (12 if fill else n + 3)))
    assert torch.equal(batch.y != 0, position[:9] < n)
    torch.testing.assert_close(batch.weights.sum(1), batch.lengths / 9)
    # Two values of one constant function differ by their noise alone; 10% is four standard errors.
    first, second = batch.targets.gather(1, n + torch.arange(2)).T
    assert (first - second).std() / 2**0.5 == pytest.approx(deviation, rel=0.1, abs=1e-4)
    assert (batch.y[:, 0] - first).std() == pytest.approx(np.hypot(0.5, deviation), rel=0.1)


def test_prompts_can_share_a_function_without_sharing_their_inputs():
    batch = whole_batches(CONSTANTS, Recipe(lengths=(4, 4), batch=48, prompts_per_function=3))[0]
    constants = batch.targets[:, -1].reshape(16, 3)
    assert constants.std(1).max() < 1e-4 < 0.3 < constants[:, 0].std()
    assert len(batch.points[:, 0, 0].unique()) == 48


def test_a_fixed_set_is_its_t_prompts_once_an_epoch():
    batches = whole_batches(Besov(2), Recipe(batch=4).with_fixed_prompts(10))
    rows = [batches[step] for step in range(5)]
    seen = torch.cat([(batch.targets * batch.weights).sum(1) for batch in rows]).tolist()
    assert len(set(seen[:10])) == 10
    assert Counter(seen[:10]) == Counter(seen[10:])
    assert seen[:10] != seen[10:]
    assert all(((batch.weights > 0).sum(1) == 1).all() for batch in rows)


def test_a_fixed_set_that_cannot_fit_is_refused_at_once():
    with pytest.raises(LimitError, match="limit of 16 GiB"):
        whole_batches(Besov(2), Recipe(prompts=10**12))


@pytest.mark.parametrize(
    ("step", "dim", "alphas"),
    [
        (0, 1, [4]),
        (2_000, 2, [4]),
        (9_999, 5, [4]),
        (10_000, 5, [4]),
        (22_500, 5, [3, 4]),
        (35_000, 5, [2.5, 3, 4]),
        (60_000, 5, [2, 2.5, 3, 4]),
    ],
)
def test_the_papers_curriculum(step, dim, alphas):
    expected = Mixture([MultiIndex(alpha, dim=dim, noise=0.01, basis="line") for alpha in alphas])
    assert Curriculum(SECTION_5, RECIPES["paper"]).prior_at(step) == expected
    batch = training_batches(SECTION_5, RECIPES["paper"], range(50))[step]
    assert batch.points.shape == (50, 31, 5)
    assert batch.points.any(dim=(0, 1)).tolist() == [axis < dim for axis in range(5)]


def test_a_curriculum_keeps_the_index_dimension_and_skips_absent_components():
    prior = Mixture([MultiIndex(2, index_dim=2), MultiIndex(4)], weights=[1, 0])
    first = Curriculum(prior, Recipe(dimension_curriculum=0.5)).prior_at(0)
    assert first.components == (MultiIndex(2, dim=2, index_dim=2),)


def test_learning_rate_schedules():
    paper = RECIPES["paper"]
    rates = [paper.learning_rate_at(step) for step in (999, 1_999, 101_000, 199_999)]
    assert rates == pytest.approx([1.5e-4, 3e-4, 1.5e-4, 0], abs=1e-12)
    linear = Recipe(steps=100, warmup=0, learning_rate=1)
    assert [linear.learning_rate_at(step) for step in (0, 30, 65, 99)] == pytest.approx([1, 1, 0.5, 1 / 70])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": (0, 4)}, "shortest length"),
        ({"lengths": (8, 4)}, "longest length"),
        ({"steps": 0}, "steps must be"),
        ({"seed": -1}, "seed must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"warmup": 2000}, "warmup must be from 0 to 1"),
        ({"optimizer": "sgd"}, "optimizer must be one of"),
        ({"dimension_curriculum": 0.5, "smoothness_curriculum": 0.5}, "less than 1"),
        ({"batch": 10, "prompts_per_function": 3}, "multiple of prompts_per_function"),
        ({"architecture": Architecture("gpt2")}, "one query a sequence"),
        ({"prompts": 100, "smoothness_curriculum": 0.1}, "fixed set"),
    ],
)
def test_impossible_recipes_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(Recipe(), **changes)
