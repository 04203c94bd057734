"""Pooling the replicates."""

import numpy as np
import pytest

from posterior_icl import ConvergenceError
from posterior_icl.oracle.replicates import Replicates


def test_some_weights_may_be_zero():
    replicates = Replicates(np.array([[[-np.inf, 0.0, 0.0], [-np.inf] * 3]]), np.ones((1, 2)))
    assert replicates.log_evidence == pytest.approx([np.log(2)])
    assert replicates.component_probs.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("log_mass", "message"), [([-np.inf] * 3, "every log-weight"), ([0, np.nan, 0], "NaN")]
)
def test_weights_that_mean_nothing_are_an_error(log_mass, message):
    with pytest.raises(ConvergenceError, match=message):
        Replicates(np.array([[log_mass]]), np.ones((1, 1)))
