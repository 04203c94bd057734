"""Splitting work into batches changes no answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEFAULT, prompts
from user_priors import waves

from posterior_icl import Barron, GaussianProcess, MultiIndex, PosteriorMean, SparseLinear
from posterior_icl.batching import map_points, sum_blocks, sum_examples, tapering_slices
from posterior_icl.kernels import numba_backend
from posterior_icl.oracle import refinement

seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)


@seeded
@given(st.integers(0, 3000), st.integers(0, 300), st.integers(1, 9), st.integers(0, 50))
def test_tapering_slices_cover_everything_once_and_keep_every_worker_busy(count, largest, workers, fewest):
    parts = tapering_slices(count, largest, workers, fewest)
    assert [item for part in parts for item in range(count)[part]] == list(range(count))
    assert all(1 <= part.stop - part.start <= max(largest, 1) for part in parts)
    assert len(parts) >= min(count, workers)


@seeded
@given(st.integers(0, 1500), st.integers(1, 10**4))
def test_maps_and_sums_in_batches_are_those_of_the_whole(count, budget):
    x = np.random.default_rng(count).random((2, count, 3))
    (first,) = map_points(lambda points: (points[..., 0],), x, 3, budget)
    assert np.array_equal(first, x[..., 0])
    (total,) = sum_examples(lambda x, y: ((x[..., 0] * y).sum(1),), x, x[..., 1], 3, budget)
    np.testing.assert_allclose(total, (x[..., 0] * x[..., 1]).sum(1))
    table = np.outer(np.arange(700), x[0, :, 0])
    np.testing.assert_allclose(
        sum_blocks(lambda rows, part: table[rows, part].sum(1), *table.shape), table.sum(1)
    )


@pytest.mark.parametrize(
    "prior",
    [DEFAULT, MultiIndex(3, dim=2), Barron(), SparseLinear(5), GaussianProcess(), waves],
    ids=lambda prior: type(prior).__name__,
)
def test_little_memory_gives_the_same_posterior(prior, monkeypatch):
    prompt = prompts(prior.sample(3, 8, 200))
    oracle = PosteriorMean(prior, tolerance=0.2)
    expected = oracle.posterior(*prompt)
    monkeypatch.setattr(numba_backend, "budget", 2**12)
    monkeypatch.setattr(refinement, "MAX_PROMPT_VALUES", 2**7 if expected.mc_error.max() == 0 else 2**11)
    for name, values in vars(oracle.posterior(*prompt)).items():
        np.testing.assert_allclose(values, getattr(expected, name), atol=1e-9)
