"""A torch function through `tensors=True`: against the same function wrapped for NumPy, and closed forms."""

import argparse
import math
import time

import numpy as np
import torch
from timing import report

from posterior_icl import LatentPrior, PosteriorMean

NOISE = 0.1


def relu_network(z, x):
    """Five hidden units on 10 inputs: 50 + 5 weights."""
    weights, outputs = z[:, :50].reshape(-1, 5, 10), z[:, 50:, None]
    return math.sqrt(2 / 5) * (outputs * torch.relu(weights @ x.T)).sum(1)


def tanh_network(z, x):
    """Five hidden units on 9 inputs, with biases: 45 + 5 + 5 weights."""
    weights, biases, outputs = z[:, :45].reshape(-1, 5, 9), z[:, 45:50, None], z[:, 50:, None]
    return math.sqrt(1 / 5) * (outputs * torch.tanh(weights @ x.T / 3 + biases)).sum(1)


def linear(z, x):
    return z @ x.T / math.sqrt(x.shape[1])


def for_numpy(function):
    return lambda z, x: function(torch.from_numpy(z), torch.from_numpy(x)).numpy()


def timed(prior, tasks):
    """Return the processor's seconds for a prompt, after a warm-up, and the posterior."""
    oracle = PosteriorMean(prior)
    PosteriorMean(prior, tolerance=1)(tasks.x[0, :1], tasks.y[0, :1], tasks.x_query[0])
    start = time.process_time()
    posterior = oracle.posterior(tasks.x, tasks.y, tasks.x_query)
    return (time.process_time() - start) / len(tasks.y), posterior


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def compare(function, dim, prompts):
    """Return how many times as fast the gradients are, and the gap between the answers in their errors."""
    prior = LatentPrior(function, 55, dim=dim, noise=NOISE, tensors=True)
    tasks = prior.sample(prompts, n=20, queries=16)
    quick, ours = timed(prior, tasks)
    slow, theirs = timed(LatentPrior(for_numpy(function), 55, dim=dim, noise=NOISE), tasks)
    print(f"{function.__name__}: {quick:.2f} s a prompt with gradients, and {slow:.1f} s without")
    print(f"  log evidence, with less without: {np.round(ours.log_evidence - theirs.log_evidence, 2)}")
    return slow / quick, rms((ours.mean - theirs.mean) / np.hypot(ours.mc_error, theirs.mc_error))


def against_closed_form(latents, prompts):
    """Yield the errors on a linear model, whose posterior is a Gaussian process's."""
    prior = LatentPrior(linear, latents, dim=latents, noise=NOISE, tensors=True)
    tasks = prior.sample(prompts, n=30, queries=16)
    # A random query is all but orthogonal to the examples, so these lie half in their span.
    tasks.x_query[:] = (tasks.x_query + tasks.x[:, :16]) / math.sqrt(2)
    seconds, found = timed(prior, tasks)
    print(f"{latents:,} latents: {seconds:.1f} s a prompt")
    covariance = tasks.x @ tasks.x.mT / latents + NOISE**2 * np.eye(30)
    cross = tasks.x_query @ tasks.x.mT / latents
    precision = np.linalg.inv(covariance)
    weights = np.vecdot(precision, tasks.y[:, None])
    mean = np.vecdot(cross, weights[:, None])
    std = np.sqrt(np.mean(tasks.x_query**2, axis=2) - np.vecdot(cross @ precision, cross))
    log_evidence = -(np.vecdot(weights, tasks.y) + np.linalg.slogdet(math.tau * covariance)[1]) / 2
    yield f"{latents:,} latents, mean of (error / std)²", rms((found.mean - mean) / std) ** 2, 0.015
    yield f"{latents:,} latents, relative error of std", rms(found.std / std - 1), 0.1
    yield f"{latents:,} latents, error of log_evidence", rms(found.log_evidence - log_evidence), 0.4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=6)
    prompts = parser.parse_args().prompts
    relu_speed, relu_gap = compare(relu_network, 10, prompts)
    tanh_speed, tanh_gap = compare(tanh_network, 9, prompts)
    print(f"tanh network, times as fast: {tanh_speed:.3g}")
    gaps = [("ReLU network, gap in errors", relu_gap, 1.5), ("tanh network, gap in errors", tanh_gap, 1.5)]
    errors = [*against_closed_form(1000, prompts), *against_closed_form(10_000, 2)]
    report(at_least=[("ReLU network, times as fast", relu_speed, 10)], at_most=gaps + errors)


if __name__ == "__main__":
    main()
