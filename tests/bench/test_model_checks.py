"""A wrongly wrapped model is refused with its mistake named, and a right one is scored."""

import numpy as np
import pytest
import torch
import user_models
from sklearn.ensemble import RandomForestRegressor
from support import command, prompts

from posterior_icl import Linear, PosteriorMean, evaluate
from posterior_icl.adapters import PFN, CausalModel, TorchModel

PRIOR = Linear(3, noise=0.5)


def ridge(x, y, x_query):
    return (x_query @ torch.linalg.solve(x.mT @ x + 0.25 * torch.eye(3), x.mT @ y[..., None]))[..., 0]


def causal(xs, ys, inds=None, ahead=0):
    inds = range(ys.shape[1]) if inds is None else inds
    return torch.cat([ridge(xs[:, : i + ahead], ys[:, : i + ahead], xs[:, i, None]) for i in inds], 1)


def dropped(y, rate=0.5):
    return torch.nn.functional.dropout(y, rate)


def row(model, prior=PRIOR, **options):
    torch.manual_seed(0)
    return evaluate({"mine": model}, prior, **{"n": 16, "tasks": 40, "queries": 4} | options).iloc[1]


def centred(xs, ys):
    mean = ys.mean(1, keepdim=True)
    return causal(xs, ys - mean) + mean


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TorchModel(lambda x, y, q: ridge(x, dropped(y), q)), r"two answers.*eval\(\)"),
        (TorchModel(lambda x, y, q: ridge(x, y + 0.01 * torch.randn_like(y), q)), "stochastic = True"),
        (CausalModel(lambda xs, ys: causal(xs, dropped(ys))), "two answers"),
        (CausalModel(lambda xs, ys: causal(xs, ys, ahead=1)), "not causal"),
        (CausalModel(lambda xs, ys, inds: causal(xs, ys, inds, ahead=1)), "not causal"),
        (CausalModel(centred), "not causal.*centred"),
        (CausalModel(lambda xs, ys: causal(xs, ys) + ys.roll(-1, 1).flip(1).cummax(1)[0]), "not causal"),
        (CausalModel(lambda xs, ys: causal(xs, dropped(ys, 0.02), ahead=1), stochastic=True), "not causal"),
        (user_models.Causal(), r"takes \(xs, ys, inds\).*CausalModel"),
        (TorchModel(causal), "CausalModel"),
        (centred, "CausalModel"),
    ],
)
def test_the_mistake_and_its_mend_are_named(model, message):
    with pytest.raises(ValueError, match=f"'mine'.*{message}"):
        row(model)


noisy = TorchModel(lambda x, y, q: ridge(x, dropped(y), q))


def test_bench_checks_before_it_writes(tmp_path):
    result = command(f"bench --prior {__name__}:PRIOR --model {__name__}:noisy --out {tmp_path / 'run'}")
    assert "two answers" in result.output and not (tmp_path / "run").exists()


def test_a_model_may_be_random_on_purpose():
    def sampler(x, y, x_query):
        return PosteriorMean(PRIOR)(x, y, x_query) + np.random.default_rng().normal(0, 1e-2, (len(x), 1))

    sampler.stochastic = True
    assert row(sampler).bayes_ratio < 1.1
    assert row(CausalModel(lambda xs, ys: causal(xs, dropped(ys)), stochastic=True)).bayes_ratio > 2
    assert row(RandomForestRegressor(2), tasks=4).bayes_ratio > 1


@pytest.mark.parametrize("n", [0, 1, 16])
@pytest.mark.parametrize(
    "model",
    [
        CausalModel(causal),
        CausalModel(lambda xs, ys: causal(xs, ys)),
        CausalModel(lambda xs, ys, inds=None: causal(xs, ys)),
        CausalModel(PosteriorMean(PRIOR).prefixes, tensors=False),
        TorchModel(lambda x, y, q: ridge(x, y, q) * (1 + 1e-6 * torch.randn(()))),
    ],
    ids=["inds", "no inds", "ignores inds", "oracle", "jitters like a GPU"],
)
def test_right_models_pass(model, n):
    assert row(model, n=n).bayes_ratio == pytest.approx(1, abs=1e-4)


def test_a_model_that_takes_inds_is_asked_for_one_column():
    asked = []
    adapter = CausalModel(lambda xs, ys, inds=None: asked.append(inds) or causal(xs, ys, inds))
    adapter(*prompts(PRIOR.sample(3, 7, 2)))
    assert asked == [[7]]


def test_the_table_says_when_inputs_are_rounded():
    def model(dtype):
        return TorchModel(lambda *prompt: ridge(*(each.float() for each in prompt)), dtype=dtype)

    quiet = Linear(3, noise=0.01)
    assert "inputs rounded to bfloat16" in row(model(torch.bfloat16), quiet).note
    assert "rounded" not in row(model(torch.float32), quiet).note
    assert "inputs rounded to float32" in row(model(torch.float32), Linear(3, noise=1e-6)).note


@pytest.mark.parametrize(("border", "is_outside"), [(1, True), (100, False)])
def test_a_response_outside_bounded_bars_has_an_explained_infinite_log_loss(border, is_outside):
    bars = pytest.importorskip("pfns.model.bar_distribution").BarDistribution(
        torch.tensor([-1.0, 1]) * border
    )
    found = row(PFN(lambda x, y, x_query: x_query[..., :1], bars), density=True)
    assert found.log_loss == (np.inf if is_outside else pytest.approx(np.log(200)))
    assert ("outside the borders of bounded bars" in found.note) == is_outside
