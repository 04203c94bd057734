"""Hyperpriors: settings of a prior that each task draws for itself."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr

from .checks import positive
from .kernels.compiling import kernel

LARGEST_LATENT = 8.0  # past which a normal tail is under 1e-15

_LATENTS, _SPACING = np.linspace(-LARGEST_LATENT, LARGEST_LATENT, 2**11 + 1, retstep=True)
_EXTREMES = 1e-100, 1e100  # of a setting, so that its square is still a positive number
_VARIANCE_POWERS = {
    "noise": 2,
    "scale": 2,
    "lengthscale": -4,
}  # about how fast a posterior variance grows with each


class Hyperprior:
    """The distribution of a positive setting, as an increasing function of a standard normal latent.

    Tasks and the oracle share one table of its quantiles, since SciPy takes a microsecond or more for each.
    """

    def __init__(self, setting: str, distribution: Any) -> None:
        if hasattr(distribution, "pmf") and not np.isfinite(getattr(distribution, "pdf", np.log)(np.inf)):
            raise ValueError(f"{setting} takes a continuous distribution; for a few values, use a Mixture")
        try:
            least = distribution.support()[0]
        except TypeError as error:
            raise ValueError(f"the distribution of {setting} lacks its parameters") from error
        if np.ndim(least):
            raise ValueError(
                f"the distribution of {setting} must have one number for each parameter. For a "
                "lengthscale on each coordinate, give a list of distributions"
            )
        values = _quantiles(distribution)
        if not (least >= 0 and (values >= 0).all()):
            raise ValueError(f"{setting} must be above 0, but its distribution starts at {least:g}")
        self.distribution = distribution
        self.name = _name(distribution)
        self.log_values = np.log(np.clip(values, *_EXTREMES))

    def __call__(self, z: Any) -> Any:
        """Return the setting at standard normal latents."""
        return np.exp(self.log(z))

    def log(self, z: Any) -> Any:
        """Return the log of the setting."""
        latents = np.array(z, dtype=float)
        _interpolate(self.log_values, latents.reshape(-1))
        return latents

    def __repr__(self) -> str:
        return self.name or type(self.distribution).__name__


@kernel
def _interpolate(table: np.ndarray, z: np.ndarray) -> None:
    """Replace each latent by the table's value there. `np.interp` would search, at ten times the cost."""
    for index in range(len(z)):
        position = (min(max(z[index], -LARGEST_LATENT), LARGEST_LATENT) + LARGEST_LATENT) / _SPACING
        cell = min(int(position), len(table) - 2)
        z[index] = table[cell] + (position - cell) * (table[cell + 1] - table[cell])


def _quantiles(distribution: Any) -> np.ndarray:
    """Return the values at the `_LATENTS`, each from its own tail, where probabilities keep their digits."""
    lower, upper = np.split(_LATENTS, [len(_LATENTS) // 2])
    if hasattr(distribution, "icdf"):  # SciPy's newer random variables, such as `Uniform`
        return np.concatenate([distribution.icdf(ndtr(lower)), distribution.iccdf(ndtr(-upper))])
    return np.concatenate([distribution.ppf(ndtr(lower)), distribution.isf(ndtr(-upper))])


def _name(distribution: Any) -> str:
    """Return the call that makes a distribution of `scipy.stats`, however it was written, or else nothing."""
    from scipy import stats  # half a second, which whoever has a distribution has already paid

    if not hasattr(distribution, "dist"):
        return ""
    family: Any = distribution.dist
    if not isinstance(getattr(stats, family.name, None), type(family)):
        return ""
    keywords = [*re.findall(r"\w+", family.shapes or ""), "loc", "scale"]
    given = dict(zip(keywords, distribution.args, strict=False)) | distribution.kwds
    defaults = {"loc": 0, "scale": 1}
    used = [it for it in keywords if it in given and given[it] != defaults.get(it)]
    return f"{family.name}({', '.join(f'{it}={float(given[it])!r}' for it in used)})"


def named_distribution(name: str) -> Any:
    """Return the distribution that has this `Hyperprior.name`, or None for any other text."""
    from scipy import stats

    call = re.fullmatch(r"(\w+)\((.*)\)", name)
    family = getattr(stats, call[1], None) if call else None
    if not call or not isinstance(family, stats.rv_continuous):
        return None
    return family(**{keyword: float(value) for keyword, value in re.findall(r"(\w+)=([^,]+)", call[2])})


def is_distribution(value: Any) -> bool:
    return hasattr(value, "isf") or hasattr(value, "iccdf")


def positive_or_random(name: str, value: Any) -> Any:
    """Return a number above 0, or the `Hyperprior` of a SciPy distribution."""
    if isinstance(value, Hyperprior):
        return value
    return Hyperprior(name, value) if is_distribution(value) else positive(name, value)


def checked_noise(noise: Any, may_be_zero: bool = False) -> Any:
    """Return a prior's `noise` as a number or a `Hyperprior`."""
    if may_be_zero and np.ndim(noise) == 0 and not isinstance(noise, bool) and noise == 0:
        return 0.0
    return positive_or_random("noise", noise)


def at_latent(setting: Any, z: float) -> float:
    """Return a fixed setting itself, or a random one at this latent, where 0 gives the median."""
    return float(setting(z)) if isinstance(setting, Hyperprior) else setting


class Hyperpriors:
    """The random ones among a prior's `settings`, as a function of k standard normal latents.

    A setting with a value for each coordinate is a tuple, and has a latent for each random entry.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._latents = [
            (name, entry)
            for name, setting in settings.items()
            for entry in (setting if isinstance(setting, tuple) else [setting])
            if isinstance(entry, Hyperprior)
        ]
        self.names = [name for name, _ in self._latents]

    def __len__(self) -> int:
        return len(self._latents)

    def values(self, name: str, z: np.ndarray) -> np.ndarray:
        """Return a setting, fixed or random, at latents [N, k or more]: [N], or [N, entries] for a tuple."""
        setting = self._settings[name]
        columns = (z[:, position] for position, owner in enumerate(self.names) if owner == name)
        entries = [
            entry(next(columns)) if isinstance(entry, Hyperprior) else np.full(len(z), entry)
            for entry in (setting if isinstance(setting, tuple) else [setting])
        ]
        return np.stack(entries, axis=1) if isinstance(setting, tuple) else entries[0]

    def drawn(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `values` of each setting that is random."""
        return {name: self.values(name, z) for name in dict.fromkeys(self.names)}

    @property
    def log_slopes(self) -> np.ndarray:
        """How fast the log of its setting grows with each latent, over the middle two thirds: [k]."""
        return np.array([(entry.log(1.0) - entry.log(-1.0)) / 2 + 1e-9 for _, entry in self._latents])

    def log_spreads(self, z: np.ndarray) -> np.ndarray:
        """Return about how much each of the latents [N, k] can add to the log of a posterior variance."""
        spreads = np.empty(z.shape)
        for axis, (name, entry) in enumerate(self._latents):
            spreads[:, axis] = _VARIANCE_POWERS.get(name, 0) * entry.log(z[:, axis])
        return spreads
