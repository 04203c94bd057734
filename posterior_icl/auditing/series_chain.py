"""Reversible chains for the wavelet priors, and for mixtures of those that share a basis.

The state is a component, a frame of directions, and the leading coefficients s, each scaled to [-1, 1]. The
other coefficients keep their true values, which can only lower the bound. Given the component and the frame,
a Gaussian prior of the same variance would make the posterior s = root (shift + e), with e ~ N(0, I). One
move redraws coordinates of e. The other changes the component or the frame, and keeps e.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..inference import uniforms
from ..kernels import HOST
from ..kernels.compiling import kernel
from ..kernels.numba_backend import series_values
from ..priors.wavelet.features import Terms, project

CHAINS = 8

_PRECISION = 3.0  # of the Gaussian that has the variance of a uniform on [-1, 1]
_FROZEN_SHARE = 0.01  # of the typical risk, that the coefficients which stay may hold
_MOST_TERMS = 256
_MOST_TERMS_WITH_FRAMES = 64  # since each step then factorises them for every chain
_STEP_COST = 2  # one step here counts as so many of a latent chain's
_SWEEPS = 0.25  # the share of the steps that redraw coefficients
_SWITCHES = 0.25  # the share of the other steps that try another component, if there is a frame to turn
_SMALLEST_TURN = 0.5  # times noise / (scale √n), which is about what the examples leave open of an angle


class _Fit(NamedTuple):
    root: np.ndarray  # [M, K, K], upper triangular
    shift: np.ndarray  # [M, K]
    log_mass: np.ndarray  # [M], the component's weight times its evidence under the Gaussian prior

    def take(self, rows: np.ndarray) -> "_Fit":
        return _Fit(*(each[rows] for each in self))

    def coefficients(self, e: np.ndarray) -> np.ndarray:
        return (self.root @ (self.shift + e)[..., None])[..., 0]

    def log_density(self, e: np.ndarray) -> np.ndarray:
        """Return the log posterior, less the term in e alone. It swaps the Gaussian prior for the uniform."""
        s = self.coefficients(e)
        return np.where(np.abs(s).max(axis=1) <= 1, self.log_mass + _PRECISION / 2 * np.vecdot(s, s), -np.inf)


class SeriesChain:
    """These chains move within and between truncated wavelet priors, on prompts of `n` examples."""

    def __init__(self, components: Sequence[Any], weights: np.ndarray, n: int) -> None:
        self._components = components
        self._basis = components[0].series.basis
        self._depth = max(each.depth for each in components)
        self._noises = np.array([each.noise for each in components])
        self._log_scales = np.log(weights) - n * np.log(self._noises)
        self._smallest_turn = min(_SMALLEST_TURN * each.noise / each.scale for each in components)
        self._smallest_turn = min(self._smallest_turn / np.sqrt(n + 1), 1)
        # A coefficient is centre + width × s. A shallower component has no width on the deeper levels.
        self._centres, self._widths = np.zeros((2, len(components), self._basis.count(self._depth)))
        for each, centres, widths in zip(components, self._centres, self._widths, strict=True):
            low, high = each.series.ranges(each.depth) * each.series.amplitudes(each.depth)
            centres[: len(low)] = (high + low) / 2
            widths[: len(low)] = (high - low) / 2
        self._leading = self._choose_leading(n)
        self._terms = Terms(self._basis, self._depth, self._leading, self._depth)

    def _choose_leading(self, n: int) -> np.ndarray:
        risks = np.array([each.series.typical_risk(n, each.noise) for each in self._components])
        variances = self._widths**2 / _PRECISION * self._basis.squared_norms(self._depth)
        shares = (variances / risks[:, None]).max(axis=0)
        smallest_first = shares.argsort()
        frozen = min(int(shares[smallest_first].cumsum().searchsorted(_FROZEN_SHARE)), len(shares) - 1)
        has_frames = self._components[0].directions(np.zeros(1, dtype=np.int64)) is not None
        return np.sort(smallest_first[frozen:][-(_MOST_TERMS_WITH_FRAMES if has_frames else _MOST_TERMS) :])

    def run(
        self, prompt: Sequence[np.ndarray], member: int, key: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return g at the queries, [1 + chains, q], for the task of this `key` [1] and each chain's end."""
        x, y, x_query = prompt
        truth = 2 * uniforms(key, self._widths.shape[1]) - 1
        frame = self._components[member].directions(key)
        members = np.full(1 + CHAINS, member)
        frames = None if frame is None else np.repeat(frame, 1 + CHAINS, axis=0)
        s = np.repeat(truth, 1 + CHAINS, axis=0)
        s[1:, self._leading] = self._walk(
            x, y, truth[0], members[1:], None if frames is None else frames[1:], steps // _STEP_COST, rng
        )
        return self._values(self._translates(members, s), _arguments(x_query, frames, len(s)))

    def _walk(
        self,
        x: np.ndarray,
        y: np.ndarray,
        truth: np.ndarray,
        members: np.ndarray,
        frames: np.ndarray | None,
        steps: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Move the `members` and the `frames` in place, and return the leading coefficients at the end."""
        everyone = np.arange(len(self._components))
        frozen = truth.copy()
        frozen[self._leading] = 0
        offsets = self._translates(everyone, frozen)
        fixed = (
            self._fit(everyone, _arguments(x, None, len(everyone)), y, offsets) if frames is None else None
        )

        def fit_of(members: np.ndarray, frames: np.ndarray | None) -> _Fit:
            return fixed.take(members) if fixed else self._fit(members, project(x, frames), y, offsets)

        fit = fit_of(members, frames)
        e = np.linalg.solve(fit.root, truth[self._leading]) - fit.shift
        for _ in range(steps):
            if rng.random() < _SWEEPS:
                _redraw(e, fit.coefficients(e), np.ascontiguousarray(fit.root.mT), rng)
                continue
            if frames is None and len(everyone) == 1:
                continue
            is_switch = frames is None or (len(everyone) > 1 and rng.random() < _SWITCHES)
            new_members = rng.choice(everyone, CHAINS) if is_switch else members
            new_frames = frames if frames is None or is_switch else self._turned(frames, rng)
            new_fit = fit_of(new_members, new_frames)
            accepted = new_fit.log_density(e) > fit.log_density(e) - rng.standard_exponential(CHAINS)
            for present, new in zip(
                (members, frames, *fit), (new_members, new_frames, *new_fit), strict=True
            ):
                if present is not None and new is not None:
                    present[accepted] = new[accepted]
        return fit.coefficients(e)

    def _fit(self, members: np.ndarray, t: np.ndarray, y: np.ndarray, offsets: np.ndarray) -> _Fit:
        """Regress on the leading terms at arguments t [M, n, p], less each member's frozen part."""
        noises = self._noises[members, None]
        residuals = (y - self._values(offsets[members], t)) / noises
        gram, moment = self._terms.sums_of_products(HOST, t, residuals[..., None])
        scales = self._widths[:, self._leading][members] / noises
        factor = HOST.cholesky(gram * scales[:, None] * scales[..., None], np.full_like(scales, _PRECISION))
        root = HOST.invert_upper(factor)
        shift = ((scales * moment[..., 0])[:, None] @ root)[:, 0]
        squares = np.vecdot(residuals, residuals) - np.vecdot(shift, shift)
        return _Fit(
            root, shift, self._log_scales[members] - squares / 2 + np.log(root.diagonal(0, 1, 2)).sum(1)
        )

    def _turned(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Apply random rotations, each as likely as its inverse, by Cayley's transform of a skew matrix."""
        dim = frames.shape[1]
        entries = rng.standard_normal((CHAINS, dim, dim)) * self._smallest_turn ** rng.random((CHAINS, 1, 1))
        skew = (entries - entries.mT) / np.sqrt(2 * dim)
        return np.linalg.solve(np.eye(dim) - skew, frames + skew @ frames)

    def _translates(self, members: np.ndarray, s: np.ndarray) -> np.ndarray:
        return self._basis.synthesise((self._centres[members] + self._widths[members] * s).T, self._depth).T

    def _values(self, translates: np.ndarray, t: np.ndarray) -> np.ndarray:
        return series_values(translates, t, self._basis.axis.table, self._depth)


def _arguments(x: np.ndarray, frames: np.ndarray | None, count: int) -> np.ndarray:
    return np.repeat(x[None], count, axis=0) if frames is None else project(x, frames)


@kernel
def _redraw(e: np.ndarray, s: np.ndarray, directions: np.ndarray, rng: np.random.Generator) -> None:
    """Slice-sample random coordinates of e [M, K] in place. Coordinate j moves s along `directions[:, j]`."""
    chains, terms = e.shape
    for chain in range(chains):
        for _ in range(terms):
            chosen = int(rng.random() * terms)
            direction = directions[chain, chosen, : chosen + 1]
            # The log density of a step t is slope t - curvature t² / 2, while s stays in the box.
            slope = -e[chain, chosen]
            curvature = 1.0
            low = -np.inf
            high = np.inf
            for term, rate in enumerate(direction):
                slope += _PRECISION * s[chain, term] * rate
                curvature -= _PRECISION * rate * rate
                if rate != 0:
                    low = max(low, (-np.sign(rate) - s[chain, term]) / rate)
                    high = min(high, (np.sign(rate) - s[chain, term]) / rate)
            step = _slice_step(slope, curvature, min(low, 0.0), max(high, 0.0), rng)
            e[chain, chosen] += step
            for term, rate in enumerate(direction):
                s[chain, term] += step * rate


@kernel
def _slice_step(slope: float, curvature: float, low: float, high: float, rng: np.random.Generator) -> float:
    """Take one step of Neal's slice sampler from 0, by shrinking the interval."""
    level = -rng.standard_exponential()
    while True:
        step = low + (high - low) * rng.random()
        if not step * (slope - curvature * step / 2) < level:
            return step
        if step < 0:
            low = step
        else:
            high = step
