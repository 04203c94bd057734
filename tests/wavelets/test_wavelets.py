import brute_force
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterior_icl import Besov
from posterior_icl.kernels.numba_backend import series_values
from posterior_icl.wavelets import tensor_basis
from posterior_icl.wavelets.daubechies import filters, scaling_table


def every_function(basis, depth, t):
    """[points, count], through the fast transform."""
    coefficients = basis.synthesise(np.eye(basis.count(depth)), depth).T
    return series_values(
        coefficients, np.broadcast_to(t, (len(coefficients), *t.shape)), basis.axis.table, depth
    ).T


def test_db6_has_its_known_values():
    at_integers = scaling_table("db6")[0, ::-1]
    assert at_integers[1:3] == pytest.approx([0.43691217, 0.83230897], abs=1e-8)
    assert filters("db6")[1][1:] @ at_integers[::-1] == pytest.approx(-0.69911485, abs=1e-8)  # ψ(5.5)


def test_db2_has_its_closed_form():
    root = np.sqrt(3)
    table = scaling_table("db2")
    assert table[0] == pytest.approx([(1 - root) / 2, (1 + root) / 2, 0], abs=1e-12)
    assert table[len(table) // 2] == pytest.approx([(2 - root) / 4, 0, (2 + root) / 4], abs=1e-12)


@pytest.mark.parametrize("wavelet", ["db1", "db2", "db6", "db13", "db38", "sym4", "sym20"])
def test_the_periodic_basis_is_orthonormal(wavelet):
    basis, t = tensor_basis("periodic", wavelet, 1), (np.arange(2**15)[:, None] + 0.5) / 2**15
    values = every_function(basis, 4, t) / np.sqrt(basis.squared_norms(4))
    np.testing.assert_allclose(values.T @ values / len(t), np.eye(16), atol=2e-5)


@pytest.mark.parametrize(
    ("name", "dim"), [("periodic", 1), ("line", 1), ("periodic", 2), ("line", 2), ("periodic", 3)]
)
def test_the_series_has_the_covariance_of_equation_7(name, dim):
    prior, t = Besov(1.5, dim=dim, basis=name), np.random.default_rng(0).random((12, dim))
    ours = every_function(prior.series.basis, 3, t) * prior.series.amplitudes(3)
    expected = np.hstack(brute_force.features(prior, t, 3))
    np.testing.assert_allclose(ours @ ours.T, expected @ expected.T, atol=1e-5)


def test_norms_on_the_line_count_only_the_unit_interval():
    basis, t = tensor_basis("line", "db6", 1), (np.arange(2**14)[:, None] + 0.5) / 2**14
    np.testing.assert_allclose(
        (every_function(basis, 3, t) ** 2).mean(axis=0), basis.squared_norms(3), atol=1e-6
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.sampled_from(["periodic", "line", "cdv"]), st.integers(1, 2), st.integers(0, 1), st.integers(0, 999)
)
def test_analyse_is_the_adjoint_of_synthesise(name, dim, deeper, seed):
    basis, rng = tensor_basis(name, "db3", dim), np.random.default_rng(seed)
    depth = basis.least_depth + deeper
    period, translates = basis.axis.period(depth), basis.axis.translates(depth)
    coefficients, sums = rng.normal(size=(basis.count(depth), 1)), rng.normal(size=(1, period**dim, 1))
    folded = basis.synthesise(coefficients, depth).reshape((translates,) * dim)[(slice(period),) * dim]
    analysed = basis.analyse(sums, depth, np.arange(len(coefficients)))
    assert analysed.ravel() @ coefficients.ravel() == pytest.approx(sums.ravel() @ folded.ravel())
