"""Saved transformers: loading them, and what they do with awkward inputs."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from posterior_icl import Besov
from posterior_icl.transformer import Architecture, Recipe, load_transformer
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.networks import initial_weights

PRIOR = Besov(2)
TASKS = PRIOR.sample(5, n=12, queries=7, seed=0)
PROMPTS = TASKS.x, TASKS.y, TASKS.x_query
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def save(path, step=1, kind="encoder"):
    recipe = Recipe(Architecture(kind), lengths=(1, 16), queries=1, fill=False, steps=1)
    Checkpoint(PRIOR, recipe, step, initial_weights(recipe.architecture, 1, 0)).save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "model.safetensors")


def test_a_checkpoint_carries_its_prior_and_lengths(path):
    for source in (path, str(path), path.parent):
        model = load_transformer(source)
        assert (model.prior, model.lengths) == (PRIOR, (1, 16))


@pytest.mark.parametrize("kind", ["encoder", "gpt2", "definitions"])
def test_checkpoints_of_the_first_release_predict_what_they_did_then(kind):
    folder = Path(__file__).parents[1] / "data/released_predictions"  # all written by commit ba566bd
    saved = json.loads((folder / "predictions.json").read_text())
    model = load_transformer(folder / f"{kind}.safetensors")
    np.testing.assert_allclose(model(saved["x"], saved["y"], saved["x_query"]), saved[kind], atol=1e-5)


def test_any_container_gives_the_same_answer_and_is_left_alone(path):
    model = load_transformer(path)
    expected = model(*PROMPTS)
    assert (expected.shape, expected.dtype) == ((5, 7), np.float64)
    read_only = [np.broadcast_to(array, array.shape) for array in PROMPTS]
    for prompts in (read_only, [array.tolist() for array in PROMPTS], map(np.asfortranarray, PROMPTS)):
        np.testing.assert_array_equal(model(*prompts), expected)
    one = model(pd.DataFrame(TASKS.x[0]), TASKS.y[0, :, None], TASKS.x_query[0, :, 0])
    np.testing.assert_allclose(one, expected[0], atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_come_back_as_tensors_on_their_device(path, device):
    tensors = [
        torch.tensor(array, dtype=torch.float32, device=device, requires_grad=True) for array in PROMPTS
    ]
    predictions = load_transformer(path, device)(*tensors)
    assert (predictions.device.type, predictions.dtype) == (device, torch.float32)
    np.testing.assert_allclose(predictions.cpu(), load_transformer(path)(*PROMPTS), atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_the_callers_reduced_precision_changes_nothing_and_survives(path, device):
    model = load_transformer(path, device)
    expected = model(*PROMPTS)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            predictions = model(*PROMPTS)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(predictions, expected, atol=2e-6)


def test_large_requests_are_split_without_changing_the_answer(path):
    model = load_transformer(path)
    tasks = PRIOR.sample(12, n=4, queries=2500, seed=1)
    predictions = model(tasks.x, tasks.y, tasks.x_query)
    np.testing.assert_allclose(
        predictions[-2:, -3:], model(tasks.x[-2:], tasks.y[-2:], tasks.x_query[-2:, -3:]), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["encoder", "gpt2", "definitions"])
def test_empty_and_degenerate_prompts(tmp_path, kind):
    model = load_transformer(save(tmp_path / "model.safetensors", kind=kind))
    x, y, x_query = PROMPTS
    assert model(x[:0], y[:0], x_query[:0]).shape == (0, 7)
    assert model(x, y, x_query[:, :0]).shape == (5, 0)
    assert np.isfinite(model([0, 1, 1], [0, 0, 0], [0, 1])).all()
    assert np.isfinite(model([0.5], [1.0], [0.5])).all()
    with pytest.warns(UserWarning, match="trained on n from 1 to 16, not on n = 0"):
        assert np.isfinite(model(x[:, :0], y[:, :0], x_query)).all()


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (([0.1, 0.2], [0.0, np.nan], [0.5]), r"y\[1\] is nan"),
        (([0.1, 1.2], [0.0, 0.0], [0.5]), r"x\[.*outside the domain"),
        (([0.1, 0.2], [0.0, 0.0], [-0.5]), r"x_query\[.*outside the domain"),
        (([0.1, 0.2], [0.0, 1e30], [0.5]), r"1e\+30"),
        (([0.1, 0.2], [0.0], [0.5]), "expected x"),
    ],
)
def test_bad_prompts_are_refused(path, prompt, message):
    with pytest.raises(ValueError, match=message):
        load_transformer(path)(*prompt)


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_an_absent_device_is_named(path, device):
    with pytest.raises(ValueError, match=f"cannot use device '{device}'"):
        load_transformer(path, device)


def test_an_unfinished_run_loads_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="unfinished run, at step 0 of 1"):
        load_transformer(save(tmp_path / "checkpoint.safetensors", step=0))


def test_missing_and_truncated_files_are_named(path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_transformer(path.with_name("absent"))
    whole = path.read_bytes()
    for size in (0, 100, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors is not a usable"):
            load_transformer(path)


def test_a_pickle_is_refused_without_being_run(path):
    marker = path.with_name("ran")

    class Touch:
        def __reduce__(self):
            return marker.touch, ()

    path.write_bytes(pickle.dumps(Touch()))
    with pytest.raises(ValueError, match=r"model\.safetensors is not a usable"):
        load_transformer(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("header", "tensors", "message"),
    [
        ({"format": "pt"}, {}, "another program wrote it"),
        ({"format_version": "2"}, {}, "format version 2"),
        ({"prior": "{"}, {}, "Expecting"),
        ({"prior": json.dumps(Besov(2, dim=2).describe())}, {}, "size mismatch"),
        ({}, {"weights/read_out.bias": torch.tensor([np.nan])}, "read_out.bias does not hold finite"),
        ({}, {"weights/extra": torch.zeros(1)}, "Unexpected key"),
    ],
)
def test_foreign_and_damaged_checkpoints_say_what_is_wrong(path, header, tensors, message):
    with safetensors.safe_open(path, "pt") as file:
        header = {**file.metadata(), **header}
    path.write_bytes(safetensors.torch.save({**safetensors.torch.load(path.read_bytes()), **tensors}, header))
    with pytest.raises(ValueError, match=rf"(?s)model\.safetensors.*{message}"):
        load_transformer(path)
