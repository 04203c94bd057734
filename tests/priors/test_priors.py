import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import DEFAULT

from posterior_icl import Besov, LimitError, Mixture, MultiIndex
from posterior_icl.priors import from_description


def test_tasks_have_their_shapes_and_noise():
    prior = Mixture([Besov(2, dim=2, noise=0.1), Besov(4, dim=2, noise=3.0)], weights=[3, 1])
    tasks = prior.sample(2000, n=6, queries=3)
    assert (tasks.x.shape, tasks.y.shape, tasks.x_query.shape) == ((2000, 6, 2), (2000, 6), (2000, 3, 2))
    assert tasks.truth.shape == (2000, 3)
    assert tasks.component.mean() == pytest.approx(0.25, abs=0.035)
    noisy = tasks.component == 1
    assert tasks.y[noisy].var() - tasks.truth[noisy].var() == pytest.approx(9, abs=1.2)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_variance_is_that_of_the_infinite_series(dim):
    squares = (Besov(2, dim=dim).sample(1500, n=0, queries=16).truth ** 2).mean(axis=1)
    expected = 4 / 3 * (1 + (2**dim - 1) / (1 - 2**-4))
    assert squares.mean() == pytest.approx(expected, abs=3.5 * squares.std() / np.sqrt(len(squares)))


def test_a_coarse_range_moves_the_mean():
    assert Besov(2, coarse_range=(0, 1)).sample(2000, 0, 8).truth.mean() == pytest.approx(1, abs=0.06)


def test_a_deeper_cut_continues_the_same_tasks():
    usual, deeper = (Besov(2, extra_levels=extra).sample(20, 32, 8) for extra in (0, 2))
    assert 0 < np.abs(usual.y - deeper.y).max() < 0.02


def test_streams_and_seeds_differ_and_repeat():
    first = DEFAULT.sample(4, 3, seed=1).y
    assert np.array_equal(first, DEFAULT.sample(4, 3, seed=1).y)
    others = [
        {"seed": 2},
        {"seed": (1, 0)},
        {"seed": 1, "stream": "training"},
        {"seed": 1, "stream": "validation"},
    ]
    assert not any(np.isin(DEFAULT.sample(4, 3, **other).y, first).any() for other in others)


def test_the_true_function_is_not_among_the_draws_of_the_same_seed():
    tasks = DEFAULT.sample(50, 0, 8, seed=0)
    values = DEFAULT.functions(50, seed=0)(tasks.x_query)
    assert np.abs(values - tasks.truth).max(axis=1).min() > 0.02


def test_functions_evaluate_at_shared_or_own_points_and_slice():
    functions, x = DEFAULT.functions(9), np.linspace(0, 1, 5)
    values = functions(x)
    assert np.array_equal(values, functions(np.tile(x[:, None], (9, 1, 1))))
    assert np.array_equal(values[2:7], functions[2:7](x))
    np.testing.assert_allclose(values[:, 0], values[:, -1], atol=1e-12)


@pytest.mark.parametrize("index_dim", [1, 2])
def test_multi_index_functions_vary_along_uniform_orthonormal_directions(index_dim):
    prior = MultiIndex(2, dim=4, index_dim=index_dim)
    functions = prior.functions(2000)
    frames = functions.groups[0].directions
    np.testing.assert_allclose(frames.mT @ frames - np.eye(index_dim), 0, atol=1e-12)
    assert stats.kstest((frames[:, 0, -1] + 1) / 2, stats.beta(1.5, 1.5).cdf).pvalue > 1e-3
    x = prior.sample(2000, 1).x
    assert stats.kstest(np.linalg.norm(x[:, 0], axis=1) ** 4, "uniform").pvalue > 1e-3
    np.testing.assert_allclose(functions(x), functions(x @ frames @ frames.mT), atol=1e-10)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.floats(0.8, 6),
    st.sampled_from(["periodic", "line", "cdv"]),
    st.sampled_from(["db3", "db6"]),
    st.floats(-3, 3),
)
def test_no_function_passes_the_bound_and_descriptions_come_back(alpha, basis, wavelet, low):
    component = Besov(alpha, basis=basis, wavelet=wavelet, coarse_range=(low, low + 1))
    assert 0.3 < np.abs(component.functions(200)(np.linspace(0, 1, 200))).max() / component.bound <= 1
    prior = Mixture([component, DEFAULT], weights=[alpha, 1])
    assert (
        from_description(json.loads(json.dumps(prior.describe())))
        == prior
        == pickle.loads(pickle.dumps(prior))
    )


@pytest.mark.parametrize("inputs", [stats.beta(2, 6), lambda rng, shape: rng.beta(2, 6, shape)])
def test_inputs_set_the_distribution_of_x(inputs):
    tasks = Besov(2, inputs=inputs).sample(50, 40, 40)
    assert (tasks.x.mean(), tasks.x_query.mean()) == pytest.approx((0.25, 0.25), abs=0.015)


def test_equal_inputs_mix():
    assert Mixture([Besov(2, inputs=stats.beta(2, 2)), Besov(4, inputs=stats.beta(2, 2))]).weights == (
        0.5,
        0.5,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Besov(0), "alpha must be .* above 0"),
        (lambda: Besov(float("nan")), "alpha must be"),
        (lambda: Besov(2, noise=0), "noise must be .* above 0"),
        (lambda: Besov(2, dim=1.5), "dim must be a whole number"),
        (lambda: Besov(2, basis="haar"), "basis must be one of 'periodic'"),
        (lambda: Besov(2, wavelet="coif4"), "'db1' to 'db38' or 'sym2' to 'sym20'"),
        (lambda: Besov(2, coarse_range=(1, 1)), "low < high"),
        (lambda: Besov(2, inputs=stats.norm()), r"outside the domain \[0, 1\]"),
        (lambda: MultiIndex(2, inputs=stats.uniform()), "the unit ball"),
        (lambda: Mixture([Besov(2), Besov(4)], weights=[-1, 2]), "weights must be .* at least 0"),
        (lambda: Mixture([Besov(2), Besov(4)], weights=[1]), "weights must be 2 numbers"),
        (lambda: Mixture([]), "one or more priors"),
        (lambda: Mixture([Besov(2), Besov(4, inputs=stats.beta(2, 2))]), "inputs"),
        (lambda: Mixture([Besov(2, dim=2), MultiIndex(2, dim=2)]), "domain"),
        (lambda: DEFAULT.sample(4, -1), "n must be"),
        (lambda: DEFAULT.sample(4, 4, seed=-1), "seed must be"),
    ],
)
def test_bad_settings_name_their_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Besov(2, dim=8), "from 1 to 3"),
        (lambda: MultiIndex(2, dim=21), "from 1 to 20"),
        (lambda: MultiIndex(2, index_dim=3), "from 1 to 2"),
        (lambda: DEFAULT.functions(10**12), "limit is"),
        (lambda: DEFAULT.sample(10**6, 10**6), "limit is"),
        (lambda: Besov(0.01).sample(1, 8), "at most 16,777,216 terms"),
    ],
)
def test_requests_that_cannot_fit_are_refused(build, message):
    with pytest.raises(LimitError, match=message):
        build()
