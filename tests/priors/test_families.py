"""What holds for every family of the literature: reference answers, odd prompts, devices and the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import command, prompts, rms
from user_priors import FAMILIES

from posterior_icl import (
    DecisionTree,
    GaussianProcess,
    Linear,
    Mixture,
    PosteriorMean,
    ReluNetwork,
    SparseLinear,
    audit,
    score,
)

REFERENCES = json.loads((Path(__file__).parent.parent / "data" / "families.json").read_text())
PROCESS = GaussianProcess(
    lengthscale=stats.uniform(0.1, 0.5),
    scale=stats.uniform(0.1, 0.9),
    noise=0.02,
    inputs=stats.uniform(-2, 4),
)
PRIORS = [  # of the references, in their order
    PROCESS,
    PROCESS,
    Linear(5, stats.loguniform(0.03, 1)),
    Linear(5, likelihood="logistic"),
    Linear(20, likelihood="logistic"),
    DecisionTree(),
    DecisionTree(),
    ReluNetwork(5, 10),
    ReluNetwork(),
]


@pytest.mark.parametrize("backend", ["numba", pytest.param("torch", marks=pytest.mark.slow)])
@pytest.mark.parametrize("setting", range(len(REFERENCES)))
def test_the_reference_answers(setting, backend):
    case = REFERENCES[setting]
    oracles = [PosteriorMean(PRIORS[setting], backend=backend, seed=seed) for seed in range(3)]
    posteriors = [oracle.posterior(case["x"], case["y"], case["x_query"]) for oracle in oracles]
    means, stds = (np.array([getattr(each, name) for each in posteriors]) for name in ("mean", "std"))
    assert np.mean(((means - case["mean"]) / case["std"]) ** 2) <= 0.015
    assert rms(stds - case["std"]) <= 0.07 * rms(np.array(case["std"]))
    assert np.mean(stds / case["std"]) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("name", FAMILIES)
def test_empty_prompts_batches_and_queries(name):
    prior = FAMILIES[name]
    oracle = PosteriorMean(prior, tolerance=0.3)
    x, y, x_query = prompts(prior.sample(2, 3, 2))
    assert oracle(x[:0], y[:0], x_query[:0]).shape == (0, 2)
    assert oracle(x[:1], y[:1], x_query[:1, :0]).shape == (1, 0)
    empty = oracle.posterior(x[0, :0], y[0, :0], x_query[0])
    values = prior.functions(2000)(x_query[0])
    assert (np.abs(empty.mean - values.mean(axis=0)) < 0.1 * empty.std + 4 * empty.mc_error).all()
    np.testing.assert_allclose(empty.std, values.std(axis=0), rtol=0.25)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_mixture_weighs_it_by_its_evidence(name):
    prior = FAMILIES[name]
    same = {"likelihood": prior.likelihood_name} if prior.likelihood.is_discrete else {"noise": 1}
    rival = Linear(prior.dim, inputs=prior.inputs or prior.default_inputs, **same)
    prompt = prompts(prior.sample(1, 1, 2), 0)
    own, other, both = (
        PosteriorMean(it).posterior(*prompt) for it in (prior, rival, Mixture([prior, rival]))
    )
    share = 1 / (1 + np.exp(other.log_evidence - own.log_evidence))
    assert both.component_probs[0] == pytest.approx(share, abs=0.06)
    assert (np.abs(both.mean - share * own.mean - (1 - share) * other.mean) < 0.25 * both.std).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_train_bench_export_and_score(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = f"family_{name}"
    Path(f"{module}.py").write_text(f"from user_priors import FAMILIES\nprior = FAMILIES[{name!r}]\n")
    for line in (
        "train --lengths 2 4 --steps 2 --validation-prompts 2 --out run",
        "bench --model run --n 2 --tasks 20 --out results",
        "export --n 2 --tasks 20 --out tasks.npz",
    ):
        result = command(f"{line} --prior {module}:prior")
        assert result.exit_code == 0, result.output
    risks = pd.read_csv("results/risks.csv").groupby("predictor").first()
    assert 0 < risks.loc["oracle", "conditional_risk"] < risks.loc["transformer", "conditional_risk"]
    with np.load("tasks.npz") as exported:
        answers = PosteriorMean(FAMILIES[name])(exported["x"], exported["y"], exported["x_query"])
    assert score("tasks.npz", answers)["bayes_ratio"].to_numpy() == pytest.approx(1, abs=0.1)


PUBLISHED = {  # prior, lengths
    "process": (PROCESS, [5, 45]),
    "periodic": (
        GaussianProcess(
            "periodic",
            stats.uniform(0.1, 0.5),
            period=stats.uniform(0.1, 0.4),
            noise=0.02,
            scale=PROCESS.scale,
            inputs=PROCESS.inputs,
        ),
        [20],
    ),
    "lengthscales": (
        GaussianProcess(
            "matern", [stats.gamma(3, scale=1 / 6)] * 5, 5, stats.gamma(1.1, scale=0.05), stats.gamma(2)
        ),
        [40],
    ),
    "noise": (PRIORS[2], [7]),
    "logistic": (PRIORS[4], [40]),
    "probit": (GaussianProcess(likelihood="probit"), [40]),
    "poisson": (Linear(5, scale=0.5, likelihood="poisson"), [20]),
    "tree": (DecisionTree(), [100]),
    "network": (ReluNetwork(), [100]),
    "linear without noise": (Linear(noise=0), [10, 40]),
    "sparse without noise": (SparseLinear(noise=0), [3, 40]),
    "tree without noise": (DecisionTree(noise=0), [20, 100]),
    "features": (FAMILIES["features"], [3, 20]),
    "features with latents": (FAMILIES["latent_features"], [10]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_audit_passes_at_the_published_size(name):
    table = audit(*PUBLISHED[name], tasks=100, steps=100)
    assert (table["verdict"] == "pass").all(), table["note"].tolist()
