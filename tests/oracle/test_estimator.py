"""`PosteriorMean` among scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support import DEFAULT, prompts

from posterior_icl import GaussianProcess, Linear, PosteriorMean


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


def test_reordered_columns_are_refused():
    frame = pd.DataFrame({"a": [1, 2], "b": [0, 1]})
    with pytest.raises(ValueError, match="columns"):
        PosteriorMean(Linear(2)).fit(frame, [1, 2]).predict(frame[["b", "a"]])
