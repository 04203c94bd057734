"""What the audit measures on each prompt. The truth goes to the chains and the ranks, never to the oracle."""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..bench.attempts import attempt
from ..bench.shards import Cell, Shard
from ..bench.work import Arrays
from ..errors import ConvergenceError
from ..inference.smc import TINY
from ..oracle import PosteriorMean
from ..priors import Tasks
from ..priors.tasks import task_keys
from ..risks import mean_squares
from ..streams import generator
from ..threads import map_threads
from .chains import chains_of
from .ranks import BINS, DRAWS, rank_shares

_SAME_TASK = 1e-4  # of the size of g: how closely the start of a chain must give the truth
_ROUNDING = 1e-12  # of the mean square of g: an error that says nothing


@dataclass(frozen=True)
class KeyedTasks(Tasks):
    """These tasks come with the key [B] that each one's function was drawn from."""

    keys: np.ndarray


def keyed_tasks(shard: Shard) -> KeyedTasks:
    return KeyedTasks(**vars(shard.sample()), keys=task_keys(shard.cell.case.prior, shard.count, shard.seed))


def measure(oracle: PosteriorMean, steps: int, cell: Cell, tasks: KeyedTasks) -> Arrays:
    """Return the arrays that `table.py` judges, each with a row for every prompt."""
    answers = attempt(oracle, tasks)
    prediction = np.nan_to_num(answers.mean)  # any prediction's risk is an upper bound
    chains = chains_of(oracle.prior, cell.n)

    def of_prompt(row: int) -> tuple[np.ndarray, np.ndarray]:
        # The key only seeds another kind of generator, whose numbers are unrelated to the task's.
        rng = generator(int(tasks.keys[row]) % 2**63, "probes")
        truth = tasks.truth[row]
        path = np.repeat(truth[None], 3, axis=0)  # with no chain, staying put is a valid one
        if tasks.component[row] in chains:
            chain, member = chains[tasks.component[row]]
            prompt = tasks.x[row], tasks.y[row], tasks.x_query[row]
            path = chain.run(prompt, member, tasks.keys[row : row + 1], steps, rng)
        histograms = np.full((2, BINS), np.nan)
        if answers.converged[row]:
            histograms[:] = _histograms(oracle, tasks, row, prediction[row], rng)
        return _chain_scores(path, truth, prediction[row]), histograms

    scores, histograms = map(np.array, zip(*map_threads(of_prompt, range(len(prediction))), strict=True))
    return {
        "error": mean_squares(prediction - tasks.truth),
        "claimed_error": answers.claimed_error,
        "converged": answers.converged,
        "histograms": histograms,
        **dict(zip(("lower", "upper", "drift"), scores.T, strict=True)),
    }


def _chain_scores(path: np.ndarray, truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Return a prompt's terms of the two bounds, and the drift, from g at the start and ends [1 + M, q].

    The drift, from -1 to 1, is how much further the start is from the prediction than the ends are. Its mean
    is 0 for a reversible chain. All three are NaN if the chains did not start at the truth.
    """
    size = np.mean(truth**2)
    if np.mean((path[0] - truth) ** 2) > _SAME_TASK**2 * size:
        return np.full(3, np.nan)
    errors = mean_squares(path - prediction)
    drifts = (errors[0] - errors[1:]) / (errors[0] + errors[1:] + _ROUNDING * size + TINY)
    return np.array([(path[1:] - path[1]).var(axis=0, ddof=1).mean(), errors[1:].mean(), drifts.mean()])


def _histograms(
    oracle: PosteriorMean, tasks: Tasks, row: int, prediction: np.ndarray, rng: np.random.Generator
) -> np.ndarray | float:
    """Return the shares of the ranks [2, BINS], or NaN if the oracle has no draws for this prompt.

    The second are of g times the sign of the prediction, and show an oracle that shrinks too much or little.
    """
    own = copy.copy(oracle)
    own.seed = int(rng.integers(2**63))  # equal prompts, such as empty ones, must not share their draws
    try:
        draws = own.sample(tasks.x[row], tasks.y[row], tasks.x_query[row], DRAWS)
    except (ConvergenceError, ValueError):  # the second comes from a solver with no `distribution`
        return np.nan
    shares = partial(rank_shares, rng=rng)
    signs = np.where(prediction < 0, -1, 1)
    return np.array([shares(tasks.truth[row], draws), shares(signs * tasks.truth[row], signs * draws)])
