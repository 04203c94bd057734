"""A user's prior as a torch function: its answers, and what it makes of the ways that users write one."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle.test_devices import strictly
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax
from support import engines, prompts, rms

from posterior_icl import LatentPrior, Likelihood, LimitError, Linear, Mixture, PosteriorMean, TaskPool
from posterior_icl.inference.gradients import GradientSolver
from posterior_icl.labels import NAMED_LIKELIHOODS
from posterior_icl.priors.records import from_description

DIM = 26  # more latents than the search without gradients takes


def linear(z, x):
    return z[:, : x.shape[1]] @ x.T


def prior_of(function=linear, latents=DIM, **settings):
    return LatentPrior(function, latents, **{"dim": DIM, "tensors": True} | settings)


def uses_gradients(prior):
    return isinstance(prior.solver(0.1), GradientSolver)


def assert_close(found, mean, std, log_evidence, tolerance=0.1):
    assert rms((found.mean - mean) / std) < 1.3 * tolerance
    assert rms(found.mean - mean) < 2.5 * rms(found.mc_error)
    assert rms(found.std / std - 1) < tolerance
    assert found.log_evidence == pytest.approx(log_evidence, abs=6 * tolerance)


def assert_is_linear(prior, n=8, tolerance=0.1, **keywords):
    twin = Linear(prior.dim, noise=prior.noise)
    prompt = prompts(twin.sample(1, n, 16), 0)
    exact = PosteriorMean(twin).posterior(*prompt)
    found = PosteriorMean(prior, tolerance=tolerance, **keywords).posterior(*prompt)
    assert_close(found, exact.mean, exact.std, exact.log_evidence, tolerance)


@engines
@pytest.mark.parametrize("n", [0, 1, 3, 30])
def test_a_linear_function_has_the_posterior_of_linear(n, engine):
    prior = prior_of(noise=0.5)
    assert uses_gradients(prior)
    assert_is_linear(prior, n, **engine)


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "n", "noise"), [(1000, 30, 3.0), (DIM, 700, 1.0), (40, 12, 1e-4)])
def test_many_latents_a_long_prompt_and_little_noise(dim, n, noise):
    assert_is_linear(prior_of(latents=dim, dim=dim, noise=noise), n)


@pytest.mark.slow
def test_mc_error_is_the_spread_over_seeds_for_a_network():
    def network(z, x):
        return (z[:, 24:, None] * torch.relu(z[:, :24].reshape(-1, 4, 6) @ x.T)).sum(1) / 2

    prior = prior_of(network, 28, dim=6, noise=0.3)
    prompt = prompts(prior.sample(1, 10, 16), 0)
    answers = [PosteriorMean(prior, seed=seed).posterior(*prompt) for seed in range(16)]
    spread = np.std([it.mean for it in answers], axis=0, ddof=1)
    assert 1 / 1.5 < rms(spread) / rms([it.mc_error for it in answers]) < 1.5


class Counts(Likelihood):
    def sample(self, rng, f):
        return rng.poisson(np.exp(f))

    def log_prob(self, y, f):
        return y * f - np.exp(f) - gammaln(y + 1)

    def mean(self, f):
        return np.exp(f)


@pytest.mark.parametrize(
    "settings",
    [
        {"noise": 0.3, "noise_family": "laplace"},
        {"noise": 0.3, "noise_family": "student-t", "noise_df": 3},
        {"likelihood": Counts()},
        *({"likelihood": name} for name in NAMED_LIKELIHOODS),
    ],
    ids=lambda settings: str(settings.get("noise_family") or settings["likelihood"])[:9],
)
def test_any_likelihood_against_quadrature(settings):
    """Each example sees one latent, so the posterior is a product of integrals on a line."""
    prior = prior_of(**settings)
    rng = np.random.default_rng(0)
    y = prior.likelihood.sample(rng, np.tile(rng.standard_normal(DIM), (3, 1))).astype(float)
    z, step = np.linspace(-8, 8, 4001, retstep=True)
    log_masses = prior.likelihood.log_prob(y[..., None], z).sum(axis=0) + np.log(step * stats.norm.pdf(z))
    weights = softmax(log_masses, axis=1)
    g = prior.likelihood.mean(z)
    mean = weights @ g
    found = PosteriorMean(prior).posterior(np.tile(np.eye(DIM), (3, 1)), y.ravel(), np.eye(DIM))
    assert_close(found, mean, np.sqrt(weights @ g**2 - mean**2), logsumexp(log_masses, axis=1).sum())


def with_a_float32_module():
    layer = torch.nn.Linear(DIM, DIM, bias=False)
    layer.weight = torch.nn.Parameter(torch.eye(DIM))
    return lambda z, x: layer(z) @ x.T


def editing_its_input(z, x):
    return (z.mul_(2) @ x.div_(2).T)[..., None]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_module_that_is_made_and_used_in_any_mode(mode):
    with mode():
        prior = prior_of(with_a_float32_module(), noise=1)
        assert uses_gradients(prior)
        assert_is_linear(prior, tolerance=0.2)


@pytest.mark.parametrize(
    ("function", "latents"),
    [
        (editing_its_input, DIM),
        (linear, 200),
        (lambda z, x: linear(z.detach(), x), 520),
        (lambda z, x: linear(z.detach() * 3 - 2 * z, x), DIM),
        (lambda z, x: linear(z, x) * z[:, -1:].sign(), 520),
        (lambda z, x: linear(torch.where(z > 99, (z - 99).sqrt(), z), x), 520),
    ],
    ids=["edits its input", "ignores latents", "no gradient", "wrong gradient", "jumps", "NaN gradient"],
)
def test_a_poor_gradient_costs_only_time(function, latents):
    prior = prior_of(function, latents, noise=3)
    assert uses_gradients(prior)
    assert_is_linear(prior, tolerance=0.2)


@pytest.mark.parametrize(
    ("function", "latents", "expected"),
    [
        (lambda z, x: linear(z.relu(), x), DIM, True),
        (lambda z, x: linear(z * (z[:, -1:] > 0), x), DIM, False),
        (lambda z, x: linear(z.detach(), x), DIM, False),
        (lambda z, x: z @ x.T[:24], 24, False),
    ],
    ids=["kinks", "jumps", "no gradient", "few latents"],
)
def test_few_latents_and_jumps_go_to_the_search(function, latents, expected):
    assert uses_gradients(prior_of(function, latents)) == expected


@pytest.mark.parametrize(("latents", "n", "mass"), [(7, 4, 1e-5), (520, 2, 1e-3)])
def test_a_mode_with_no_slope_towards_it(latents, n, mass):
    dim = 6
    rng = np.random.default_rng(0)
    task = rng.standard_normal(dim)

    def function(z, x):
        is_hidden = (torch.special.ndtr(z[:, :1]) + 0.4) % 1 < mass
        return torch.where(is_hidden, torch.as_tensor(task), z[:, 1 : dim + 1]) @ x.T

    twin = Mixture([Linear(dim), TaskPool(task[None], dim=dim, noise=0.1)], [1 - mass, mass])
    x, x_query = np.split(rng.standard_normal((20, dim)), [n])
    prompt = x, x @ task + 0.1 * rng.standard_normal(n), x_query
    exact = PosteriorMean(twin).posterior(*prompt)
    prior = prior_of(function, latents, dim=dim)
    assert uses_gradients(prior) == (latents > 512)
    found = PosteriorMean(prior).posterior(*prompt)
    assert exact.component_probs[1] > 0.1
    assert rms(found.mean - exact.mean) <= 4 * rms(found.mc_error)
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=0.4)


def test_every_tensor_is_on_the_device():
    prior = prior_of(noise=2)
    prompt = prompts(prior.sample(1, 6, 4))
    oracle = PosteriorMean(prior, tolerance=0.3, backend="torch")
    found, _ = strictly(lambda: oracle.posterior(*prompt))
    assert rms(found.mean - PosteriorMean(prior, tolerance=0.3)(*prompt)) < 3 * rms(found.mc_error)


def test_the_whole_posterior_in_a_mixture():
    twin = Linear(DIM, noise=1)
    x, y, x_query = prompts(twin.sample(1, 6, 3), 0)
    exact = PosteriorMean(twin)
    oracle = PosteriorMean(Mixture([prior_of(noise=1), twin]))
    assert oracle.posterior(x, y, x_query).component_probs == pytest.approx([0.5, 0.5], abs=0.08)
    oracle = PosteriorMean(prior_of(noise=1))
    std = exact.posterior(x, y, x_query).std[:, None]
    assert rms((oracle.quantiles(x, y, x_query) - exact.quantiles(x, y, x_query)) / std) < 0.1


def test_an_answer_depends_on_its_prompt_alone_and_leaves_torch_as_it_was():
    prior = prior_of(noise=2)
    x, y, x_query = prompts(prior.sample(3, 6, 4))
    oracle = PosteriorMean(prior, tolerance=0.3)
    state = torch.get_rng_state()
    threads = torch.get_num_threads()
    together = oracle(x, y, x_query)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads and torch.is_grad_enabled()
    again = pickle.loads(pickle.dumps(oracle))
    np.testing.assert_allclose(again(x[1, ::-1], y[1, ::-1], x_query[1, :2]), together[1, :2], atol=1e-9)


def test_the_description_names_tensors_only_if_they_are_used():
    prior = prior_of()
    assert from_description(prior.describe()) == prior
    assert prior.describe()["tensors"] is True
    assert "tensors" not in prior_of(tensors=False).describe()


def test_numpy_priors_do_not_import_torch():
    code = (
        "import sys, posterior_icl as it; prior = it.LatentPrior(lambda z, x: z @ x.T, 1); "
        "it.PosteriorMean(prior)([1], [1], [1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def refilling():
    held = {}

    def function(z, x):
        values = linear(z.detach(), x)
        return held.setdefault(values.shape, values).copy_(values)

    return function


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: prior_of(latents=10_001), LimitError, "10,000"),
        (lambda: prior_of(latents=513, tensors=False), LimitError, "tensors=True"),
        (lambda: prior_of(tensors="yes"), ValueError, "True or False"),
        (lambda: prior_of(lambda z, x: linear(z, x).numpy()), ValueError, "must be a tensor"),
        (lambda: prior_of(lambda z, x: z.half() @ x.T), RuntimeError, r"\.to\(z\)"),
        (lambda: prior_of(lambda z, x: linear(z, x).T), ValueError, "gave shape"),
        (
            lambda: PosteriorMean(prior_of(lambda z, x: torch.as_tensor(z.numpy() @ x.numpy().T))),
            ValueError,
            r"z\.detach\(\)",
        ),
        (lambda: PosteriorMean(prior_of(refilling(), 520)), ValueError, "new tensor"),
        (lambda: PosteriorMean(prior_of(latents=10_000), tolerance=0.01).check(5), LimitError, "least 0.04"),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
