"""Elementwise functions that take torch tensors in Python and `Lanes` in compiled code.

A formula written with them serves both backends.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import overload

from .compiling import inlined
from .lanes import Lanes, Mask, any_lane, define, llvm_function, merge_bits, polynomial, shift_bits


def where(mask: Any, chosen: Any, other: Any) -> Any:
    return chosen.where(mask, other)


def at_most(values: Any, limit: Any) -> Any:
    return values.clamp(max=limit)


def at_least(values: Any, limit: Any) -> Any:
    return values.clamp(min=limit)


def anywhere(mask: Any) -> bool:
    """Tell whether a branch is needed. On tensors asking would cost more than taking it."""
    return True


def sqrt(values: Any) -> Any:
    return values.sqrt()


def floor(values: Any) -> Any:
    return values.floor()


def exp(values: Any) -> Any:
    return values.exp()


def log(values: Any) -> Any:
    return values.log()


def normal_cdf(values: Any) -> Any:
    return 0.5 * (values * -math.sqrt(0.5)).erfc()


def normal_quantile(values: Any) -> Any:
    from torch.special import ndtri

    return ndtri(values)


def _keep_unless(symbol: str) -> Callable[..., Any]:
    return lambda builder, values, limit: builder.select(
        builder.fcmp_ordered(symbol, values, limit), limit, values
    )


define(where, Lanes(Mask, Lanes, Lanes), ir.IRBuilder.select)
define(at_most, Lanes(Lanes, Lanes), _keep_unless(">"))
define(at_least, Lanes(Lanes, Lanes), _keep_unless("<"))
define(anywhere, types.boolean(Mask), any_lane)
define(sqrt, Lanes(Lanes), llvm_function("sqrt"))
define(floor, Lanes(Lanes), llvm_function("floor"))


def _interpolant(function: Callable[[float], float], low: float, high: float, degree: int) -> Any:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return polynomial(np.polynomial.chebyshev.cheb2poly(series.coef), low, high)


_LN2 = math.log(2)
_ROUNDER = 2.0**52  # adding it leaves an integer in the low bits
_MIDDLE, _FAR = 0.5, 37.0  # the normal tail underflows past _FAR

# Relative errors: 1e-15 for exp and log, and under 1e-8 for the two normal functions.
_exp_near_zero = polynomial([1 / math.factorial(power) for power in range(13)], -1, 1)
_atanh_over_argument = polynomial([1 / (2 * power + 1) for power in range(10)], -1, 1)
_scaled_tail = _interpolant(
    lambda t: math.erfc((4 / t - 4) / math.sqrt(2)) * math.exp((4 / t - 4) ** 2 / 2) / (2 * t),
    4 / (4 + _FAR),
    1,
    12,
)
_tail_quantile = _interpolant(
    lambda root: NormalDist().inv_cdf(math.exp(-(root**4) / 2)), (-2 * math.log(_MIDDLE)) ** 0.25, 3.75, 16
)


def _on_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
    def register(formula: Callable[..., Any]) -> None:
        compiled = inlined(formula)
        options: Any = {"forceinline": True}
        overload(function, jit_options=options)(lambda values: lambda values: compiled(values))

    return register


@_on_lanes(exp)
def _exp(values: Any) -> Any:
    """Return eˣ for arguments up to 709. It is exactly 0 below -708."""
    biased = values * (1 / _LN2) + (_ROUNDER + 1023)
    remainder = values - (biased - (_ROUNDER + 1023)) * _LN2
    return where(values < -708.0, 0.0, _exp_near_zero(remainder) * shift_bits(biased, 52, 0))


@_on_lanes(log)
def _log(values: Any) -> Any:
    """Return the logarithm of positive, finite arguments."""
    exponent = merge_bits(shift_bits(values, 0, 52), _ROUNDER) - (_ROUNDER + 1023)
    mantissa = merge_bits(shift_bits(values, 12, 12), 1.0)
    high = mantissa > 2**0.5
    mantissa = where(high, 0.5 * mantissa, mantissa)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return where(high, exponent + 1.0, exponent) * _LN2 + 2.0 * ratio * _atanh_over_argument(ratio * ratio)


@_on_lanes(normal_cdf)
def _normal_cdf(values: Any) -> Any:
    distance = at_most(abs(values), _FAR)
    t = 4.0 / (4.0 + distance)
    tail = t * _scaled_tail(t) * exp(-0.5 * distance * distance)
    return where(values > 0.0, 1.0 - tail, tail)


@_on_lanes(normal_quantile)
def _normal_quantile(values: Any) -> Any:
    """Return the normal quantile of arguments at least 1e-42 from 0 and 1."""
    upper = values > _MIDDLE
    quantile = _tail_quantile(sqrt(sqrt(-2.0 * log(where(upper, 1.0 - values, values)))))
    return where(upper, -quantile, quantile)
