import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterior_icl import Besov, Mixture, MultiIndex
from posterior_icl.priors.divergence import chi_square


@pytest.mark.parametrize(
    ("family", "options", "coarse_count"),
    [
        (Besov, {}, 1),
        (Besov, {"dim": 3}, 1),
        (MultiIndex, {"basis": "line"}, 11),
        (Besov, {"basis": "line", "wavelet": "db2", "dim": 2}, 9),
    ],
)
def test_halving_the_range_doubles_the_density_for_each_coefficient(family, options, coarse_count):
    shifted = family(2, coarse_range=(0, 1), **options)
    component = family(2, **options)
    assert chi_square(shifted, component) == 2**coarse_count - 1
    prior = Mixture([component, family(4, **options)], [1, 3])
    assert chi_square(shifted, prior) == 4 * 2**coarse_count - 1


def test_no_shift():
    prior = Mixture([Besov(2), Besov(3), Besov(4)])
    assert chi_square(prior, prior) == 0
    assert chi_square(Besov(2, extra_levels=2), Besov(2)) == 0
    assert chi_square(Besov(3), prior) == pytest.approx(2)
    assert chi_square(Mixture([Besov(2), Besov(3)]), prior) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "test",
    [
        Besov(2, coarse_range=(0, 1.001)),
        Besov(2, coarse_range=(1, 3)),
        Besov(3),
        Besov(4),
        Besov(2, noise=0.2),
    ],
)
def test_infinite_outside_the_support(test):
    assert chi_square(test, Mixture([Besov(2), Besov(4)], [1, 0])) == math.inf


def test_a_value_past_float64_is_infinite():
    options = {"basis": "line", "dim": 3}
    assert chi_square(Besov(2, coarse_range=(0, 1), **options), Besov(2, **options)) == math.inf


ranges = st.lists(st.integers(-3, 3), min_size=2, max_size=2, unique=True).map(sorted)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(ranges, min_size=1, max_size=2), st.lists(ranges, max_size=3))
def test_overlapping_components_against_a_sum_over_unit_cubes(test_ranges, prior_ranges):
    prior_ranges = [*prior_ranges, [-3, 3]]
    centres = np.indices((6, 6, 6)).reshape(3, -1) - 2.5  # `line` with db2 has three coarse coefficients

    def density(ranges):
        return np.mean(
            [((a < centres) & (centres < b)).all(axis=0) / (b - a) ** 3 for a, b in ranges], axis=0
        )

    def mixture(ranges):
        return Mixture([Besov(2, basis="line", wavelet="db2", coarse_range=each) for each in ranges])

    expected = np.sum(density(test_ranges) ** 2 / density(prior_ranges)) - 1
    assert chi_square(mixture(test_ranges), mixture(prior_ranges)) == pytest.approx(expected)
