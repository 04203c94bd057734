"""How far is this transformer from Bayes-optimal?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .auditing import audit
    from .bench import evaluate, export, score
    from .errors import CollapseWarning, ConvergenceError, LimitError, PoorFitWarning
    from .inference import Conditioned, Solver
    from .likelihoods import Likelihood
    from .oracle import Posterior, PosteriorMean
    from .priors import (
        Barron,
        Besov,
        DecisionTree,
        FeaturePrior,
        GaussianProcess,
        LatentPrior,
        Linear,
        Mixture,
        MultiIndex,
        Prior,
        ReluNetwork,
        SparseLinear,
        TaskPool,
        Tasks,
    )

__all__ = [
    "Barron",
    "Besov",
    "CollapseWarning",
    "Conditioned",
    "ConvergenceError",
    "DecisionTree",
    "FeaturePrior",
    "GaussianProcess",
    "LatentPrior",
    "Likelihood",
    "LimitError",
    "Linear",
    "Mixture",
    "MultiIndex",
    "PoorFitWarning",
    "Posterior",
    "PosteriorMean",
    "Prior",
    "ReluNetwork",
    "Solver",
    "SparseLinear",
    "TaskPool",
    "Tasks",
    "audit",
    "evaluate",
    "export",
    "score",
]

# Names load on first use, so that `--help` pays for neither numba nor pandas.
_HOMES = {
    "auditing": ["audit"],
    "bench": ["evaluate", "export", "score"],
    "errors": ["CollapseWarning", "ConvergenceError", "LimitError", "PoorFitWarning"],
    "inference": ["Conditioned", "Solver"],
    "likelihoods": ["Likelihood"],
    "oracle": ["Posterior", "PosteriorMean"],
    "priors": [
        "Barron",
        "Besov",
        "DecisionTree",
        "FeaturePrior",
        "GaussianProcess",
        "LatentPrior",
        "Linear",
        "Mixture",
        "MultiIndex",
        "Prior",
        "ReluNetwork",
        "SparseLinear",
        "TaskPool",
        "Tasks",
    ],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
