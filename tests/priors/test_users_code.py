"""Priors that hold a user's code, and prompts in a user's containers."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import user_models
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import DEFAULT, command, engines, prompts

from posterior_icl import GaussianProcess, LatentPrior, Linear, Mixture, PosteriorMean, TaskPool, evaluate
from posterior_icl.adapters import PFN, CausalModel, Regressor, TorchModel
from posterior_icl.bench.cases import cases_of
from posterior_icl.priors import from_description
from posterior_icl.transformer import transformer_for


def bumped(height, start, width, in_tasks):
    def function(z, x):
        place = stats.norm.cdf(z) if in_tasks else x.T
        return z * x.T + height * ((start < place) & (place < start + width))

    return LatentPrior(function, 1, inputs="cube")


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.floats(0, 0.9), st.sampled_from([0.1, 0.02, 0.001]), st.booleans())
def test_priors_that_differ_on_a_small_part_are_unequal_and_a_shift(start, width, in_tasks):
    prior, same, other = (bumped(height, start, width, in_tasks) for height in (0, 0, 5))
    assert prior == same != other
    assert from_description(prior.describe(), prior.probes()) == prior
    assert from_description(prior.describe(), prior.probes()) != other
    assert [case.shift for case in cases_of(prior, [same, other])] == ["none", "function=function #2"]


def test_so_are_inputs_that_differ_on_a_small_part():
    def clipped(limit):
        return Linear(1, inputs=lambda rng, shape: rng.random(shape).clip(0, limit))

    assert clipped(1) == clipped(1) != clipped(0.999)
    assert len(Mixture([clipped(1), Linear(1, inputs="cube")]).components) == 2
    with pytest.raises(ValueError, match="must share"):
        Mixture([clipped(1), clipped(0.999)])


def skewed(rng, shape):
    return rng.exponential(size=shape)


LINEAR = Linear(2)
wide = replace(LINEAR, inputs=lambda rng, shape: 3 * rng.standard_normal(shape))


@pytest.mark.parametrize(
    ("test", "shifts"),
    [
        (replace(LINEAR, inputs=stats.norm(0, scale=2)), ["inputs=norm(0, scale=2)"]),
        (replace(LINEAR, inputs=skewed, noise=1), ["noise=1 inputs=skewed"]),
        ({"mine": wide}, ["inputs=mine"]),
        (
            [wide, replace(LINEAR, inputs=stats.multivariate_normal([1, 1]))],
            ["inputs=custom", "inputs=custom #2"],
        ),
    ],
)
def test_labels_have_names_and_no_fingerprints(test, shifts):
    assert [case.shift for case in cases_of(LINEAR, test)] == shifts


def test_labels_show_only_what_differs():
    latent = bumped(0, 0, 0, False)
    assert cases_of(latent, replace(latent, inputs=skewed))[0].shift == "inputs=skewed"
    assert cases_of(TaskPool(np.eye(2)), {"turned": TaskPool(-np.eye(2))})[0].shift == "tasks=turned"


def test_bench_uses_the_name_of_a_test(tmp_path):
    flags = f"--prior {__name__}:LINEAR --test {__name__}:wide --no-transformer --n 4 --tasks 4"
    assert "beta=Linear, inputs=wide" in command(f"bench {flags} --out {tmp_path}").output


def refilling(function):
    held = {}

    def refill(*arguments):
        values = function(*arguments)
        array = held.setdefault(values.shape, np.empty(values.shape))
        array[:] = values
        time.sleep(0)  # lets another thread in
        return array

    return refill


def test_a_prior_may_refill_one_array_even_from_two_threads():
    def line(z, x):
        return z * x.T

    plain, reusing = (
        LatentPrior(line, 1, inputs=skewed),
        LatentPrior(refilling(line), 1, inputs=refilling(skewed)),
    )
    tasks = plain.sample(4, 3, 3)
    np.testing.assert_equal(vars(reusing.sample(4, 3, 3)), vars(tasks))
    np.testing.assert_equal(*(PosteriorMean(it)(*prompts(tasks)) for it in (plain, reusing)))
    z = np.arange(2000.0).reshape(-1, 1, 1)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(list(pool.map(lambda it: reusing.evaluate(it, np.ones((1, 1))), z)), z)


def test_so_may_a_model():
    models = {"plain": user_models.least_squares, "reusing": refilling(user_models.least_squares)}
    table = evaluate(models, user_models.prior, 8, 512, 2)
    assert table["risk"][1] == table["risk"][2]


ORACLE = PosteriorMean(user_models.prior)
ADAPTERS = {
    "torch": TorchModel(user_models.Module()),
    "causal": CausalModel(user_models.Causal()),
    "pfn": PFN(user_models.SequenceFirst()),
    "regressor": Regressor(user_models.regressor),
}
METHODS = ADAPTERS | {
    "call": ORACLE,
    "posterior": lambda *prompt: ORACLE.posterior(*prompt).std,
    "quantiles": ORACLE.quantiles,
    "sample": ORACLE.sample,
    "log_density": lambda *prompt: ORACLE.log_density(*prompt, [0, 0]),
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_columns_go_by_name(method):
    x, y, x_query = prompts(user_models.prior.sample(1, 8, 2), 0)
    examples, queries = (pd.DataFrame(it, columns=list("abc")) for it in (x, x_query))
    expected = method(x, y, x_query)
    np.testing.assert_equal(method(examples, y, queries[list("cab")]), expected)
    np.testing.assert_equal(method(examples, y, pd.DataFrame(x_query)), expected)
    with pytest.raises(ValueError, match=r"columns \['a', 'b', 'd'\].*\['a', 'b', 'c'\]"):
        method(examples, y, queries.rename(columns={"c": "d"}))


def test_also_in_a_list_of_frames():
    x, y, x_query = prompts(user_models.prior.sample(2, 8, 2))
    examples, queries = ([pd.DataFrame(it, columns=list("abc")) for it in each] for each in (x, x_query))
    examples[1], queries[0] = examples[1][list("bca")], queries[0][list("cba")]
    np.testing.assert_equal(ORACLE(examples, y, queries), ORACLE(x, y, x_query))


def assert_reversed_views_agree(predictor, prior, n):
    x, y, x_query = prompts(prior.sample(1, n, 1))
    last = slice(None, None, -1 if prior.dim == 1 else 1)
    views = x[::-1, :, last], y[::-1], x_query[::-1, ::-1, last]
    np.testing.assert_equal(predictor(*views), predictor(x, y, x_query))


@pytest.mark.parametrize("adapter", ADAPTERS.values(), ids=ADAPTERS)
def test_a_reversed_axis_of_length_one_in_an_adapter(adapter):
    assert_reversed_views_agree(adapter, user_models.prior, 8)


@engines
@pytest.mark.filterwarnings("ignore::posterior_icl.CollapseWarning")
@pytest.mark.parametrize(
    ("prior", "method"),
    [(DEFAULT, "auto"), (DEFAULT, "prior"), (GaussianProcess(), "auto"), (LINEAR, "auto")],
)
def test_and_in_the_oracle(prior, method, engine):
    assert_reversed_views_agree(PosteriorMean(prior, method, draws=3000, **engine), prior, 4)


def test_and_in_the_transformer():
    assert_reversed_views_agree(transformer_for(DEFAULT), DEFAULT, 8)
