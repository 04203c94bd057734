"""Scores, models and files under binary labels, counts and no noise."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from support import command, prompts

from posterior_icl import Linear, PosteriorMean, evaluate, export, score
from posterior_icl.adapters import PFN, CausalModel, TorchModel, as_predictor
from posterior_icl.bench.attempts import Attempt, attempt, log_densities, oracle_label_log_probs
from posterior_icl.bench.cases import cases_of
from posterior_icl.bench.model_checks import rounding_remarks
from posterior_icl.bench.responses import Responses
from posterior_icl.bench.scoring import Reference, score_against
from posterior_icl.bench.shards import cells_of

LABELS = Linear(3, likelihood="logistic")
COUNTS = Linear(2, scale=0.4, likelihood="poisson")


def constant(value):
    return lambda x, y, x_query: np.full(x_query.shape[:2], value)


def one_step(x, y, x_query):
    """Return the logits after one step of gradient ascent."""
    return 0.45 * (x_query @ x.mT @ (y[..., None] - 0.5))[..., 0]


def test_every_predictor_of_labels_has_a_log_loss():
    models = {"coin": constant(0.5), "sure": constant(1.2), "fitted": LogisticRegression()}
    table = evaluate(models, LABELS, n=[0, 8], tasks=60, queries=16).set_index(["n", "predictor"])
    assert table.log_loss[0, "oracle"] == pytest.approx(np.log(2)) == table.log_loss[0, "fitted"]
    losses = table.log_loss[8]
    assert losses["coin"] == pytest.approx(np.log(2)) and losses["sure"] == np.inf
    assert losses["oracle"] < losses["fitted"] < np.inf and losses["oracle"] < losses["coin"]
    assert table.excess_log_loss[8, "coin"] == pytest.approx(losses["coin"] - losses["oracle"])


def test_the_oracle_looks_closer_at_a_label_that_it_found_unlikely():
    prior = Linear(1, scale=3, likelihood="probit")
    tasks = prior.sample(1, 30, 1)
    tasks.x_query[:] = 2
    tasks.y_query[:] = (tasks.x[0, :, 0] @ (tasks.y[0] - 0.5)) < 0
    w = np.linspace(-20, 20, 4001)
    log_masses = special.log_ndtr((2 * tasks.y.T - 1) * tasks.x[0] * w).sum(axis=0) - w**2 / 18
    of_query = special.log_ndtr((2 * tasks.y_query[0, 0] - 1) * 2 * w)
    expected = special.logsumexp(log_masses + of_query) - special.logsumexp(log_masses)
    oracle = PosteriorMean(prior)
    assert expected < -5
    assert oracle_label_log_probs(oracle, tasks, attempt(oracle, tasks)) == pytest.approx(expected, abs=0.2)


def test_only_probabilities_of_counts_get_a_log_loss():
    def rate_one(x, y, x_query):
        return np.ones(x_query.shape[:2])

    rate_one.log_density = lambda x, y, x_query, y_query: stats.poisson.logpmf(y_query, 1)
    models = {"one": rate_one, "fitted": PoissonRegressor(), "gaussian": PosteriorMean(Linear(2, noise=1))}
    table = evaluate(models, COUNTS, n=8, tasks=40, queries=16, density=True).set_index("predictor")
    assert 1 < table.log_loss["oracle"] < table.log_loss["one"] < 2
    assert table.log_loss[["fitted", "gaussian"]].isna().all() and not table.unconverged.any()


def test_without_noise_there_is_no_log_loss():
    prior = Linear(2, noise=0)
    tasks = prior.sample(4, 1, 3)
    answer = Attempt(tasks.truth, 1 + 0 * tasks.truth, 0 * tasks.truth, np.ones(4, dtype=bool))
    reference = Reference.of(answer, answer, tasks.truth, Responses.of(prior))
    predictors = {"oracle": PosteriorMean(prior)}
    known = {id(predictors["oracle"]): answer}
    scores = score_against(reference, tasks, predictors, np.inf, density=True, answers=known)["oracle"]
    assert np.isnan(scores["log_loss"]).all() and np.isnan(scores["fallback_error"]).all()


def test_a_failed_density_spares_the_other_prompts():
    tasks = COUNTS.sample(3, 4, 2)
    found = log_densities(PosteriorMean(COUNTS), tasks, np.array([True, False, True]))
    assert np.isnan(found).tolist() == [[False] * 2, [True] * 2, [False] * 2]


@pytest.mark.parametrize(
    ("prior", "dtype", "ending"),
    [
        (Linear(noise=0), torch.float32, "beside responses that have no noise"),
        (Linear(noise=0), torch.float64, None),
        (LABELS, torch.bfloat16, "of their size"),
        (LABELS, torch.float32, None),
    ],
)
def test_the_note_on_rounding_suits_the_responses(prior, dtype, ending):
    cells = cells_of(cases_of(prior, None), 4, 10, 2, 0)
    remarks = rounding_remarks({"model": TorchModel(constant(0), dtype=dtype)}, cells)
    assert remarks["model"].endswith(ending) if ending else not remarks


def test_a_causal_model_is_checked_with_labels_that_it_knows():
    values = np.array([0.3, 0.7])

    def previous(xs, ys):
        return values[np.pad(ys[:, :-1], ((0, 0), (1, 0))).astype(int)]

    evaluate({"model": CausalModel(previous, tensors=False)}, LABELS, n=4, tasks=10)
    with pytest.raises(ValueError, match="not causal"):
        evaluate({"model": CausalModel(lambda xs, ys: values[ys.astype(int)], tensors=False)}, LABELS, n=4)


def test_a_classifier_gives_the_probability_of_label_one():
    x, y, x_query = prompts(LABELS.sample(3, 8, 2))
    y[:] = [np.arange(8) % 2, np.ones(8), np.zeros(8)]
    model = as_predictor("model", make_pipeline(StandardScaler(), LogisticRegression()))
    expected = model.estimator.fit(x[0], y[0]).predict_proba(x_query[0])[:, 1]
    np.testing.assert_allclose(model(x, 2 * y - 1, x_query), [expected, [0.9] * 2, [0.1] * 2])
    with pytest.raises(ValueError, match=r"y\[0, 1\] is 2; binary labels"):
        model(x, 2 * y, x_query)
    with pytest.raises(TypeError, match="'margin' has no predict_proba"):
        as_predictor("margin", LinearSVC())


@pytest.mark.parametrize(
    "estimator",
    [make_pipeline(StandardScaler(), PoissonRegressor()), HistGradientBoostingRegressor(loss="poisson")],
)
def test_a_poisson_regressor_survives_a_prompt_without_counts(estimator):
    model, x = as_predictor("model", estimator), np.ones((1, 3, 2))
    assert model(x, np.zeros((1, 3)), x).tolist() == [[0.25] * 3]
    assert model(x[:, :0], np.zeros((1, 0)), x).tolist() == [[1] * 3]


@pytest.mark.parametrize(
    ("criterion", "logits"),
    [(torch.nn.BCEWithLogitsLoss(), [1.0]), (torch.nn.CrossEntropyLoss(), [2.0, 3.0])],
)
def test_a_pfn_may_be_a_classifier(criterion, logits):
    model = PFN(lambda x, y, x_query: torch.tensor(logits).expand(*x_query.shape[:2], -1), criterion)
    np.testing.assert_allclose(model(*prompts(LABELS.sample(2, 4, 3))), special.expit(1))
    assert np.isfinite(evaluate({"pfn": model}, LABELS, n=4, tasks=10, density=True).log_loss).all()


def test_score_gives_the_log_loss_of_evaluate_and_refuses_what_is_no_probability(tmp_path):
    path = tmp_path / "tasks.npz"
    export(LABELS, path, n=8, tasks=100, queries=8)
    with np.load(path) as saved:
        logits = one_step(saved["x"], saved["y"], saved["x_query"])
    expected = evaluate({"model": lambda *prompt: special.expit(one_step(*prompt))}, LABELS, 8, 100, 8)
    pd.testing.assert_frame_equal(score(path, special.expit(logits)), expected)
    assert expected.excess_log_loss[1] > 0
    with pytest.raises(ValueError, match="looks like logits"):
        score(path, logits)
    with pytest.raises(ValueError, match="probability of label 0"):
        score(path, special.expit(-logits))
    assert score(path, special.expit(logits) - 0.5).log_loss[1] == np.inf  # merely poor


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["LABELS", "COUNTS"])
def test_bench_scores_its_baselines_and_a_model(prior, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    estimator = "LogisticRegression" if prior == "LABELS" else "PoissonRegressor"
    (tmp_path / f"own_{prior}.py").write_text(f"from {__name__} import *\nmodel = {estimator}()\n")
    options = f"--prior own_{prior}:{prior} --model own_{prior}:model --n 6 --tasks 30 --queries 8 --density"
    result = command(f"bench {options} --out {tmp_path / 'out'}")
    assert result.exit_code == 0, result.output
    risks = pd.read_csv(tmp_path / "out" / "risks.csv").set_index("predictor")
    assert "series" in risks.index and np.isfinite(risks.risk).all()
    assert np.isfinite(risks.log_loss).sum() == (4 if prior == "LABELS" else 2)
