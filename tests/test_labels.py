"""The likelihoods of labels and counts, against SciPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from posterior_icl import GaussianProcess, LatentPrior, LimitError, Linear, PosteriorMean
from posterior_icl.labels import NAMED_LIKELIHOODS, Logistic
from posterior_icl.priors import from_description

LOG_PROBS = {
    "logistic": lambda y, f: stats.logistic.logcdf((2 * y - 1) * f),
    "probit": lambda y, f: stats.norm.logcdf((2 * y - 1) * f),
    "poisson": lambda y, f: y * f - np.exp(np.minimum(f, 700)) - special.gammaln(y + 1),
}
each_name = pytest.mark.parametrize("name", NAMED_LIKELIHOODS)


@each_name
@settings(max_examples=40, deadline=None, derandomize=True)
@given(count=st.integers(0, 2000), mean=st.floats(-12, 8), log_deviation=st.floats(-3, 1))
def test_probabilities_match_quadrature(name, count, mean, log_deviation):
    likelihood, deviation = NAMED_LIKELIHOODS[name], 10**log_deviation
    y = np.array([count if name == "poisson" else count % 2], dtype=float)
    assert likelihood.log_prob(y, np.array(mean)) == pytest.approx(LOG_PROBS[name](y, mean), abs=1e-9)

    def log_product(f):
        return LOG_PROBS[name](y, f) + stats.norm.logpdf(f, mean, deviation)

    coarse = np.linspace(-130, 130, 2**14)
    top = coarse[log_product(coarse).argmax()]
    reach = 9 * min(deviation, 10 / (y[0] + 1) ** 0.5) + 0.02
    f, step = np.linspace(top - reach, top + reach, 2**13, retstep=True)
    expected = special.logsumexp(log_product(f)) + np.log(step)
    found = likelihood.log_marginal(y, np.array([mean]), np.array([deviation**2]))
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-4)


def test_a_huge_count_keeps_its_precision():
    y, gaps = np.array(1e15), np.array([0.0, 1.0, -2.0])
    found = NAMED_LIKELIHOODS["poisson"].log_prob(y, np.log(y) + gaps / np.sqrt(y))
    np.testing.assert_allclose(found, stats.norm.logpdf(gaps) - np.log(y) / 2, atol=1e-5)


@each_name
def test_responses_are_drawn_with_their_probabilities(name):
    likelihood, f = NAMED_LIKELIHOODS[name], np.full(40_000, 0.7)
    y = likelihood.sample(np.random.default_rng(0), f)
    probs = np.exp(likelihood.log_prob(np.arange(30.0), f[:1]))
    assert probs.sum() == pytest.approx(1) and probs @ np.arange(30) == pytest.approx(likelihood.mean(f[0]))
    np.testing.assert_allclose(np.bincount(y.astype(int), minlength=30) / len(y), probs, atol=0.01)


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("logistic", [0, 2, 1], r"y\[1\] is 2; binary labels"),
        ("probit", [0, 1, 0.9999999], r"y\[2\] is 0.9999999; binary labels"),
        ("logistic", [1, -1, 0], r"y\[1\] is -1 and y\[2\] is 0; .* not a mix"),
        ("poisson", [3, -1, 0], r"y\[1\] is -1; Poisson counts"),
        ("poisson", [3, 1, 0.5], r"y\[2\] is 0.5; Poisson counts"),
    ],
)
def test_an_impossible_response_is_named(name, y, message):
    oracle, x = PosteriorMean(Linear(1, likelihood=name)), [0.1, 0.2, 0.3]
    with pytest.raises(ValueError, match=message):
        oracle(x, y, x)
    with pytest.raises(ValueError, match=message.replace("y\\[", "y_query\\[")):
        oracle.log_density(x, [0, 1, 1], x, y)


def test_a_count_past_float64_is_refused():
    with pytest.raises(LimitError, match=r"y\[0\] is 1e\+16"):
        PosteriorMean(Linear(1, likelihood="poisson"))([1.0], [1e16], [1.0])


def test_signs_and_booleans_give_the_answer_of_zeros_and_ones():
    prior = Linear(3, likelihood="probit")
    tasks, oracle = prior.sample(3, 8, 2), PosteriorMean(prior)
    expected = oracle(tasks.x, tasks.y, tasks.x_query)
    for y in (2 * tasks.y - 1, tasks.y.astype(bool)):
        np.testing.assert_array_equal(oracle(tasks.x, y, tasks.x_query), expected)


@each_name
def test_priors_keep_their_likelihood_through_descriptions_and_pickles(name):
    others = [each for each in NAMED_LIKELIHOODS if each != name]
    for family in (Linear, GaussianProcess):
        prior = family(likelihood=name)
        assert from_description(prior.describe()) == prior == pickle.loads(pickle.dumps(prior))
        assert all(prior != family(likelihood=other) for other in (*others, None))
    assert LatentPrior(lambda z, x: z @ x.T, 1, likelihood=name).describe()["likelihood"] == name


def test_a_built_in_likelihood_cannot_be_changed_by_a_subclass():
    with pytest.raises(TypeError, match="must derive from Likelihood"):
        type("Flipped", (Logistic,), {})
