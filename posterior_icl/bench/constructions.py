"""How near the two constructed transformers come to their algorithms, and to the Bayes risk."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CollapseWarning
from ..oracle import PosteriorMean
from ..priors import Barron, Besov, Mixture
from ..progress import with_progress
from ..risks import mean_and_error, mean_squares
from ..transformer.constructions import ExactMapTransformer, LassoTransformer, RampLasso, ReluTransformer

_DRAWS, _KNOTS, _RELU_DRAWS = (2, 4, 8, 16, 32, 64, 128, 256), (8, 16, 32, 64, 128, 256), 64
_LASSO_USUAL = {"examples": 128, "features": 32, "steps": 1024}
_LASSO_SWEEPS = {
    "examples": (8, 16, 32, 64, 128, 256, 512),
    "features": (4, 8, 16, 32, 64, 128),
    "steps": (4, 16, 64, 256, 1024, 4096),
}
_CHECKED_PROMPTS = 2


def posterior_table(tasks: int, seed: int, progress: bool = False) -> pd.DataFrame:
    """Theorem 2 on the default mixture at σ = 0.5 and n = 8: exact maps against M, and ReLU against width."""
    prior = Mixture([Besov(2, noise=0.5), Besov(4, noise=0.5)])
    drawn = prior.sample(tasks, 8, 4, seed)
    prompts = drawn.x, drawn.y, drawn.x_query
    functions = prior.functions(max(_DRAWS), seed)
    bayes = PosteriorMean(prior, tolerance=0.02, seed=seed)(*prompts)
    rows = []
    settings = [(draws, 0) for draws in _DRAWS] + [(_RELU_DRAWS, knots) for knots in _KNOTS]
    for draws, knots in with_progress(settings, progress):
        own = functions[:draws]
        model = ReluTransformer(own, knots) if knots else ExactMapTransformer(own)
        with warnings.catch_warnings(action="ignore", category=CollapseWarning):
            ratio = PosteriorMean(prior, "prior", draws=own)(*prompts)
        predictions = model(*prompts)
        rows.append(
            {
                "form": "relu" if knots else "exact",
                "draws": draws,
                "d_model": model.width,
                "d_ffn": draws * knots,
            }
            | {"max_error": np.abs(predictions - ratio).max()}
            | _mean_square("distance", predictions - bayes)
        )
    return pd.DataFrame(rows)


def lasso_table(tasks: int, seed: int, progress: bool = False) -> pd.DataFrame:
    """Score the default Barron prior, varying the examples N, the features n and the depth L in turn.

    The risk is that of the plain iterates, which cost far less. The transformer runs on the first prompts
    of each row, and `max_error` is how far it is from them.
    """
    prior = Barron()
    rows = []
    settings = [
        (name, _LASSO_USUAL | {name: value}) for name, values in _LASSO_SWEEPS.items() for value in values
    ]
    for varied, sizes in with_progress(settings, progress):
        drawn = prior.sample(tasks, sizes["examples"], 32, seed)
        prompts = drawn.x, drawn.y, drawn.x_query
        lasso = RampLasso(prior, sizes["features"], sizes["steps"], seed=seed)
        plain = lasso(*prompts)
        depth = sizes["steps"] + 2
        checked = LassoTransformer(lasso)(*(each[:_CHECKED_PROMPTS] for each in prompts))
        rows.append(
            {
                "varied": varied,
                **sizes,
                "depth": depth,
                "max_error": np.abs(checked - plain[: len(checked)]).max(),
            }
            | _mean_square("risk", plain - drawn.truth)
            | _mean_square("bayes_risk", PosteriorMean(prior, seed=seed)(*prompts) - drawn.truth)
            | {"bound_shape": _bound_shape(prior, sizes["examples"], sizes["features"], depth)}
        )
    return pd.DataFrame(rows)


def _bound_shape(prior: Barron, examples: int, features: int, depth: int) -> float:
    """Theorem 1 without its constant, and with the dimension of F × ball for the log covering number."""
    fourier = prior.fourier_parameter
    log_cover = prior.function_size + prior.dim
    estimation = math.sqrt(math.log(examples) / examples) + features / depth
    return estimation * fourier * (fourier + prior.noise) + fourier**2 * (log_cover / features) ** (2 / 3)


def _mean_square(name: str, gaps: np.ndarray) -> dict[str, Any]:
    mean, se = mean_and_error([(1.0, mean_squares(gaps))])
    return {name: mean, f"{name}_se": se}
