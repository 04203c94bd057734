"""Signs that an array is not a model's predictions for these prompts in this order.

A poor model must still be scored. So no sign is just a high risk: each is something that no function of
the prompts would produce, or would produce only by a rare chance.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special, stats
from scipy.spatial import distance

from .responses import Responses

_COPY_ERROR = 0.01  # times the oracle's median error
_UNDECIDED = 1e-3  # the least ratio of the oracle's median error to its mean, if most prompts leave g open
_RELATED = 3.0  # standard errors of a correlation, past which it is real
_WEAK_CORRELATION = 0.6  # with the oracle; a model whose answers are of the right size does better
_LIKE_SIZE = 2.0  # the factor within which two spreads are alike
_MENDED_ERROR = 0.25  # times that of the predictions as they are, and that of a constant
_BLOCKS = 8
_FALSE_ALARM = 1e-6  # the chance that right predictions look uneven along the file
_FEWEST_TASKS = 8
_FEWEST_VALUES = 100  # with fewer, a weak model looks unrelated too
_SCANNED = 256  # the prompts, and the queries of each, among which neighbours are found


def likely_mixup(
    prediction: np.ndarray, exported: Mapping[str, np.ndarray], responses: Responses = Responses.CONTINUOUS
) -> str:
    """Return what has probably gone wrong with predictions [tasks, queries]; an empty string if nothing."""
    return next(_signs(prediction, exported, responses), "")


def _signs(prediction: np.ndarray, exported: Mapping[str, np.ndarray], responses: Responses) -> Iterator[str]:
    oracle = exported["oracle_mean"]
    truth = exported["truth"]
    oracle_errors = _errors(oracle, truth)
    usual_error = np.median(oracle_errors)
    # Where a prompt mostly determines g, as in a small pool, a model may rightly give the truth.
    if usual_error > max(_UNDECIDED * oracle_errors.mean(), np.finfo(np.float32).eps ** 2 * truth.var()):
        for name in ("truth", "y_query"):
            if _errors(prediction, exported[name]).mean() < _COPY_ERROR * usual_error:
                yield f"is the file's own `{name}`, which no model can know from x, y and x_query"
    if len(prediction) < _FEWEST_TASKS:
        return
    correlation, se = _correlation(prediction, oracle)
    if responses is Responses.BINARY:
        if _are_logits(prediction, oracle):
            yield "looks like logits, and not like the probability of label 1"
        if correlation + _RELATED * se < -_WEAK_CORRELATION:
            yield "looks like the probability of label 0, and not of label 1"
    for mistake, mended in _rearrangements(prediction):
        better, better_se = _correlation(mended, oracle)
        if better > _WEAK_CORRELATION and better - correlation > 2 * _RELATED * np.hypot(se, better_se):
            yield f"looks {mistake}"
    if _is_uneven(_errors(prediction, oracle)):
        yield (
            "is far better in some parts of the file than in others, though its prompts are all drawn "
            "alike: batches may be in another order, or some rows never filled"
        )
    if prediction.size < _FEWEST_VALUES or _follows_queries(prediction, exported["x_query"]):
        return
    if _is_unrelated(prediction, oracle) and not _follows_responses(prediction, exported["y"]):
        yield "is unrelated to these prompts: it may be for another export, or have its rows in another order"
    if _is_unrelated(*(it - it.mean(axis=1, keepdims=True) for it in (prediction, oracle))):
        yield "is unrelated to these queries: they may be in another order, or from another export"


def _are_logits(prediction: np.ndarray, oracle: np.ndarray) -> bool:
    mended_error = _errors(special.expit(prediction), oracle).mean()
    return bool(mended_error < _MENDED_ERROR * min(_errors(prediction, oracle).mean(), oracle.var()))


def _rearrangements(prediction: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    shape = prediction.shape
    yield "transposed, or written row by row and read column by column", prediction.T.reshape(shape)
    yield "transposed and then reshaped", prediction.reshape(shape[::-1]).T
    yield "to have its rows in reverse order", prediction[::-1]
    yield "to have its queries in reverse order", prediction[:, ::-1]


def _follows_queries(prediction: np.ndarray, x_query: np.ndarray) -> bool:
    """Tell whether the answers are a function of these queries, as even an untrained network's are."""
    threshold = -special.ndtri(special.ndtr(-_RELATED) / x_query.shape[2])
    trends = (_correlation(prediction, coordinate) for coordinate in np.moveaxis(x_query, -1, 0))
    if any(abs(correlation) > threshold * se for correlation, se in trends):
        return True
    # In a random order, the answers at neighbouring queries differ as much as any two do.
    roughness = []
    for answers, points in zip(prediction[:_SCANNED, :_SCANNED], x_query[:_SCANNED, :_SCANNED], strict=True):
        if len(answers) > 2 and np.ptp(answers):
            gaps = distance.cdist(points, points)
            np.fill_diagonal(gaps, np.inf)
            roughness.append(
                np.mean((answers - answers[gaps.argmin(axis=1)]) ** 2) / (2 * answers.var(ddof=1))
            )
    if len(roughness) < _FEWEST_TASKS:
        return False
    return bool(1 - np.mean(roughness) > _RELATED * np.std(roughness, ddof=1) / np.sqrt(len(roughness)))


def _follows_responses(prediction: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether the answers go with the mean response of their own prompts."""
    if not y.size:
        return False
    correlation, se = _correlation(prediction, y.mean(axis=1, keepdims=True))
    return abs(correlation) > _RELATED * se


def _is_unrelated(prediction: np.ndarray, oracle: np.ndarray) -> bool:
    """Tell whether predictions are spread like good ones, yet clearly do not follow the oracle."""
    if not _spread(oracle) / _LIKE_SIZE < _spread(prediction) < _spread(oracle) * _LIKE_SIZE:
        return False
    correlation, se = _correlation(prediction, oracle)
    return abs(correlation) <= _RELATED * se and abs(correlation) + 2 * se < _WEAK_CORRELATION


def _correlation(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the correlation of two arrays [tasks, queries], and its standard error over the tasks."""
    products = (_standardised(first) * _standardised(second)).mean(axis=1)
    return float(products.mean()), float(products.std(ddof=1) / np.sqrt(len(products)))


def _standardised(values: np.ndarray) -> np.ndarray:
    # Clipped, so that a few wild predictions do not hide the rest.
    clipped = values.clip(*np.quantile(values, [0.02, 0.98]))
    return (clipped - clipped.mean()) / (clipped.std() or 1.0)


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))


def _is_uneven(errors: np.ndarray) -> bool:
    """Apply the Kruskal-Wallis test to consecutive blocks of prompts."""
    return bool(np.ptp(errors) and stats.kruskal(*np.array_split(errors, _BLOCKS)).pvalue < _FALSE_ALARM)


def _errors(prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.mean((prediction - target) ** 2, axis=1)
