import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from posterior_icl.kernels import elementwise, select_backend
from posterior_icl.kernels.lanes import WIDTH, load, spread, store
from posterior_icl.kernels.truncated import draw_truncated
from posterior_icl.wavelets.daubechies import scaling_table

NUMBA, TORCH = (select_backend(backend, "cpu") for backend in ("numba", "torch"))
both = pytest.mark.parametrize("kernels", [NUMBA, TORCH], ids=["numba", "torch"])


@pytest.mark.parametrize(
    ("function", "exact", "values", "tolerance"),
    [
        (elementwise.exp, np.exp, np.linspace(-700, 700, 4096), {"rtol": 2e-13}),
        (elementwise.log, np.log, np.geomspace(1e-300, 1e300, 4096), {"rtol": 1e-14}),
        (elementwise.normal_cdf, special.ndtr, np.linspace(-36, 8, 4096), {"rtol": 1e-8}),
        (elementwise.normal_quantile, special.ndtri, special.ndtr(np.linspace(-13, 7, 4096)), {"atol": 1e-8}),
    ],
)
def test_vector_functions_match_scipy(function, exact, values, tolerance):
    @numba.njit
    def apply(values):
        for first in range(0, len(values), WIDTH):
            store(values, first, function(load(values, first)))
        return values

    np.testing.assert_allclose(apply(values.copy()), exact(values), **tolerance)


@numba.njit
def draws_on_lanes(settings, uniforms):
    out = np.empty((2, len(uniforms)))
    precision, slope, low, high = settings
    for first in range(0, len(uniforms), WIDTH):
        found = draw_truncated(
            spread(precision), spread(slope), spread(low), spread(high), load(uniforms, first)
        )
        for row in range(2):
            store(out, row * len(uniforms) + first, found[row])
    return out


def draws_on_tensors(settings, uniforms):
    return [each.numpy() for each in draw_truncated(*TORCH.put(settings[:, None]), TORCH.put(uniforms))]


@pytest.mark.parametrize("draw", [draws_on_lanes, draws_on_tensors], ids=["numba", "torch"])
@pytest.mark.parametrize("precision", [0.0, 0.01, 0.5, 40.0, 1e6])
@pytest.mark.parametrize("slope", [0.0, -0.7, 30.0, -400.0, 3e7])
def test_truncated_draws_give_the_integral_and_the_mean(draw, precision, slope):
    low, high, count = -0.7, 1.3, 2**14
    draws, log_weights = draw(np.array([precision, slope, low, high]), (np.arange(count) + 0.5) / count)

    peak = np.clip(slope / max(precision, 1e-30), low, high)
    reach = 40 / (abs(slope - precision * peak) + np.sqrt(precision) + 1e-9)
    offsets = np.linspace(max(low - peak, -reach), min(high - peak, reach), 20_001)
    density = np.exp((slope - precision * peak) * offsets - precision * offsets**2 / 2)
    mass = integrate.simpson(density, x=offsets)
    log_integral = slope * peak - precision * peak**2 / 2 + np.log(mass)
    assert special.logsumexp(log_weights) - np.log(count) == pytest.approx(log_integral, abs=1e-4)
    mean = special.softmax(log_weights) @ (draws - peak)
    assert mean == pytest.approx(
        integrate.simpson(density * offsets, x=offsets) / mass, abs=1e-3 * draws.std()
    )
    assert log_weights.std() < 0.03 and (np.diff(draws) >= 0).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 2), st.integers(1, 3), st.booleans(), st.integers(0, 300))
def test_the_gram_matrix_is_the_same_on_both_backends(dim, level, folded, n):
    rng, table = np.random.default_rng(n), scaling_table("db6")
    t, y = rng.random((2, n, dim)).round(1), rng.normal(size=(2, n, level))
    period = 2**level + (0 if folded else 10)
    expected = TORCH.gram(*map(TORCH.put, (t, y, table)), level, period)
    np.testing.assert_allclose(NUMBA.gram(t, y, table, level, period), expected, atol=1e-10)


def test_a_gram_matrix_built_in_several_calls_has_the_same_bits(monkeypatch):
    rng = np.random.default_rng(0)
    arguments = rng.random((2, 40, 2)), rng.normal(size=(2, 40, 1)), scaling_table("db2"), 3, 8
    expected = NUMBA.gram(*arguments)
    monkeypatch.setattr(NUMBA.design, "_ENTRIES_A_CALL", 300)
    assert np.array_equal(NUMBA.gram(*arguments), expected)


def test_uniforms_are_uniform_and_the_same_on_both_backends():
    keys = np.array([0, 1, -(2**63), 2**63 - 1])
    values = NUMBA.uniforms(keys, 5000)
    assert np.array_equal(values, TORCH.uniforms(TORCH.put(keys), 5000))
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(values) - np.eye(4)).max() < 0.06


@both
def test_a_matrix_without_a_cholesky_factor_gives_nan(kernels):
    factors = kernels.get(
        kernels.cholesky(kernels.put(np.ones((2, 2, 2))), kernels.put(np.array([[1.0, 1], [-1, -1]])))
    )
    np.testing.assert_allclose(factors[0].T @ factors[0], [[2, 1], [1, 2]])
    assert np.isnan(factors[1]).all()
