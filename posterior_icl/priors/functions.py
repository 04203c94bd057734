"""Drawn regression functions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels.numba_backend import series_values
from ..prompts import as_finite, like
from ..wavelets import TensorBasis

if TYPE_CHECKING:
    from .base import Prior


def project(x: Any, directions: Any) -> Any:
    """(Uᵀx + 1)/2 of equation (10), for x [..., P, d] and U [..., d, p]."""
    return (x @ directions + 1) / 2


@dataclass(frozen=True)
class Draws:
    """Functions from one component of a prior."""

    basis: TensorBasis
    depth: int
    coefficients: np.ndarray  # of the translates, [M, translates^p]
    directions: np.ndarray | None  # [M, d, p]; None where x itself is the argument

    def __len__(self) -> int:
        return len(self.coefficients)

    def __getitem__(self, rows: Any) -> "Draws":
        directions = None if self.directions is None else self.directions[rows]
        return Draws(self.basis, self.depth, self.coefficients[rows], directions)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Each function at its own points: [M, P, d] to [M, P]."""
        t = x if self.directions is None else project(x, self.directions)
        return series_values(self.coefficients, t, self.basis.axis.table, self.depth)


@dataclass(frozen=True)
class Functions:
    """Independent draws from a prior. Call them at points, or give them to `PosteriorMean` as `draws`."""

    prior: "Prior"
    component: np.ndarray  # [M]
    groups: tuple[Any, ...]  # by component, each in the order of `component`

    def __len__(self) -> int:
        return len(self.component)

    def __getitem__(self, rows: slice) -> "Functions":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(f"functions take a slice such as [2:5], not {rows!r}")
        component = self.component[rows]
        before, inside = (
            np.bincount(part, minlength=len(self.groups))
            for part in (self.component[: rows.indices(len(self))[0]], component)
        )
        groups = (
            draws[skip : skip + count] for draws, skip, count in zip(self.groups, before, inside, strict=True)
        )
        return Functions(self.prior, component, tuple(groups))

    def __call__(self, x: Any) -> Any:
        """Values [M, P] at shared points [P, d] (or [P] when d = 1), or at points [M, P, d] of their own."""
        points, dim = as_finite("x", x), self.prior.dim
        if dim == 1 and points.ndim == 1:
            points = points[:, None]
        if (
            points.ndim not in (2, 3)
            or points.shape[-1] != dim
            or points.shape[:-2] not in ((), (len(self),))
        ):
            raise ValueError(f"expected x [P, {dim}] or [{len(self)}, P, {dim}]; got {list(np.shape(x))}")
        self.prior.check_inputs("x", points)
        values = np.empty((len(self), points.shape[-2]))
        for index, draws in enumerate(self.groups):
            rows = self.component == index
            own = points[rows] if points.ndim == 3 else np.broadcast_to(points, (len(draws), *points.shape))
            values[rows] = draws(own)
        return like(x, values)
