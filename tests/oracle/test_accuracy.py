"""The default method against reference answers, brute force and theory."""

import json
from dataclasses import replace
from pathlib import Path

import brute_force
import numpy as np
import pytest
from scipy import stats
from support import DEFAULT, assert_agrees, assert_calibrated, engines, prompts, rms

import posterior_icl
from posterior_icl import Besov, Mixture, PosteriorMean

REFERENCE = json.loads((Path(__file__).parents[1] / "data" / "posteriors.json").read_text())


@engines
@pytest.mark.parametrize("tolerance", [0.1, 0.02])
@pytest.mark.parametrize(
    "case", REFERENCE, ids=lambda case: f"{case['family']}-{case['basis']}-{len(case['y'][0])}"
)
def test_reference_answers(case, tolerance, engine):
    family = getattr(posterior_icl, case["family"])
    prior = Mixture(
        [family(a, dim=case["dim"], noise=case["noise"], basis=case["basis"]) for a in case["alphas"]]
    )
    costly = case["family"] == "MultiIndex" and tolerance < 0.1 and engine.get("backend") == "torch"
    oracles = [
        PosteriorMean(prior, tolerance=tolerance, seed=seed, **engine) for seed in range(1 if costly else 3)
    ]
    answers = [oracle.posterior(case["x"], case["y"], case["x_query"]) for oracle in oracles]
    limit = 0.015 if tolerance == 0.1 else {"Besov": 0.001, "MultiIndex": 0.002}[case["family"]]
    assert rms([(answer.mean - case["mean"]) / case["std"] for answer in answers]) ** 2 <= limit
    assert rms([answer.std / case["std"] - 1 for answer in answers]) < tolerance + 0.01
    # With directions, the reference's own error is as large as the finer tolerance.
    own_error = rms(np.divide(case["mc_error"], case["std"])) if case["family"] == "MultiIndex" else 0
    gaps = [answer.component_probs - case["component_probs"] for answer in answers]
    assert rms(gaps) < np.hypot(tolerance / 2, own_error)


@pytest.mark.parametrize(
    ("settings", "depth"),
    [
        ({"dim": 1, "noise": 0.3}, 6),
        ({"dim": 2, "noise": 0.5}, 4),
        ({"dim": 3, "noise": 1.0}, 3),
        ({"dim": 1, "noise": 0.2, "basis": "line", "coarse_range": (0, 1)}, 5),
        ({"dim": 2, "noise": 0.3, "basis": "line"}, 4),
        ({"dim": 1, "noise": 0.5, "basis": "cdv", "wavelet": "db3"}, 5),
        ({"dim": 1, "noise": 0.5, "basis": "cdv", "wavelet": "sym4"}, 5),
        ({"dim": 1, "noise": 0.5, "basis": "line", "wavelet": "sym6"}, 5),
    ],
)
def test_short_noisy_prompts_agree_with_brute_force(settings, depth):
    other = {**settings, "noise": 1.5 * settings["noise"]}
    prior = Mixture([Besov(2, **settings), Besov(4, **other)], weights=[0.4, 0.6])
    tasks = prior.sample(2, n=3, queries=8, seed=1)
    for row in range(2):
        expected = brute_force.posterior(prior, *prompts(tasks, row), depth, 200_000)
        assert_agrees(PosteriorMean(prior, tolerance=0.02).posterior(*prompts(tasks, row)), expected, 0.02)


def test_a_rough_prior_agrees_with_brute_force_next_to_the_examples():
    """Here the tail beyond the drawn terms is correlated, and far larger than the noise."""
    prior, x, y = Besov(0.6, noise=0.15), np.array([[0.3], [0.302]]), np.array([0.4, 0.9])
    x_query = np.array([[0.3], [0.301], [0.305], [0.33], [0.8]])
    expected = brute_force.posterior(prior, x, y, x_query, 12, 600_000)
    assert_agrees(PosteriorMean(prior, tolerance=0.02).posterior(x, y, x_query), expected, 0.02)


@pytest.mark.parametrize(
    ("settings", "n", "count"),
    [
        ({}, 8, 2000),
        ({}, 1000, 1000),
        ({"noise": 1e-4}, 32, 200),
        ({"noise": 0.01, "basis": "line"}, 64, 300),
        ({"noise": 0.01, "inputs": stats.beta(20, 20)}, 200, 200),
        ({"dim": 2}, 64, 300),
        ({"dim": 2, "noise": 0.01}, 128, 150),
        ({"dim": 3}, 64, 200),
    ],
)
def test_risk_equals_the_mean_posterior_variance(settings, n, count):
    prior = Mixture([Besov(2, **settings), Besov(4, **settings)])
    tasks = prior.sample(count, n, queries=32)
    posterior = PosteriorMean(prior).posterior(*prompts(tasks))
    assert_calibrated(posterior, tasks)
    assert rms(posterior.mc_error) < 0.1 * rms(posterior.std)


def sequence_model_risk(alpha, dim, noise, n):
    """Each coefficient is a uniform variable seen through N(0, σ²/n) noise."""
    risk = 0.0
    for level in range(12):
        amplitude = 2 * 2 ** (-level * (alpha + dim / 2))
        count, half = (2**dim - 1) * 2 ** (level * dim) + (level == 0), amplitude * np.sqrt(n) / noise
        if half < 0.01:
            risk += count * amplitude**2 / 3
            continue
        # By symmetry, and with the variance 1 far from both ends.
        seen = np.linspace(max(0, half - 12), half + 6, 600)
        density = (stats.norm.cdf(half - seen) - stats.norm.cdf(-half - seen)) / half
        variance = stats.truncnorm.var(-half - seen, half - seen)
        risk += count * noise**2 / n * (np.trapezoid(density * variance, seen) + seen[0] / half)
    return risk


@pytest.mark.parametrize(
    ("alpha", "dim", "n", "count"), [(2, 1, 2**14, 300), (4, 1, 2**14, 600), (2, 2, 2**14, 16)]
)
def test_long_prompts_have_the_risk_of_the_sequence_model(alpha, dim, n, count):
    prior = Besov(alpha, dim=dim)
    tasks = prior.sample(count, n, queries=256)
    posterior, expected = (
        PosteriorMean(prior).posterior(*prompts(tasks)),
        sequence_model_risk(alpha, dim, 0.1, n),
    )
    errors = ((posterior.mean - tasks.truth) ** 2).mean(axis=1)
    assert errors.mean() == pytest.approx(expected, abs=3.5 * errors.std() / np.sqrt(count))
    assert (posterior.std**2).mean() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("dim", "n", "count"), [(1, 32, 400), (1, 4096, 200), pytest.param(2, 32, 600, marks=pytest.mark.slow)]
)
def test_two_levels_deeper_changes_the_risk_by_under_one_percent(dim, n, count):
    risks = []
    for extra in (0, 2):
        prior = Mixture([replace(each, dim=dim, extra_levels=extra) for each in DEFAULT.components])
        tasks = prior.sample(count, n, queries=128)
        risks.append(np.mean((PosteriorMean(prior)(*prompts(tasks)) - tasks.truth) ** 2))
    assert 0 < abs(risks[1] / risks[0] - 1) < 0.01


@pytest.mark.parametrize("prior", [DEFAULT, Besov(2, basis="line", noise=0.01)], ids=["periodic", "line"])
def test_the_spread_over_seeds_matches_mc_error(prior):
    prompt = prompts(prior.sample(1, 32, 16), 0)
    answers = [PosteriorMean(prior, seed=seed).posterior(*prompt) for seed in range(50)]
    ratio = rms(np.std([each.mean for each in answers], axis=0)) / rms([each.mc_error for each in answers])
    assert 1 / 1.5 < ratio < 1.5


@engines
def test_data_outside_the_support_get_the_true_posterior(engine, gibbs_outside):
    prompt, (mean, std) = gibbs_outside
    posterior = PosteriorMean(Besov(2), **engine).posterior(*prompt)
    assert rms((posterior.mean - mean) / std) < 0.1
    assert rms(posterior.std / std - 1) < 0.1


@pytest.fixture(scope="module")
def gibbs_outside():
    prompt = prompts(Besov(2, coarse_range=(1, 3)).sample(1, 4096, 16), 0)
    return prompt, brute_force.gibbs(Besov(2), *prompt, depth=8, sweeps=30, chains=128)


def test_a_million_examples():
    tasks = DEFAULT.sample(2, 10**6, 256)
    posterior = PosteriorMean(DEFAULT).posterior(*prompts(tasks))
    assert 0.6 < rms((posterior.mean - tasks.truth) / posterior.std) < 1.4
    assert np.array_equal(posterior.component_probs.round(6), np.eye(2)[tasks.component])


def test_the_evidence_survives_low_noise():
    """Repeating a prompt's examples changes its evidence by a known amount."""
    noise, copies = 1e-4, 400
    x, y, _ = prompts(Besov(4, noise=noise).sample(1, 500), 0)
    once = PosteriorMean(Besov(4, noise=noise / np.sqrt(copies), extra_levels=1), tolerance=0.03).posterior(
        x, y * 0 + 1.9, []
    )
    oracle = PosteriorMean(Besov(4, noise=noise, extra_levels=1), tolerance=0.03)
    repeated = oracle.posterior(np.repeat(x, copies, axis=0), np.full(500 * copies, 1.9), [])
    change = -500 * ((copies - 1) * np.log(np.sqrt(2 * np.pi) * noise) + np.log(copies) / 2)
    assert repeated.log_evidence - once.log_evidence == pytest.approx(change, abs=0.1)
