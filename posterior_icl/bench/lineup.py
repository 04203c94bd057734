"""The predictors that `bench` scores."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..adapters import as_predictor
from ..oracle import PosteriorMean
from ..priors import Besov, MultiIndex, same_distribution
from ..priors.inputs import fingerprint
from .baselines import KernelSmoother, PolynomialSeries, ProjectionPursuit
from .cases import Case
from .plan import Settings
from .scoring import ORACLE, ORACLE_MU, TRANSFORMER, Predictor, Scores, ask, score_tasks
from .shards import Cell, Shard

if TYPE_CHECKING:
    from ..transformer import TransformerPredictor


class Lineup:
    """The two oracles, the baselines, the user's predictors and, once it is added, the transformer."""

    def __init__(self, settings: Settings, cases: Sequence[Case]) -> None:
        self.settings, prior = settings, settings.prior
        self.oracle = PosteriorMean(
            prior, tolerance=settings.tolerance, device=settings.device, seed=settings.seed
        )
        self._informed = {case: self._informed_oracle(case) for case in cases}
        self._baselines: dict[str, Predictor] = {"series": PolynomialSeries(prior.dim)}
        if isinstance(prior.components[0], MultiIndex):
            self._baselines["projection"] = ProjectionPursuit(prior.dim)
        elif isinstance(prior.components[0], Besov):
            self._baselines["kernel"] = KernelSmoother(prior.dim)
        self._own = {name: as_predictor(name, model) for name, model in settings.predictors.items()}
        if taken := self._own.keys() & {ORACLE, ORACLE_MU, TRANSFORMER, *self._baselines}:
            raise ValueError(f"{taken.pop()!r} is the name of a built-in predictor; give yours another")
        self.transformer: TransformerPredictor | None = None

    def _informed_oracle(self, case: Case) -> PosteriorMean:
        settings = self.settings
        if same_distribution(case.prior, settings.prior):
            return self.oracle
        # With the oracle's seed, their Monte Carlo errors would partly cancel in the distance.
        seed = settings.seed + 1
        return PosteriorMean(case.prior, tolerance=settings.tolerance, device=settings.device, seed=seed)

    def check(self, case: Case, n: int) -> None:
        """Raise LimitError if prompts of this length cannot be drawn or answered."""
        case.prior.sample(0, n)
        self.oracle.check(n)
        self._informed[case].check(n)

    def at(self, cell: Cell) -> dict[str, Predictor]:
        predictors: dict[str, Predictor] = {ORACLE: self.oracle, ORACLE_MU: self._informed[cell.case]}
        return predictors | self._own | self.transformer_at(cell.n) | self._baselines

    def score(self, shard: Shard) -> Scores:
        return score_tasks(
            shard.sample(), self.at(shard.cell), self.settings.prior.bound, self.settings.density
        )

    def own_fingerprints(self, cell: Cell) -> dict[str, str]:
        """Of each user's predictor's answers, so that two models are never mixed in one run."""
        tasks = Shard(cell, 0, 3).sample()
        return {
            name: fingerprint(ask(name, it, tasks.x, tasks.y, tasks.x_query))
            for name, it in self._own.items()
        }

    def transformer_at(self, n: int) -> dict[str, Predictor]:
        """The transformer by name, if there is one and it is to be scored at this length."""
        if self.transformer is None:
            return {}
        shortest, longest = self.transformer.lengths
        return (
            {TRANSFORMER: self.transformer} if self.settings.extrapolate or shortest <= n <= longest else {}
        )

    def add_transformer(self, cells: Sequence[Cell], progress: bool) -> list[str]:
        """Load or train the transformer. Returns what a reader of its scores has to know."""
        from ..transformer import load_transformer, transformer_for  # imports torch

        prior, path, device = self.settings.prior, self.settings.model, self.settings.device
        model = transformer_for(prior, device, progress) if path is None else load_transformer(path, device)
        if model.prior.dim != prior.dim:
            raise ValueError(f"{path} takes inputs of dimension {model.prior.dim}, not {prior.dim}")
        self.transformer = model
        notes = []
        if not same_distribution(model.prior, prior):
            notes.append(f"The transformer was trained on another prior: {model.prior!r}.")
        shortest, longest = model.lengths
        if not all(shortest <= cell.n <= longest for cell in cells):
            elsewhere = "extrapolates" if self.settings.extrapolate else "is not scored"
            notes.append(
                f"The transformer was trained for n = {shortest} to {longest}; elsewhere it {elsewhere}."
            )
        return notes

    def transformer_fingerprint(self) -> str | None:
        """Changes with the weights, so that two models are never mixed in one run."""
        if self.transformer is None:
            return None
        tensors = self.transformer.network.state_dict().values()
        return hashlib.sha256(b"".join(it.cpu().numpy().tobytes() for it in tensors)).hexdigest()[:16]
