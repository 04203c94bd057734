"""What the audit measures on each prompt. The truth goes to the chains and the ranks, never to the oracle."""

import copy
from dataclasses import dataclass

import numpy as np

from ..bench.attempts import Attempt, attempt
from ..bench.shards import Cell, Shard
from ..bench.work import Arrays
from ..errors import ConvergenceError
from ..inference.smc import TINY
from ..oracle import PosteriorMean
from ..priors import Prior, Tasks
from ..priors.base import TASK_SHARE
from ..priors.tasks import task_keys
from ..risks import squared_errors
from ..streams import generator
from ..threads import map_threads
from .chains import Chains
from .ranks import BINS, DRAWS, KINDS, rank_histograms

_MOST_EXAMPLES = 32  # of one prompt, at which the truth is ranked
_SAME_TASK = 1e-4  # of the size of g: how closely a task that is rebuilt from its key must give the truth
_ROUNDING = 1e-12  # of the mean square of g: an error that says nothing
_NO_RANKS = np.full((len(KINDS), BINS), np.nan)


@dataclass(frozen=True)
class KeyedTasks(Tasks):
    """These tasks come with the key [B] that each one's function was drawn from."""

    keys: np.ndarray


def keyed_tasks(shard: Shard) -> KeyedTasks:
    return KeyedTasks(**vars(shard.sample()), keys=task_keys(shard.cell.case.prior, shard.count, shard.seed))


def measure(oracle: PosteriorMean, steps: int, cell: Cell, tasks: KeyedTasks) -> Arrays:
    """Return the arrays that `table.py` judges, each with a row for every prompt."""
    answers = _answers(oracle, tasks)
    prediction = np.nan_to_num(answers.mean)  # any prediction's risk is an upper bound
    chains = Chains(oracle.prior, cell.n)

    def of_prompt(row: int) -> tuple[np.ndarray, np.ndarray]:
        # The key only seeds another kind of generator, whose numbers are unrelated to the task's.
        rng = generator(int(tasks.keys[row]) % 2**63, "probes")
        truth = tasks.truth[row]
        path = np.repeat(truth[None], 3, axis=0)  # with no chain, staying put is a valid one
        key = tasks.keys[row : row + 1]
        if found := chains.of_task(tasks.component[row], key):
            chain, member = found
            prompt = tasks.x[row], tasks.y[row], tasks.x_query[row]
            path = chain.run(prompt, member, key, steps, rng)
        histograms = _histograms(oracle, tasks, row, rng) if answers.converged[row] else _NO_RANKS
        return _chain_scores(path, truth, prediction[row]), histograms

    scores, histograms = map(np.array, zip(*map_threads(of_prompt, range(len(prediction))), strict=True))
    return {
        "error": squared_errors(prediction, tasks.truth),
        "claimed_error": answers.claimed_error,
        "converged": answers.converged,
        "histograms": histograms,
        **dict(zip(("lower", "upper", "drift"), scores.T, strict=True)),
    }


def _answers(oracle: PosteriorMean, tasks: Tasks) -> Attempt:
    """Return the oracle's answers. If it gives up the call, none is converged and the bounds still hold."""
    try:
        return attempt(oracle, tasks)
    except ConvergenceError:
        unknown = np.full_like(tasks.truth, np.nan)
        return Attempt(unknown, unknown, unknown, converged=np.zeros(len(unknown), dtype=bool))


def _chain_scores(path: np.ndarray, truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Return a prompt's terms of the two bounds, and the drift, from g at the start and ends [1 + M, q].

    The drift, from -1 to 1, is how much further the start is from the prediction than the ends are. Its mean
    is 0 for a reversible chain. All three are NaN if the chains did not start at the truth.
    """
    if not _is_same_task(path[0], truth):
        return np.full(3, np.nan)
    errors = squared_errors(path, prediction[None])
    drifts = (errors[0] - errors[1:]) / (errors[0] + errors[1:] + _ROUNDING * np.mean(truth**2) + TINY)
    return np.array([(path[1:] - path[1]).var(axis=0, ddof=1).mean(), errors[1:].mean(), drifts.mean()])


def _is_same_task(rebuilt: np.ndarray, truth: np.ndarray) -> bool:
    return bool(np.mean((rebuilt - truth) ** 2) <= _SAME_TASK**2 * np.mean(truth**2))


def _histograms(oracle: PosteriorMean, tasks: KeyedTasks, row: int, rng: np.random.Generator) -> np.ndarray:
    """Return one prompt's `rank_histograms`, or NaN if the oracle has no draws for it."""
    x = tasks.x[row]
    y = tasks.y[row]
    at_examples = _truth_at_examples(oracle.prior, tasks, row)
    chosen = rng.permutation(len(at_examples))[:_MOST_EXAMPLES]
    own = copy.copy(oracle)
    own.seed = int(rng.integers(2**63))  # equal prompts, such as empty ones, must not share their draws
    try:
        draws = own.sample(x, y, np.concatenate([x[chosen], tasks.x_query[row]]), DRAWS)
    except (ConvergenceError, ValueError):  # the second comes from a solver with no `distribution`
        return _NO_RANKS
    truth = np.concatenate([at_examples[chosen], tasks.truth[row]])
    return rank_histograms(np.concatenate([truth[None], draws]), y[chosen], rng)


def _truth_at_examples(prior: Prior, tasks: KeyedTasks, row: int) -> np.ndarray:
    """Return g at a prompt's examples, or nothing if the prior draws its tasks in a way of its own."""
    if type(prior).sample is not Prior.sample:
        return np.empty(0)
    rows = slice(row, row + 1)
    component = prior.components[tasks.component[row]].truncated(tasks.y.shape[1], TASK_SHARE)
    values = component.values(tasks.keys[rows], tasks.x[rows], tasks.x_query[rows])
    at_examples, at_queries = (component.likelihood.mean(each)[0] for each in values)
    return at_examples if _is_same_task(at_queries, tasks.truth[row]) else np.empty(0)
