"""The rates of Theorems 5 and 7 as regression tests, and the rules that judge them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEFAULT

from posterior_icl import Besov, Mixture, MultiIndex, evaluate
from posterior_icl.bench.baselines import PolynomialSeries
from posterior_icl.bench.cases import cases_of
from posterior_icl.bench.intervals import mean_estimate
from posterior_icl.bench.rate_range import RATE_QUERIES, RateTarget
from posterior_icl.bench.rates import fit_slope, rate_table
from posterior_icl.transformer import transformer_for

POWERS = [2**octave for octave in range(3, 21)]


def planned_lengths(component):
    target = RateTarget(component)
    return target.choose(n for n in POWERS if n <= target.longest(POWERS))[0]


def measured_rates(prior, component, predictors=()):
    lengths = planned_lengths(component)
    tasks = RateTarget(component).tasks(lengths)
    risks = evaluate(dict(predictors), prior, lengths, tasks, RATE_QUERIES, component, conditional=False)
    return rate_table(risks, cases_of(prior, component)).set_index("predictor")


def transformers(prior):
    """Return the shipped model, and a control: the same one, shown only the first 1,024 examples."""
    model = transformer_for(prior)
    return {"transformer": model, "cut short": lambda x, y, x_query: model(x[:, :1024], y[:, :1024], x_query)}


@pytest.fixture(scope="module")
def default_rates():
    # At β = 4 the bias of 16 terms shows only at the last few n, which is the harder case to catch.
    control = {"8 terms": PolynomialSeries(terms=8), "16 terms": PolynomialSeries(terms=16)}
    return {beta: measured_rates(DEFAULT, Besov(beta), control | transformers(DEFAULT)) for beta in (2, 4)}


@pytest.mark.parametrize(("beta", "theory"), [(2, -0.800), (4, -0.889)])
def test_the_mixture_oracle_has_each_rate_and_a_fixed_resolution_has_not(default_rates, beta, theory):
    rates = default_rates[beta]
    assert rates.loc["oracle", "slope"] == pytest.approx(theory, abs=0.03)
    assert rates.loc["oracle", "verdict"] == "pass"
    assert rates.loc["8 terms", "verdict"] == "fail"
    assert rates.loc["16 terms", "verdict"] != "pass"


@pytest.mark.parametrize("is_shifted", [False, True], ids=["unshifted", "shifted"])
@pytest.mark.parametrize("beta", [2, 4])
def test_one_transformer_has_each_rate_unless_it_is_shown_fewer_examples(request, beta, is_shifted):
    if is_shifted:
        rates = measured_rates(DEFAULT, Besov(beta, coarse_range=(0, 1)), transformers(DEFAULT))
    else:
        rates = request.getfixturevalue("default_rates")[beta]
    assert rates.loc["transformer", ["n_from", "n_to", "verdict"]].tolist() == [128, 65536, "pass"]
    assert rates.loc["cut short", "verdict"] == "fail"


def test_the_two_rates_are_told_apart(default_rates):
    assert default_rates[4].loc["oracle", "high"] < default_rates[2].loc["oracle", "low"]


BOTH_INDEX_DIMS = Mixture([MultiIndex(2, 5, 1), MultiIndex(2, 5, 2)])


@pytest.mark.parametrize("index_dim", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_rate_follows_the_effective_dimension(index_dim):
    oracle = measured_rates(BOTH_INDEX_DIMS, MultiIndex(2, 5, index_dim)).loc["oracle"]
    assert oracle["slope"] == pytest.approx(-4 / (4 + index_dim), abs=0.08)
    assert oracle["verdict"] == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("beta", [2, 4])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"dim": 2}, 0.05), ({"basis": "cdv", "noise": 1e-4}, 0.03), ({"basis": "line"}, 0.03)],
)
def test_rates_in_other_settings(beta, options, tolerance):
    prior, component = Mixture([Besov(2, **options), Besov(4, **options)]), Besov(beta, **options)
    oracle = measured_rates(prior, component).loc["oracle"]
    assert oracle["slope"] == pytest.approx(-2 * beta / (2 * beta + component.dim), abs=tolerance)
    assert oracle["verdict"] == "pass"


@pytest.mark.parametrize(
    ("component", "octaves", "stand_in_slope"),
    [
        (Besov(2), (7, 16), -0.809),
        (Besov(4), (7, 16), -0.883),
        (Besov(2, dim=2), (10, 16), -0.694),
        (MultiIndex(2, 5, 1), (9, 14), -0.846),
        (MultiIndex(2, 5, 2), (10, 16), -0.703),
    ],
)
def test_planned_ranges_and_their_slopes_under_a_gaussian_prior(component, octaves, stand_in_slope):
    lengths = planned_lengths(component)
    assert (lengths[0], lengths[-1]) == (2 ** octaves[0], 2 ** octaves[1])
    assert RateTarget(component).expected_slope(lengths) == pytest.approx(stand_in_slope, abs=0.01)


def curve(lengths, risk, relative_error=0.01, tasks=100, predictor="oracle"):
    n = np.array(lengths)
    errors = {"se": relative_error * risk(n), "risk_high": risk(n) * (1 + 2 * relative_error)}
    return pd.DataFrame({"predictor": predictor, "n": n, "risk": risk(n), **errors, "tasks": tasks})


def verdict(rows, component):
    (case,) = cases_of(component, component)
    return rate_table(rows.assign(test=case.name), [case])["verdict"].item()


LONG = POWERS[4:14]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (curve(LONG, lambda n: n**-0.8), "pass"),
        (curve(POWERS, lambda n: n**-0.8 + (n < 128)), "pass"),
        (curve(LONG, lambda n: n**-0.7), "fail"),
        (curve(LONG, lambda n: n**-1.0), "fail"),
        (curve(LONG, lambda n: n**-1.0, predictor="mine"), "inconclusive"),
        (curve(LONG, lambda n: n**-0.768), "inconclusive"),
        (curve(LONG, lambda n: n**-0.8, relative_error=0.2), "inconclusive"),
        (curve(LONG, lambda n: n**-0.8).assign(risk_high=np.inf), "inconclusive"),
        (curve(LONG, lambda n: n**-0.8, tasks=3), "inconclusive"),
        (curve(LONG, lambda n: np.where(n < 2048, (n / 2048) ** -1.07, (n / 2048) ** -0.6)), "inconclusive"),
        (curve(POWERS[:5], lambda n: n**-0.8), "inconclusive"),
        (curve(POWERS[6:11], lambda n: n**-0.8), "inconclusive"),
        (curve([128, 65536], lambda n: n**-0.8), "inconclusive"),
        (curve([0], lambda n: n + 1.0), "inconclusive"),
    ],
)
def test_verdicts(rows, expected):
    assert verdict(rows, Besov(2)) == expected


def test_a_setting_whose_risk_is_still_parametric_gets_no_verdict():
    assert verdict(curve(POWERS, lambda n: 1 / n), Besov(4, basis="cdv")) == "inconclusive"


def slope_coverage(draw_errors):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        errors = [n**-0.8 * draw_errors(rng, n) for n in LONG]
        table = pd.DataFrame(vars(mean_estimate([(1, each)])) for each in errors)
        fit = fit_slope(
            table.assign(n=LONG, risk=table["value"], risk_high=table["high"], tasks=len(errors[0]))
        )
        covered += fit.low < -0.8 < fit.high
    return covered


def test_the_interval_covers_the_slope_95_times_in_100():
    assert abs(slope_coverage(lambda rng, n: rng.chisquare(6, 24)) - 950) < 4 * 6.9


@pytest.mark.parametrize("heavy_below", [1000, np.inf])
def test_it_covers_under_heavy_tails(heavy_below):
    def errors(rng, n):  # both of mean 1
        return 0.7 * rng.pareto(1.7, 50) if n < heavy_below else rng.chisquare(20, 50) / 20

    assert slope_coverage(errors) > 950 - 4 * 6.9


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.floats(0.75, 6),
    st.sampled_from([1, 0.1, 1e-4]),
    st.sets(st.integers(0, 2**20), min_size=1, max_size=8),
)
def test_no_pass_without_long_prompts_over_a_period(alpha, noise, lengths):
    chosen, obstacle = RateTarget(Besov(alpha, noise=noise)).choose(lengths)
    assert set(chosen) <= lengths
    assert obstacle or (chosen[0] >= 128 and chosen[-1] >= chosen[0] * 2 ** (2 * alpha + 1))
