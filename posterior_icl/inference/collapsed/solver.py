"""The solver of priors that are Gaussian once a few latents are known."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..nodes import log_sums, pool_nodes
from ..quadrature.lattice import ACCURACY, MAX_AXES, Lattice, integrate, smooth_draws
from ..search import Found, search, search_start
from ..smc import Particles
from ..solver import REPLICATES, Batch, Conditioned, Diagnostics, GaussianMixture, Solver
from .fit import CollapsedFit
from .model import GaussianModel

_NODES_PER_AXIS = 12  # that a lattice usually has
_NODE_STATE = 32  # values that a lattice holds for one node
_FIRST_PARTICLES = 0.32  # in a replicate, times 1 / tolerance²; most of the variance needs no sampling
_FEWEST_PARTICLES = 32
_PARTICLES_PER_LATENT = 4
_KEPT_PER_PARTICLE = 4  # draws in the final sample, roughly
_WITNESS_DRAWS = 2**12, 2**15  # fewer than usual: each is dearer, and the weights no longer have to fit


class _Nodes(NamedTuple):
    """The N weighted latents that stand for the posteriors of a batch, in the order of `groups`."""

    groups: np.ndarray  # the prompt times the number of runs, plus the run
    z: np.ndarray
    log_weights: np.ndarray
    log_evidence: np.ndarray  # [B, R]
    diagnostics: Diagnostics
    draw: Callable[[int, int, np.random.Generator], np.ndarray]  # so many latents from one prompt's posterior


class CollapsedSolver(Solver):
    """Integrates over the latents of a `model`: by quadrature if it can, or else by sampling."""

    def __init__(self, prior: Any, tolerance: float, model: type[GaussianModel]) -> None:
        super().__init__(prior, tolerance)
        self._model = model
        self._latents = model.latents(prior)
        if not model.is_on_lattice(prior):
            vars(self).update(is_exact=False, evidence_slack=2.0, prompts_per_thread=1)

    def check(self, n: int) -> None:
        self.prior.check_length(n)
        self._model.check_length(n)

    def draws(self, refinement: int) -> int:
        if self.is_exact:
            return 0
        wanted = 2 * math.ceil(_FIRST_PARTICLES / 2 / self.tolerance**2)
        return (
            REPLICATES * max(_FEWEST_PARTICLES, wanted, _PARTICLES_PER_LATENT * self._latents)
            << refinement // 2
        )

    def values_per_prompt(self, plan: Any, n: int, points: int, refinement: int) -> int:
        nodes = _KEPT_PER_PARTICLE * self.draws(refinement) or _NODES_PER_AXIS**self._latents
        return nodes * (_NODE_STATE + 2 * points) + n * self.prior.dim

    def condition(self, batch: Batch, refinement: int) -> Conditioned:
        model = self._model(self.prior, batch)
        nodes = self._by_quadrature(model) if self.is_exact else self._by_sampling(batch, refinement)
        prompts, runs = nodes.log_evidence.shape
        rows = nodes.groups // runs
        model.check(rows, nodes.z, nodes.log_weights - log_sums(rows, nodes.log_weights, prompts)[rows])
        means, variances = model.all_moments(rows, nodes.z, batch.x_query)
        _, mean, variance = pool_nodes(nodes.groups, nodes.log_weights, means, variances, runs, prompts)

        def distribution(row: int) -> list[GaussianMixture]:
            own = slice(*rows.searchsorted([row, row + 1]))
            return list(self._mixtures(model, row, nodes.z[own], nodes.log_weights[own], nodes.draw))

        return Conditioned(
            nodes.log_evidence[:, None], mean[:, None], variance[:, None], nodes.diagnostics, distribution
        )

    def _lattice(self, model: GaussianModel, extra_halvings: int = 0) -> Lattice:
        accuracy = ACCURACY * self.tolerance**2
        return integrate(
            model.log_evidences, self.prior.hyperpriors, len(model.batch.y), accuracy, extra_halvings
        )

    def _by_quadrature(self, model: GaussianModel) -> _Nodes:
        lattice = self._lattice(model)
        log_evidence = log_sums(lattice.rows, lattice.log_weights, len(model.batch.y))

        @cache
        def fine_lattice(row: int) -> Lattice:
            own = self._model(self.prior, model.batch[np.array([row])])
            return self._lattice(own, extra_halvings=1 if self._latents == MAX_AXES else 2)

        def draw(row: int, count: int, rng: np.random.Generator) -> np.ndarray:
            return smooth_draws(fine_lattice(row), count, rng)

        kept = (values[lattice.is_relevant] for values in (lattice.rows, lattice.z, lattice.log_weights))
        return _Nodes(*kept, log_evidence[:, None], Diagnostics(), draw)  # type: ignore[call-arg]

    def _by_sampling(self, batch: Batch, refinement: int) -> _Nodes:
        prompts = range(len(batch.y))
        found = batch.backend.map_jobs(partial(self._search, batch, refinement), prompts)
        samples, missed_shares = zip(*found, strict=True)
        log_evidence = np.array([log_sums(it.runs, it.log_weights, REPLICATES) for it in samples])
        ess = np.array([Particles(it.log_weights).ess if len(it) else 1.0 for it in samples])

        def draw(row: int, count: int, rng: np.random.Generator) -> np.ndarray:
            return rng.choice(samples[row].z, count, p=Particles(samples[row].log_weights).weights)

        return _Nodes(
            np.concatenate([row * REPLICATES + it.runs for row, it in enumerate(samples)]),
            np.concatenate([it.z for it in samples]),
            np.concatenate([it.log_weights for it in samples]),
            log_evidence + math.log(REPLICATES),
            Diagnostics(ess[:, None], np.array(missed_shares)[:, None]),
            draw,
        )

    def _search(self, batch: Batch, refinement: int, row: int) -> Found:
        """Return one prompt's sample, replicate after replicate, and the share that it may have missed."""
        prompt, witness_key, rng = search_start(batch, row, refinement)
        fit = CollapsedFit(self._model, self.prior, prompt)
        particles = self.draws(refinement)
        fewest, most = _WITNESS_DRAWS
        witness_draws = fewest, fewest if self._model.is_smooth(self.prior) else most
        sample, missed_share = search(fit, particles, refinement, witness_key, rng, witness_draws)  # type: ignore[arg-type]
        return Found(sample[sample.runs.argsort(kind="stable")], missed_share)

    def _mixtures(
        self, model: GaussianModel, row: int, z: np.ndarray, log_weights: np.ndarray, draw: Any
    ) -> Iterator[GaussianMixture]:
        """Yield one prompt's nodes, in a mixture for each value of the noise."""
        hyperpriors = self.prior.hyperpriors

        def moments(own: np.ndarray, chosen: np.ndarray, x: np.ndarray) -> Any:
            points = np.broadcast_to(x, (row + 1, *x.shape))
            return model.all_moments(np.full(len(chosen), row), own[chosen], points)

        def root(own: np.ndarray, node: int, x: np.ndarray) -> np.ndarray:
            return model.root(row, own[node, None], x)

        def settings(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            return hyperpriors.drawn(draw(row, count, rng))

        noises = hyperpriors.values("noise", z)
        for noise in np.unique(noises).tolist():
            is_own = noises == noise
            functions = partial(moments, z[is_own]), partial(root, z[is_own])
            yield GaussianMixture(log_weights[is_own], *functions, noise=noise, settings=settings)
