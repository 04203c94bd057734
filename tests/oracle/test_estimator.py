"""`PosteriorMean` among scikit-learn's tools."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from outside_likelihood import Counts
from outside_prior import Steps
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from support import DEFAULT, prompts

from posterior_icl import GaussianProcess, LatentPrior, Linear, Mixture, PosteriorMean, SparseLinear, TaskPool

pytestmark = pytest.mark.filterwarnings("ignore::posterior_icl.PoorFitWarning")

PAGE = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text()
FAILING_BY_DESIGN = {
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimators_empty_data_messages",
    "check_supervised_y_2d",
}
FAILING_UNLESS_DIM_FITS = {  # with dim = 3, by the number of columns that they bring
    1: {"check_fit2d_1feature"},
    2: {
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_fit_check_is_fitted",
        "check_fit_idempotent",
        "check_n_features_in",
        "check_readonly_memmap_input",
    },
    4: {
        "check_n_features_in_after_fitting",
        "check_positive_only_tag_during_fit",
        "check_regressors_no_decision_function",
    },
    5: {"check_estimators_dtypes"},
    10: {
        "check_dtype_object",
        "check_fit2d_1sample",
        "check_regressor_data_not_an_array",
        "check_regressors_int",
        "check_regressors_train",
    },
}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_cross_validation_of_a_pipeline_matches_ridge():
    x, y, _ = prompts(Linear(5, noise=2).sample(1, 40), 0)
    ours, ridge = PosteriorMean(Linear(5, noise=2)), Ridge(alpha=4, fit_intercept=False)
    scores = [cross_val_score(make_pipeline(StandardScaler(), each), x, y) for each in (ours, ridge)]
    np.testing.assert_allclose(*scores)
    assert is_regressor(ours)


def test_a_search_finds_the_prior_of_the_data():
    x, y, _ = prompts(GaussianProcess(lengthscale=0.05).sample(1, 100), 0)
    priors = [GaussianProcess(lengthscale=each) for each in (0.002, 0.05, 1)]
    assert GridSearchCV(PosteriorMean(priors[0]), {"prior": priors}).fit(x, y).best_index_ == 1


def test_clones_forget_the_prompt_and_pickles_keep_it():
    x, y, x_query = prompts(DEFAULT.sample(1, 20, 3), 0)
    fitted = make_pipeline(MinMaxScaler(clip=True), PosteriorMean(DEFAULT, tolerance=0.2, seed=3)).fit(
        9 * x, y
    )
    expected = fitted.predict(9 * x_query, return_std=True)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict(9 * x_query, return_std=True), expected
    )
    np.testing.assert_array_equal(clone(fitted).fit(9 * x, y).predict(9 * x_query), expected[0])
    with pytest.raises(NotFittedError):
        clone(fitted[-1]).predict(x_query)


@pytest.mark.parametrize("names", [["a", "b"], [7, 8], ["a", 8]])
def test_reordered_columns_are_refused(names):
    frame = pd.DataFrame([[1, 0], [2, 1]], columns=names)
    with pytest.raises(ValueError, match="columns"):
        PosteriorMean(Linear(2)).fit(frame, [1, 2]).predict(frame[names[::-1]])


def test_feature_names_follow_the_last_fit():
    check_dataframe_column_names_consistency("PosteriorMean", PosteriorMean(Linear(8)))
    frame = pd.DataFrame({"a": [1, 2], "b": [0, 1]})
    oracle = PosteriorMean(Linear(2)).fit(frame, [1, 2])
    assert (oracle.feature_names_in_.tolist(), oracle.n_features_in_) == (["a", "b"], 2)
    with pytest.warns(UserWarning, match="fitted with feature names"):
        oracle.predict(frame.to_numpy())
    assert not hasattr(oracle.fit(frame.to_numpy(), [1, 2]), "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        oracle.predict(frame)


def test_faulty_data_are_still_named_with_their_position():
    with pytest.raises(ValueError, match=r"x\[1, 0\] is nan"):
        PosteriorMean(Linear(2)).fit([[0, 0], [np.nan, 0]], [1, 2])
    with pytest.raises(ValueError, match=r"3 features.*dim of its prior"):
        PosteriorMean(Linear(2)).fit(np.eye(3), [1, 2, 3])


def test_score_reads_labels_as_fit_does():
    class Signs(Counts):
        def responses(self, name, y):
            return np.maximum(y, 0)

    oracle = PosteriorMean(LatentPrior(lambda z, x: z @ x.T, 1, likelihood=Signs()))
    x, y = [-2, -1, 0.1, 0.2], np.array([0, 0, 1, 1])
    assert oracle.fit(x, y).score(x, 2 * y - 1) == oracle.score(x, y)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_search_over_the_noise_matches_one_over_ridge(jobs):
    x, y, _ = prompts(Linear(5, noise=2).sample(1, 40), 0)
    prior, noises = Linear(5), np.array([0.5, 2, 8])
    ours = make_pipeline(StandardScaler(), PosteriorMean(prior))
    ridge = make_pipeline(StandardScaler(), Ridge(fit_intercept=False))
    found = GridSearchCV(ours, {"posteriormean__prior__noise": noises}, n_jobs=jobs).fit(x, y)
    expected = GridSearchCV(ridge, {"ridge__alpha": noises**2}).fit(x, y)
    np.testing.assert_allclose(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert found.best_estimator_[-1].prior == Linear(5, noise=noises[expected.best_index_])
    assert ours[-1].prior is prior and prior.noise == 0.1


PRIORS = [
    Linear(2),
    GaussianProcess("matern", [0.1, 0.2], dim=2),
    TaskPool([[1.0], [2.0]]),
    LatentPrior(lambda z, x: z @ x.T, 1, noise_family="laplace"),
    Steps(),
    DEFAULT,
    Mixture([Linear(3, noise=0.2), SparseLinear(3, 1)], [1, 3]),
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(PRIORS), st.floats(0.01, 10))
def test_a_setting_reaches_every_component_of_a_copy(prior, noise):
    before = prior.describe()
    oracle = PosteriorMean(prior)
    assert clone(oracle).set_params(**oracle.get_params()).prior == prior
    changed = clone(oracle.set_params(prior__noise=noise))
    assert changed.get_params()["prior__noise"] == noise
    assert {each.likelihood.noise_scale for each in changed.prior.components} == {noise}
    assert changed.prior.weights == prior.weights
    assert prior.describe() == before


def test_a_mixture_passes_a_setting_to_the_components_that_have_it():
    oracle = PosteriorMean(Mixture([Linear(3, noise=0.2), SparseLinear(3, 1)]))
    assert "prior__noise" not in oracle.get_params() and oracle.get_params()["prior__nonzeros"] == 1
    oracle.set_params(prior__nonzeros=2, prior__dim=4, prior__weights=[1, 3])
    assert oracle.prior == Mixture([Linear(4, noise=0.2), SparseLinear(4, 2)], [1, 3])


def test_settings_apply_to_a_prior_given_with_them_and_all_at_once():
    oracle = PosteriorMean(Linear(2))
    oracle.set_params(prior__kernel="rbf", prior__nu=None, prior=GaussianProcess("matern"))
    assert oracle.prior == GaussianProcess()


@pytest.mark.parametrize("prior", [Linear(2), DEFAULT])
@pytest.mark.parametrize(
    ("name", "message"),
    [("prior__noise", "noise"), ("prior__nose", "no setting nose; it has .*noise"), ("nose", "no parameter")],
)
def test_a_refused_parameter_changes_nothing(prior, name, message):
    oracle = PosteriorMean(prior)
    with pytest.raises(ValueError, match=message):
        oracle.set_params(seed=1, **{name: -1})
    assert oracle.prior is prior and oracle.seed == 0


@pytest.mark.parametrize("alias", [True, "weights"])
def test_weights_are_routed_to_the_score_as_for_ridge(routing, alias):
    x, y, _ = prompts(Linear(5, noise=2).sample(1, 40), 0)
    params = {"sample_weight" if alias is True else alias: np.arange(40.0) ** 3}
    ours = PosteriorMean(Linear(5, noise=2))
    ridge = Ridge(alpha=4, fit_intercept=False).set_fit_request(sample_weight=False)
    ours, ridge = (each.set_score_request(sample_weight=alias) for each in (ours, ridge))
    scores = cross_val_score(pickle.loads(pickle.dumps(ours)), x, y, params=params)
    np.testing.assert_allclose(scores, cross_val_score(ridge, x, y, params=params))
    assert not np.allclose(scores, cross_val_score(ours, x, y))
    search = GridSearchCV(ours, {"prior__noise": [2]}).fit(x, y, **params)
    assert search.best_score_ == pytest.approx(scores.mean())


def test_a_pipeline_routes_return_std_only_once_it_is_requested(routing):
    x, y, x_query = prompts(Linear(2).sample(1, 10, 3), 0)
    pipeline = make_pipeline(StandardScaler(), PosteriorMean(Linear(2))).fit(x, y)
    with pytest.raises(UnsetMetadataPassedError):
        pipeline.predict(x_query, return_std=True)
    pipeline[-1].set_predict_request(return_std=True).set_predict_request()
    assert np.shape(clone(pipeline).fit(x, y).predict(x_query, return_std=True)) == (2, 3)
    with pytest.raises(TypeError, match="takes return_std"):
        pipeline[-1].set_predict_request(return_cov=True)


def test_requests_need_routing_to_be_enabled():
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        PosteriorMean(Linear(2)).set_score_request(sample_weight=True)


def failed_checks(dim):
    results = check_estimator(PosteriorMean(Linear(dim, noise=1)), on_fail=None, on_skip=None)
    return {each["check_name"] for each in results if each["status"] == "failed"}


@pytest.mark.filterwarnings("ignore:.*does not inherit from")
def test_check_estimator_fails_exactly_where_the_docs_say():
    expected = FAILING_BY_DESIGN.union(*FAILING_UNLESS_DIM_FITS.values())
    assert failed_checks(dim=3) == expected
    assert set(re.findall(r"`(check_\w+)`", PAGE)) - {"check_estimator"} == expected
    for dim, names in FAILING_UNLESS_DIM_FITS.items():
        assert not names & failed_checks(dim)


def test_the_example_of_the_docs_prints_what_it_says(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, {})
    assert f"R² = {capsys.readouterr().out}" in example


def test_arrays_need_no_import_of_scikit_learn():
    code = """
import sys
from posterior_icl import Linear, PosteriorMean
oracle = PosteriorMean(Linear(1)).set_params(prior__noise=1)
assert oracle([1], [3], [1]) == oracle.fit([1], [3]).predict([1])
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
