"""The predictors that `bench` scores."""

import threading
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

import pandas as pd

from ..adapters import as_predictor
from ..digests import content_digest
from ..oracle import PosteriorMean
from ..priors import Besov, MultiIndex, Tasks, same_distribution
from .baselines import KernelSmoother, PolynomialSeries, ProjectionPursuit
from .cases import Case
from .plan import Settings
from .scoring import (
    ORACLE,
    ORACLE_MU,
    TRANSFORMER,
    Predictor,
    Reference,
    Scores,
    informed_oracle,
    score_against,
    score_tasks,
)
from .shards import Cell
from .work import Arrays

if TYPE_CHECKING:
    from ..transformer import TransformerPredictor

# A Dask worker may have several threads, and an adapter switches its module's mode for each call.
_own_models_in_use = threading.Lock()


class Lineup:
    """A lineup holds the two oracles, the baselines, the user's models and, once added, the transformer."""

    def __init__(self, settings: Settings, cases: Sequence[Case]) -> None:
        self.settings = settings
        prior = settings.prior
        self.oracle = PosteriorMean(
            prior, tolerance=settings.tolerance, device=settings.device, seed=settings.seed
        )
        self._informed = {case: informed_oracle(self.oracle, case.prior) for case in cases}
        self._baselines: dict[str, Predictor] = {"series": PolynomialSeries(prior.dim)}
        if isinstance(prior.components[0], MultiIndex):
            self._baselines["projection"] = ProjectionPursuit(prior.dim)
        elif isinstance(prior.components[0], Besov):
            self._baselines["kernel"] = KernelSmoother(prior.dim)
        self.own = {name: as_predictor(name, model) for name, model in settings.predictors.items()}
        if taken := self.own.keys() & {ORACLE, ORACLE_MU, TRANSFORMER, *self._baselines}:
            raise ValueError(f"{taken.pop()!r} is the name of a built-in predictor; give yours another")
        self.transformer: TransformerPredictor | None = None
        self._trained_lengths = 0, 0

    def check(self, case: Case, n: int) -> None:
        """Raise LimitError if prompts of this length cannot be drawn or answered."""
        case.prior.sample(0, n)
        self.oracle.check(n)
        self._informed[case].check(n)

    def at(self, cell: Cell) -> dict[str, Predictor]:
        predictors: dict[str, Predictor] = {ORACLE: self.oracle, ORACLE_MU: self._informed[cell.case]}
        return predictors | self.own | self.transformer_at(cell.n) | self._baselines

    def answer(self, cell: Cell, tasks: Tasks) -> Arrays:
        """Score the built-in predictors, and keep the oracles' answers if the user's will need them."""
        built_in = {name: it for name, it in self.at(cell).items() if name not in self.own}
        scores, reference = score_tasks(
            tasks, built_in, self.settings.prior.bound, self.settings.density, self._informed[cell.case]
        )
        return scores | vars(reference) if self.own else scores

    def finish(self, cell: Cell, tasks: Tasks, answered: Arrays) -> Scores:
        """Add the scores of the user's predictors to what `answer` gave, now or in an earlier run."""
        if self.own:
            reference = Reference(**{field.name: answered[field.name] for field in fields(Reference)})
            with _own_models_in_use:
                own = score_against(
                    reference, tasks, self.own, self.settings.prior.bound, self.settings.density
                )
            answered = answered | own
        return {name: answered[name] for name in self.at(cell)}

    def transformer_at(self, n: int) -> dict[str, Predictor]:
        """Return the transformer by name, if there is one and it is to be scored at this length."""
        if self.transformer is None:
            return {}
        shortest, longest = self.transformer.lengths
        return {TRANSFORMER: self.transformer} if shortest <= n <= longest else {}

    def add_transformer(self, cells: Sequence[Cell], progress: bool) -> list[str]:
        """Load or train the transformer, and return what a reader of its scores has to know."""
        from ..transformer import load_transformer, transformer_for  # imports torch

        prior = self.settings.prior
        path = self.settings.model
        device = self.settings.device
        model = transformer_for(prior, device, progress) if path is None else load_transformer(path, device)
        if model.prior.dim != prior.dim:
            raise ValueError(f"{path} takes inputs of dimension {model.prior.dim}, not {prior.dim}")
        self.transformer = model
        notes = []
        if not same_distribution(model.prior, prior):
            notes.append(f"The transformer was trained on another prior: {model.prior!r}.")
        shortest, longest = self._trained_lengths = model.lengths
        # Softmax attention between all the examples of a long prompt would take hours.
        extrapolates = self.settings.extrapolate or model.network.architecture.kind == "linear"
        if not all(shortest <= cell.n <= longest for cell in cells):
            elsewhere = "extrapolates" if extrapolates else "is not scored"
            notes.append(
                f"The transformer was trained for n = {shortest} to {longest}; elsewhere it {elsewhere}."
            )
        if extrapolates:  # the note stands in for a warning on every call
            model.lengths = 0, max(cell.n for cell in cells)
        return notes

    def with_extrapolation(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add a column that marks the transformer's rows at any n outside its training."""
        is_trained = table["n"].between(*self._trained_lengths)
        return table.assign(extrapolated=(table["predictor"] == TRANSFORMER) & ~is_trained)

    def transformer_fingerprint(self) -> str | None:
        """Return a digest of the weights, so that two models are never mixed in one run."""
        if self.transformer is None:
            return None
        tensors = self.transformer.network.state_dict().values()
        return content_digest(it.cpu().numpy() for it in tensors)
