import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from posterior_icl import Besov, MultiIndex
from posterior_icl.bench.baselines import KernelSmoother, PolynomialSeries, ProjectionPursuit
from posterior_icl.bench.baselines.polynomials import fit_polynomial

BASELINES = [KernelSmoother(1), KernelSmoother(3), PolynomialSeries(1), PolynomialSeries(2)]
BASELINES += [PolynomialSeries(20), ProjectionPursuit(1), ProjectionPursuit(2), ProjectionPursuit(20)]


def errors(predictor, prior, n, count):
    tasks = prior.sample(count, n, 64)
    return np.mean((predictor(tasks.x, tasks.y, tasks.x_query) - tasks.truth) ** 2, axis=1)


def test_fixed_series_is_least_squares():
    tasks = Besov(2).sample(3, 200, 10)
    expected = [
        np.polyval(np.polyfit(x[:, 0], y, 5), x_query[:, 0])
        for x, y, x_query in zip(tasks.x, tasks.y, tasks.x_query, strict=True)
    ]
    np.testing.assert_allclose(
        PolynomialSeries(terms=6)(tasks.x, tasks.y, tasks.x_query), expected, atol=1e-7
    )


def test_gcv_agrees_with_fitting_each_size_apart():
    tasks = Besov(2).sample(5, 60, 1)
    fit = fit_polynomial(tasks.x, tasks.y, 12)
    for x, y, score, coefficients in zip(tasks.x[..., 0], tasks.y, fit.score, fit.coefficients, strict=True):
        residuals = [np.sum((np.polynomial.Chebyshev.fit(x, y, degree)(x) - y) ** 2) for degree in range(12)]
        scores = residuals / (60 - 1.4 * np.arange(1, 13)) ** 2
        assert score == pytest.approx(scores.min(), rel=1e-5)
        assert np.count_nonzero(coefficients) == scores.argmin() + 1


def test_kernel_is_near_the_best_bandwidth_in_hindsight():
    tasks = Besov(2).sample(40, 256, 64)
    gaps = (tasks.x_query - tasks.x.mT) ** 2
    weights = [np.exp(-gaps / (2 * bandwidth**2)) for bandwidth in np.geomspace(0.004, 0.1, 12)]
    best = min(np.mean(((it @ tasks.y[..., None])[..., 0] / it.sum(2) - tasks.truth) ** 2) for it in weights)
    assert errors(KernelSmoother(), Besov(2), 256, 40).mean() < 1.15 * best


@pytest.mark.parametrize(
    ("predictor", "prior", "n"),
    [
        (KernelSmoother(1), Besov(2), 4096),
        (PolynomialSeries(1), Besov(2), 4096),
        (KernelSmoother(2), Besov(3, 2), 8192),
        (PolynomialSeries(2), Besov(3, 2), 8192),
        (ProjectionPursuit(5), MultiIndex(3, 5, 2), 2048),
        (ProjectionPursuit(20), MultiIndex(2, 20), 1024),
    ],
)
def test_long_prompts_are_estimated_below_the_noise(predictor, prior, n):
    assert np.median(errors(predictor, prior, n, 5)) < prior.noise**2 / 2


@pytest.mark.parametrize("predictor", BASELINES, ids=repr)
def test_a_prompt_and_a_query_do_not_depend_on_the_others(predictor):
    rng = np.random.default_rng(0)
    x, x_query = rng.random((4, 100, predictor.dim)), rng.random((4, 6, predictor.dim))
    y = np.sin(3 * x[..., 0]) + 0.1 * rng.standard_normal((4, 100))
    together = predictor(x, y, x_query)
    np.testing.assert_allclose(predictor(x[2], y[2], x_query[2, :2]), together[2, :2], atol=1e-5)
    assert predictor(x[:0], y[:0], x_query[:0]).shape == (0, 6)
    assert predictor(x, y, x_query[:, :0]).shape == (4, 0)


@pytest.mark.parametrize("predictor", BASELINES, ids=repr)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(data=st.data(), n=st.integers(0, 40))
def test_tied_and_tiny_prompts_get_answers_near_their_responses(predictor, data, n):
    x = data.draw(arrays(float, (2, n, predictor.dim), elements=st.sampled_from([0, 0.25, 1e-9, 1])))
    y = data.draw(arrays(float, (2, n), elements=st.floats(-5, 5)))
    prediction = predictor(x, y, np.full((2, 3, predictor.dim), 0.6))
    assert np.abs(prediction).max() <= 1.5 * np.abs(y).max(initial=0) + 1e-9
