import decimal

import numpy as np
import pytest
from numpy.polynomial import legendre

from posterior_icl import LimitError
from posterior_icl.kernels.numba_backend import translate_values
from posterior_icl.wavelets import TensorBasis
from posterior_icl.wavelets.cdv import MAX_MOMENTS, CDVBasis

ORDERS = range(2, MAX_MOMENTS + 1)


@pytest.fixture(scope="module", params=[f"{family}{order}" for family in ("db", "sym") for order in ORDERS])
def basis(request):
    return CDVBasis(request.param)


def level_values(basis, level, t):
    """The scaling functions of a level, then its wavelets, at t."""
    in_translates = basis.in_translates(level + 1) @ basis.two_scale(level)
    return translate_values(t, basis.table, level + 1) @ in_translates


def test_filters_match_the_published_ones():
    two_scale = CDVBasis("db2").two_scale(2).toarray() / np.sqrt(2)
    np.testing.assert_allclose(two_scale[:4, 0], [0.6033325119, 0.6908955318, -0.3983129977, 0], atol=1e-9)


def test_symlet_filters_match_the_published_ones():
    """The outermost scaling function at each end for N = 4, from Cohen, Daubechies and Vial (1993)."""
    left = [0.9097539258, 0.4041658894, 0.0890403187, -0.0119841920, -0.0304290841]
    right = [0.0643793457, -0.0251918085, 0.0594777112, 0.3919142810, 0.9154705188]
    two_scale = CDVBasis("sym4").two_scale(3).toarray() / np.sqrt(2)
    np.testing.assert_allclose([two_scale[:5, 0], two_scale[-5:, 7]], [left, right], atol=1e-9)


def test_orthonormal(basis):
    # The tabulated functions are piecewise linear, so this is their exact integral.
    level, table = basis.coarsest, basis.table
    functions = (basis.in_translates(level + 1) @ basis.two_scale(level)).toarray()
    gram = np.zeros((2 ** (level + 1),) * 2)
    for cell in range(len(gram)):
        values = table @ functions[cell : cell + table.shape[1]]
        middles, rises = (values[1:] + values[:-1]) / 2, np.diff(values, axis=0)
        gram += (middles.T @ middles + rises.T @ rises / 12) / len(middles) / 2
    assert np.abs(gram - np.eye(len(gram))).max() < 1e-6


def test_every_level_is_an_orthogonal_transform_of_the_next(basis):
    for level in range(basis.coarsest, basis.coarsest + 3):
        two_scale = basis.two_scale(level).toarray()
        np.testing.assert_allclose(two_scale @ two_scale.T, 2 * np.eye(len(two_scale)), atol=1e-13)


def test_scaling_functions_refine(basis):
    level, t = basis.coarsest, np.linspace(0, 1, 2**10 + 1)
    direct = translate_values(t, basis.table, level) @ basis.in_translates(level)
    np.testing.assert_allclose(level_values(basis, level, t)[:, : 2**level], direct, atol=1e-6)


def test_reproduces_polynomials_below_its_order_up_to_both_ends(basis, request):
    t = np.linspace(0, 1, 2**11 + 1)
    scaling = level_values(basis, basis.coarsest, t)[:, : 2**basis.coarsest]
    polynomials = legendre.legvander(2 * t - 1, basis.moments)
    misfit = np.abs(polynomials - scaling @ np.linalg.lstsq(scaling, polynomials)[0]).max(axis=0)
    assert misfit[:-1].max() < 1e-7
    # A symlet comes closer to the next degree.
    assert misfit[-1] > (1e-6 if "[sym" in request.node.name else 1e-4)


def test_edge_functions_have_staggered_supports(basis):
    level, moments, t = basis.coarsest + 1, basis.moments, np.linspace(0, 1, 2**11 + 1)
    values = level_values(basis, level, t).reshape(len(t), 2, -1)
    for k in range(moments):
        beyond = t * 2**level > moments + k
        assert not values[beyond, :, k].any()
        assert not values[beyond[::-1], :, -1 - k].any()


def test_tensor_products_are_orthogonal():
    tensor, depth = TensorBasis(CDVBasis("db3"), 2), 4
    t = (np.arange(2**14) + 0.5) / 2**14
    translates = translate_values(t, tensor.axis.table, depth)
    along_axis = translates.T @ translates / len(t)
    functions = tensor.synthesise(np.eye(tensor.count(depth)), depth)
    gram = functions.T @ np.kron(along_axis, along_axis) @ functions
    np.testing.assert_allclose(gram * 4**3, np.eye(4**depth), atol=1e-4)


@pytest.mark.parametrize("moments", [1, MAX_MOMENTS + 1])
def test_refuses_other_wavelets(moments):
    with pytest.raises(LimitError, match="db2 to db13"):
        CDVBasis(f"db{moments}")


def test_ignores_and_keeps_the_callers_decimal_context():
    expected = CDVBasis("db6").two_scale(4).toarray()
    with decimal.localcontext(prec=5) as context:
        context.traps[decimal.FloatOperation] = context.traps[decimal.Inexact] = True
        np.testing.assert_array_equal(CDVBasis("db6").two_scale(4).toarray(), expected)
        assert decimal.getcontext().prec == 5
