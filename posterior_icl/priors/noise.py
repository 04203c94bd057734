"""The distribution of y - g(x)."""

import math
from dataclasses import dataclass

import numpy as np

NOISE_FAMILIES = ("gaussian", "laplace", "student-t")


def ordinary_residual(n: int) -> float:
    """A squared residual, in units of Gaussian noise, that a prompt from the prior seldom passes."""
    return n + 4 * math.sqrt(n) + 8


@dataclass(frozen=True)
class Noise:
    """`scale` is as in SciPy: the standard deviation only for the Gaussian."""

    scale: float
    family: str = "gaussian"
    df: float = math.inf

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.family == "gaussian":
            return self.scale * rng.standard_normal(shape)
        return self.scale * (
            rng.laplace(size=shape) if self.family == "laplace" else rng.standard_t(self.df, shape)
        )

    @property
    def log_peak(self) -> float:
        """The log density at zero."""
        if self.family == "student-t":
            ratio = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2)
            return ratio - math.log(math.sqrt(math.pi * self.df) * self.scale)
        return -math.log((2 if self.family == "laplace" else math.sqrt(math.tau)) * self.scale)

    def misfit(self, residuals: np.ndarray) -> np.ndarray:
        """How far the log density falls short of `log_peak`, summed over the last axis."""
        if self.family == "gaussian":
            return np.einsum("...i,...i->...", residuals, residuals) * (0.5 / self.scale**2)
        if self.family == "laplace":
            return np.einsum("...i->...", np.abs(residuals)) / self.scale
        terms = np.log(1 + np.square(residuals) * (1 / (self.df * self.scale**2)))
        return np.einsum("...i->...", terms) * ((self.df + 1) / 2)

    def ordinary_misfit(self, n: int) -> float:
        """What n draws of the noise itself seldom pass."""
        mean = {"gaussian": 0.5, "laplace": 1.0}.get(self.family, 0.5 + 1 / self.df)
        return mean * ordinary_residual(n)

    def log_density(self, residuals: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Of the noise plus a Gaussian with these variances, which only Gaussian noise is ever given."""
        if self.family != "gaussian":
            return self.log_peak - self.misfit(residuals[..., None])
        variances = variances + self.scale**2
        return -0.5 * (residuals**2 / variances + np.log(math.tau * variances))

    def mixing_variances(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Each family is a Gaussian of random variance. These are draws of that variance."""
        if self.family == "student-t":
            return self.scale**2 * self.df / rng.chisquare(self.df, count)
        return self.scale**2 * (rng.exponential(2, count) if self.family == "laplace" else np.ones(count))
