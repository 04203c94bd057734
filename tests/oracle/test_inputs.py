"""Prompts as users hold them, edge cases, and bad input."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEFAULT, engines, needs_cuda, prompts, rms

from posterior_icl import Besov, ConvergenceError, LimitError, Mixture, PosteriorMean

ORACLE = PosteriorMean(DEFAULT)
TASKS = DEFAULT.sample(5, 12, 6)
methods = pytest.mark.parametrize("method", ["auto", "prior"])
pytestmark = pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda array: pd.DataFrame(array).convert_dtypes(),
        lambda array: pd.Series(array.ravel(), index=np.arange(array.size)[::-1]),
        read_only,
        np.ravel,
        lambda array: array.reshape(-1, 1),
        lambda array: np.repeat(array, 2, axis=0)[::2],
        lambda array: array.astype(">f8"),
        lambda array: torch.tensor(array, requires_grad=True),
    ],
)
def test_any_container_gives_the_same_answer(convert):
    prompt = prompts(TASKS, 0)
    copies = [array.copy() for array in prompt]
    assert np.array_equal(ORACLE(*map(convert, prompt)), ORACLE(*copies))
    assert all(map(np.array_equal, prompt, copies))


def test_integers_and_batches_without_the_last_axis():
    assert np.array_equal(ORACLE([0, 1], [1, 1], [0]), ORACLE([[0.0], [1.0]], [1.0, 1.0], [[0.0]]))
    assert np.array_equal(
        ORACLE(TASKS.x[..., 0], TASKS.y[..., None], TASKS.x_query[..., 0]), ORACLE(*prompts(TASKS))
    )


@engines
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_tensors_in_give_tensors_out(place, engine):
    tensors = [torch.tensor(array, dtype=torch.float32, device=place) for array in prompts(TASKS)]
    posterior = PosteriorMean(DEFAULT, **engine).posterior(*tensors)
    assert (posterior.mean.dtype, posterior.ess.device.type) == (torch.float32, place)
    np.testing.assert_allclose(posterior.mean.cpu(), ORACLE(*prompts(TASKS)), atol=1e-4)


def test_fit_and_predict_keep_their_own_copy():
    x, y, x_query = (array.copy() for array in prompts(TASKS, 0))
    oracle, expected = PosteriorMean(DEFAULT), ORACLE.posterior(x, y, x_query)
    with pytest.raises(ValueError, match="fit"):
        oracle.predict(x_query)
    with pytest.raises(ValueError, match="one prompt"):
        oracle.fit(TASKS.x, TASKS.y)
    oracle.fit(x, y)
    y[:] = 0
    assert np.array_equal(oracle.predict(x_query, return_std=True), [expected.mean, expected.std])
    assert expected.component_probs.shape == (2,) and np.ndim(expected.ess) == 0


@methods
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 4), st.permutations(range(6)), st.permutations(range(12)), st.integers(1, 6))
def test_an_answer_depends_on_nothing_but_its_prompt_and_query(method, row, queries, examples, kept):
    oracle = PosteriorMean(DEFAULT, method, draws=5000)
    alone = oracle(TASKS.x[row, examples], TASKS.y[row, examples], TASKS.x_query[row, queries[:kept]])
    np.testing.assert_allclose(alone, oracle(*prompts(TASKS))[row, queries[:kept]], atol=1e-10)


@engines
@methods
def test_empty_and_tiny_requests(method, engine):
    oracle = PosteriorMean(Besov(2, coarse_range=(0, 1)), method, **engine)
    nothing = oracle.posterior([], [], [0.0, 0.4, 1.0])
    np.testing.assert_allclose(nothing.mean, 1, atol=0.02)
    assert nothing.log_evidence == pytest.approx(0, abs=1e-6)
    one = oracle.posterior([0.4], [1.5], [0.4])
    assert (one.mean[0], one.std[0]) == pytest.approx((1.5, 0.1), abs=0.02)
    assert oracle(TASKS.x, TASKS.y, TASKS.x_query[:, :0]).shape == (5, 0)
    assert oracle.posterior(*prompts(TASKS, slice(0))).component_probs.shape == (0, 1)


@pytest.mark.parametrize(("dim", "noise", "copies"), [(1, 0.1, 50), (1, 0.01, 1000), (2, 0.05, 20)])
def test_repeated_points_act_as_their_mean_at_less_noise(dim, noise, copies):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, dim)), [[0.5], [-0.3]] + noise * rng.normal(size=(2, copies))
    x_query = np.vstack([x, rng.random((6, dim))])
    repeated = PosteriorMean(Besov(2, dim, noise), tolerance=0.03).posterior(
        x.repeat(copies, 0), y.ravel(), x_query
    )
    merged = PosteriorMean(Besov(2, dim, noise / copies**0.5), tolerance=0.03).posterior(
        x, y.mean(1), x_query
    )
    assert rms((repeated.mean - merged.mean) / merged.std) < 0.05
    np.testing.assert_allclose(repeated.std, merged.std, rtol=0.08)


@pytest.mark.parametrize("basis", ["periodic", "line", "cdv"])
def test_zeros_and_the_ends_of_the_domain_are_ordinary(basis):
    posterior = PosteriorMean(Besov(2, basis=basis)).posterior([0, 1, 0.5], [0, 0, 0], [0, 1, 1 - 1e-9])
    assert np.abs(posterior.mean).max() < 0.03 and (posterior.std < 0.12).all()
    assert posterior.mean[1] == pytest.approx(posterior.mean[2], abs=1e-6)


@engines
def test_float32_at_low_noise_agrees_with_float64(engine):
    prior = Besov(4, noise=1e-4)
    prompt, oracle = prompts(prior.sample(1, 10_000, 32), 0), PosteriorMean(prior, **engine)
    double, single = (
        oracle.posterior(*prompt),
        oracle.posterior(*(each.astype(np.float32) for each in prompt)),
    )
    assert rms((single.mean - double.mean) / double.std) < 0.1
    assert single.log_evidence == pytest.approx(double.log_evidence, abs=1)


def test_a_component_of_weight_zero_is_ignored():
    posterior = PosteriorMean(Mixture(DEFAULT.components, [1, 0])).posterior(*prompts(TASKS))
    np.testing.assert_allclose(posterior.mean, PosteriorMean(Besov(2))(*prompts(TASKS)), atol=1e-12)
    assert not posterior.component_probs[:, 1].any()


@pytest.mark.parametrize(
    ("which", "position", "value", "message"),
    [
        (0, (2, 3, 0), np.nan, r"x\[2, 3, 0\] is nan"),
        (1, (1, 4), np.inf, r"y\[1, 4\] is inf"),
        (2, (0, 1, 0), -np.inf, r"x_query\[0, 1, 0\] is -inf"),
        (0, (2, 3, 0), 1.5, r"x\[2, 3, 0\] is 1.5, outside the domain \[0, 1\]"),
        (2, (0, 1, 0), -0.1, r"x_query\[0, 1, 0\] is -0.1, outside the domain"),
        (1, (1, 4), 1e4, r"y\[1, 4\] is 10000, outside \[-5\d\d"),
    ],
)
def test_a_bad_value_is_named_with_its_position(which, position, value, message):
    arrays = [array.copy() for array in prompts(TASKS)]
    arrays[which][position] = value
    with pytest.raises(ValueError, match=message):
        ORACLE(*arrays)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ORACLE(TASKS.x, TASKS.y[:, 1:], TASKS.x_query), ValueError, r"y \[5, 11\]"),
        (lambda: ORACLE(TASKS.x, TASKS.y[:1], TASKS.x_query), ValueError, "expected x"),
        (lambda: ORACLE([[0.1], [0.2, 0.3]], [0, 0], [0.5]), ValueError, "x must be a rectangular"),
        (lambda: ORACLE([0.1], ["a"], [0.5]), ValueError, "y must be .* real numbers"),
        (lambda: ORACLE([0.1], [1j], [0.5]), ValueError, "y must be .* real numbers"),
        (lambda: ORACLE([0.1], np.ma.array([1.0], mask=True), [0.5]), ValueError, r"y\[0\] is nan"),
        (lambda: PosteriorMean(DEFAULT, method="smc"), ValueError, "method must be one of"),
        (lambda: PosteriorMean(DEFAULT, tolerance=0), ValueError, "tolerance must be"),
        (lambda: PosteriorMean(DEFAULT, backend="numba", device="cuda"), ValueError, "CPU only"),
        (lambda: PosteriorMean(DEFAULT, device="cuda:99"), ValueError, "not available"),
        (lambda: PosteriorMean(DEFAULT, "prior", draws=1e12), LimitError, "at most 10,000,000,000"),
        (lambda: PosteriorMean(Besov(2, dim=3)).check(10**6), LimitError, "at most 6,000"),
        (lambda: PosteriorMean(Besov(2, noise=1e-9))([0.1], [0], [0.2]), LimitError, "float64"),
        (lambda: PosteriorMean(DEFAULT, draws=10)(*prompts(TASKS)), ConvergenceError, "at least 256 draws"),
    ],
)
def test_a_bad_request_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_budget_too_small_for_the_prompt_is_an_error():
    prior = Besov(2, dim=2, noise=1e-4)
    with pytest.raises(ConvergenceError, match=r"too uneven .* draws=256"):
        PosteriorMean(prior, draws=256)(*prompts(prior.sample(2, 128)))


def test_a_column_of_queries_serves_a_batch_unless_it_is_ambiguous():
    oracle, (x, y, x_query) = PosteriorMean(DEFAULT), prompts(DEFAULT.sample(3, 5, 4))
    np.testing.assert_array_equal(oracle(x, y, x_query[0]), oracle(x, y, x_query[[0, 0, 0]]))
    with pytest.raises(ValueError, match="one for each prompt or a set for all"):
        oracle(x, y, x_query[0, :3])
