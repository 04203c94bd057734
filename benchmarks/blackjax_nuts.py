"""BlackJAX's NUTS on a setting of families.json: `python blackjax_nuts.py families.json SETTING DRAWS`.

It prints the seconds a prompt (compilation left out) and the mean of (error / std)².
"""

import json
import sys
import time

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtr

jax.config.update("jax_enable_x64", True)


def logistic(z, x, y, x_query):
    """Each model maps standard normal latents to the log-likelihood and the predictions."""
    return jax.nn.log_sigmoid((2 * y - 1) * (x @ z)).sum(), jax.nn.sigmoid(x_query @ z)


def process(z, x, y, x_query):
    lengthscale, scale = 0.1 + 0.5 * ndtr(z[0]), 0.1 + 0.9 * ndtr(z[1])

    def kernel(other):
        return scale**2 * jnp.exp(-0.5 * ((x - other.T) / lengthscale) ** 2)

    lower = jnp.linalg.cholesky(kernel(x) + 0.02**2 * jnp.eye(len(y)))
    white, cross = (solve_triangular(lower, each, lower=True) for each in (y, kernel(x_query)))
    return -0.5 * white @ white - jnp.log(jnp.diag(lower)).sum(), white @ cross


def network(z, x, y, x_query):
    weights = z.reshape(21, 100)

    def values(points):
        return jax.nn.relu(points @ weights[:20]) @ weights[20] * (2 / 100) ** 0.5

    return -0.5 * (((values(x) - y) / 0.1) ** 2).sum(), values(x_query)


def posterior_mean(model, latents, warmup, draws):
    def solve(key, *prompt):
        def log_density(z):
            return model(z, *prompt)[0] - 0.5 * z @ z

        start, adapt, run = jax.random.split(key, 3)
        adaptation = blackjax.window_adaptation(blackjax.nuts, log_density)
        (state, settings), _ = adaptation.run(adapt, jax.random.normal(start, (latents,)), warmup)
        step = blackjax.nuts(log_density, **settings).step

        def advance(state, key):
            state = step(key, state)[0]
            return state, model(state.position, *prompt)[1]

        return jax.lax.scan(advance, state, jax.random.split(run, draws))[1].mean(0)

    return jax.jit(solve)


MODELS = {1: (process, 2), 4: (logistic, 20), 8: (network, 2100)}  # by the position of the setting
WARMUP = 100


def main(path, setting, draws):
    with open(path) as file:
        case = json.load(file)[setting]
    solve = posterior_mean(*MODELS[setting], WARMUP, draws)
    prompts = list(zip(*(map(jnp.array, case[key]) for key in ("x", "y", "x_query")), strict=True))
    solve = solve.lower(jax.random.key(0), *prompts[0]).compile()
    repeats = 2 if setting == 8 else 10
    keys = jax.random.split(jax.random.key(0), (repeats, len(prompts)))
    start = time.perf_counter()
    means = np.array([[solve(key, *it) for key, it in zip(own, prompts, strict=True)] for own in keys])
    seconds = (time.perf_counter() - start) / keys.size
    error = np.mean(((means - case["mean"]) / case["std"]) ** 2)
    print(json.dumps({"seconds": seconds, "error": error}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
