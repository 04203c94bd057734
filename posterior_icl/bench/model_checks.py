"""A few calls that catch a wrongly wrapped model before it gets a plausible score."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..adapters import CausalModel, TorchModel, is_stochastic, signature_of
from ..oracle import PosteriorMean
from ..priors import Tasks
from .responses import Responses
from .scoring import Predictor, ask, naming
from .shards import Cell

_PROMPTS = 8
_FLOAT32_JITTER = 1e-4  # of the answers' size: what sums in another order can do, as on a GPU
_HALF_JITTER = 1e-2
_ALTERED_RESPONSE = 30  # times the usual one, to show through a random model's noise
_BEYOND_CHANCE = 5  # how much more a response must move a random model than asking again does
_NOTABLE_ROUNDING = 0.01  # of the noise


def check_models(models: Mapping[str, Predictor], cells: Sequence[Cell]) -> None:
    """Raise a ValueError that names the mistake, judging by the shortest and the longest prompts."""
    models = {name: model for name, model in models.items() if not isinstance(model, PosteriorMean)}
    for name, model in models.items():
        _check_signature(name, model)
    by_length = sorted(cells, key=lambda cell: cell.n)
    for cell in dict.fromkeys([by_length[0], by_length[-1]]) if models else ():
        shard = next(cell.shards())
        tasks = cell.case.prior.sample(min(shard.count, _PROMPTS), cell.n, cell.queries, stream="probes")
        for name, model in models.items():
            if not is_stochastic(model):
                _check_repeats(name, model, tasks)
            if isinstance(model, CausalModel):
                _check_causal(name, model, tasks, Responses.of(cell.case.prior))


def rounding_remarks(models: Mapping[str, Predictor], cells: Sequence[Cell]) -> dict[str, str]:
    """Return a note for each model whose adapter rounds the prompts enough for it to show."""
    noise = min(each.likelihood.noise_scale for cell in cells for each in cell.case.prior.components)
    # Labels and counts have no scale of noise.
    beside = {0: ", beside responses that have no noise", math.inf: ""}.get(
        noise, f", beside noise of {noise:g}"
    )
    notable = max(_NOTABLE_ROUNDING * noise, np.finfo(float).eps)
    remarks = {}
    for name, model in models.items():
        precision = model.precision() if isinstance(model, TorchModel) else None
        if precision and (precision.bits < 32 or precision.eps > notable):
            remarks[name] = (
                f"inputs rounded to {precision.dtype}, in steps of {precision.eps:.1g} of their size{beside}"
            )
    return remarks


def _check_signature(name: str, model: Predictor) -> None:
    signature = signature_of(model.model if type(model) is TorchModel else model)
    found = f"predictor {name!r} takes ({', '.join(signature.parameters)}), not (x, y, x_query)"
    advice = "wrap a causal model(xs, ys) in posterior_icl.adapters.CausalModel"
    if list(signature.parameters)[2:3] == ["inds"]:
        raise ValueError(f"{found}; {advice}")
    try:
        signature.bind("x", "y", "x_query")
    except TypeError:
        raise ValueError(f"{found}; {advice}, and anything else in a function") from None


def _check_repeats(name: str, model: Predictor, tasks: Tasks) -> None:
    first, second = (ask(name, model, tasks.x, tasks.y, tasks.x_query) for _ in range(2))
    if _size(first - second) > _jitter(model) * _size(first):
        raise ValueError(
            f"predictor {name!r} gave two answers to the same prompt, {_size(first - second):.2g} apart. "
            "Dropout may be on: call eval() on the network, or pass the module itself and not a function "
            "around it. If it is random on purpose, set its attribute stochastic = True"
        )


def _check_causal(name: str, model: CausalModel, tasks: Tasks, responses: Responses) -> None:
    """Change only the last response, which is at or after every position and so must move no column."""
    n = tasks.y.shape[1]
    xs = np.concatenate([tasks.x, tasks.x_query[:, :1]], axis=1)
    ys = np.concatenate([tasks.y, np.zeros((len(xs), 1))], axis=1)
    altered = ys.copy()
    if responses in (Responses.BINARY, Responses.DISCRETE):  # the model may know no other values
        altered[:, n] = max(tasks.y.max(initial=1), tasks.y_query.max())
    else:
        altered[:, n] = _ALTERED_RESPONSE * _size(tasks.y_query)
    positions = sorted({n // 2, n})
    with naming(name):
        # A column before any example may rightly be NaN.
        first, again, moved = (np.nan_to_num(model.columns(xs, it, positions)) for it in (ys, ys, altered))
    if _size(moved - first) > _BEYOND_CHANCE * _size(again - first) + _jitter(model) * _size(first):
        raise ValueError(
            f"predictor {name!r} is not causal: a prediction changed with the response at or after its own "
            "position. Column i may read only ys[:, :i]. Check the attention mask, that the output is read "
            "at the x token and not the y token, and that ys is not centred or scaled over the sequence"
        )


def _jitter(model: Predictor) -> float:
    is_half = isinstance(model, TorchModel) and model.precision().bits < 32
    return _HALF_JITTER if is_half else _FLOAT32_JITTER


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
