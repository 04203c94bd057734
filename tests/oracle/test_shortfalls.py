"""Prompts that cannot meet the tolerance, among others that can."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from posterior_icl import Conditioned, ConvergenceError, PosteriorMean, Prior, Solver
from posterior_icl.inference import normals
from posterior_icl.inference.failures import Failure

NOISY, STALLED = -1.0, -2.0


class Echo(Solver):
    """Answers with the first response, noisily or not at all for two special ones."""

    is_exact = False

    def condition(self, batch, refinement):
        first = batch.y[:, 0, None, None, None]
        if (first == STALLED).any():
            raise Failure.TEMPERING_STALLED.error()
        prompts, points, _ = batch.x_query.shape
        noise = normals(batch.keys, 16).reshape(prompts, 1, 16, 1)
        mean = first + (first == NOISY) * noise + np.zeros(points)
        return Conditioned(normals(batch.keys, 16)[:, None] / 100, mean, np.zeros((prompts, 1, points)))


@dataclass(frozen=True)
class Echoed(Prior):
    noise: float = 1.0

    def solver(self, tolerance):
        return Echo(self, tolerance)


def ask(first):
    zeros = np.zeros((len(first), 1, 1))
    return PosteriorMean(Echoed()).posterior(zeros, first[:, None], zeros)


def test_replicates_that_agree_on_a_certain_posterior_have_no_error():
    first = np.random.default_rng(0).random(50)
    posterior = ask(first)
    assert (posterior.mean[:, 0] == first).all()
    assert not posterior.mc_error.any()
    assert not posterior.std.any()


@pytest.mark.parametrize("seed", range(5))
def test_the_failures_are_named_and_the_other_answers_kept(seed):
    rng = np.random.default_rng(seed)
    first = rng.random(rng.integers(10, 3000))
    failing = np.sort(rng.choice(len(first), rng.integers(1, 8), replace=False))
    first[failing] = rng.choice([NOISY, STALLED], len(failing))
    with pytest.raises(ConvergenceError, match=f"number {failing[0]}") as caught:
        ask(first)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.prompts.tolist() == failing.tolist()
    assert error.diagnostic == ("mc_error" if first[failing[0]] == NOISY else "tempering_stalled")
    assert (error.posterior.mean[first >= 0, 0] == first[first >= 0]).all()
    assert np.isnan(error.posterior.mean[first == STALLED]).all()
    assert (error.posterior.mc_error[first == NOISY] > 0.05).all()


@pytest.mark.parametrize("response", [NOISY, STALLED])
def test_a_call_whose_prompts_all_fail_is_given_up(response):
    with pytest.raises(ConvergenceError, match="the rest were not tried") as caught:
        ask(np.full(1000, response))
    assert caught.value.posterior is None
