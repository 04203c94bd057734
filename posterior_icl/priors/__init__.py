"""Distributions over regression tasks. Each family lives with its solver, in one file or one folder."""

from .barron import Barron
from .base import Prior
from .decision_tree import DecisionTree
from .description import same_distribution as same_distribution
from .draws import Functions
from .features import FeaturePrior
from .gaussian_process import GaussianProcess
from .latent import LatentPrior
from .linear import Linear, SparseLinear
from .mixture import Mixture
from .multi_index import MultiIndex
from .records import from_description as from_description
from .relu_network import ReluNetwork
from .task_pool import TaskPool
from .tasks import Tasks
from .wavelet import Besov
from .wavelet import WaveletPrior as WaveletPrior

__all__ = [
    "Barron",
    "Besov",
    "DecisionTree",
    "FeaturePrior",
    "Functions",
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
]
