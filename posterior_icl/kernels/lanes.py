"""A numba type for sixteen float64 values that move through the vector units together.

numba's own vectoriser gives up on `exp`, early exits and short loops. Arithmetic and comparisons on
`Lanes` work as on arrays, and numbers broadcast. LLVM maps them onto whatever the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_jitable, register_model

from .compiling import intrinsic

WIDTH = 16
_FLOAT, _INT, _INDEX = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_FLOATS, _INTS, _FLAGS = (ir.VectorType(element, WIDTH) for element in (_FLOAT, _INT, ir.IntType(1)))


class _LanesType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


class _MaskType(types.Type):
    pass


Lanes, Mask = _LanesType("Lanes"), _MaskType("Mask")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLAGS))


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


@lower_cast(types.Number, _LanesType)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return _repeat(builder, context.cast(builder, value, source, types.float64))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def define(function: Callable[..., Any], signature: Any, build: Callable[..., Any]) -> None:
    """Give `function` a meaning in compiled code whenever one of its arguments is `Lanes` or a `Mask`."""

    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            applies = len(arguments) == len(signature.args) and {Lanes, Mask} & set(arguments)
            return signature if applies else None

    infer_global(function)(Template)
    lower_builtin(function, *signature.args)(lambda context, builder, _, values: build(builder, *values))


def llvm_function(name: str) -> Callable[..., Any]:
    return lambda builder, *values: _call(builder, f"llvm.{name}.v{WIDTH}f64", _FLOATS, *values)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        define(getattr(operator, _prefix + _name), Lanes(Lanes, Lanes), _arithmetic(_instruction))
define(operator.lt, Mask(Lanes, Lanes), _comparison("<"))
define(operator.gt, Mask(Lanes, Lanes), _comparison(">"))
define(operator.or_, Mask(Mask, Mask), ir.IRBuilder.or_)
define(operator.invert, Mask(Mask), lambda builder, mask: builder.xor(mask, _FLAGS([1] * WIDTH)))
define(operator.neg, Lanes(Lanes), ir.IRBuilder.fneg)
define(abs, Lanes(Lanes), llvm_function("fabs"))


def _primitive(build: Callable[..., Any], signature: Any) -> tuple[Any, Any]:
    return signature, lambda context, builder, _, values: build(builder, *values)


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """Put the same number in every lane."""
    return _primitive(lambda builder, lanes: lanes, Lanes(Lanes))


@intrinsic
def total(typing: Any, values: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f64"
        return _call(builder, name, _FLOAT, _FLOAT(-0.0), lanes, fastmath=["reassoc"])

    return _primitive(build, types.float64(Lanes))


@intrinsic
def largest(typing: Any, values: Any) -> Any:
    name = f"llvm.vector.reduce.fmax.v{WIDTH}f64"
    return _primitive(lambda builder, lanes: _call(builder, name, _FLOAT, lanes), types.float64(Lanes))


@intrinsic
def shift_bits(typing: Any, values: Any, left: Any, right: Any) -> Any:
    """Shift the bit pattern of each lane left and then right, to reach its exponent or mantissa."""

    def build(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
        bits = builder.shl(builder.bitcast(lanes, _INTS), _repeat(builder, left))
        return builder.bitcast(builder.lshr(bits, _repeat(builder, right)), _FLOATS)

    return _primitive(build, Lanes(Lanes, types.int64, types.int64))


@intrinsic
def merge_bits(typing: Any, left: Any, right: Any) -> Any:
    def build(builder: Any, *lanes: Any) -> Any:
        return builder.bitcast(builder.or_(*(builder.bitcast(each, _INTS) for each in lanes)), _FLOATS)

    return _primitive(build, Lanes(Lanes, Lanes))


def polynomial(coefficients: Any, low: float, high: float) -> Any:
    """Evaluate the polynomial, lowest power first, at the argument mapped from [low, high] onto [-1, 1]."""

    def build(builder: Any, lanes: Any) -> Any:
        def fused(left: Any, right: Any, constant: float) -> Any:
            return llvm_function("fmuladd")(builder, left, right, _FLOATS([float(constant)] * WIDTH))

        if (low, high) != (-1, 1):
            lanes = fused(lanes, _FLOATS([2 / (high - low)] * WIDTH), (low + high) / (low - high))
        value = _FLOATS([float(coefficients[-1])] * WIDTH)
        for coefficient in coefficients[-2::-1]:
            value = fused(value, lanes, coefficient)
        return value

    return intrinsic(lambda typing, values: _primitive(build, Lanes(Lanes)))


def any_lane(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))


# Memory is addressed by the flat position in a C-contiguous float64 array, with no bounds checks.


@register_jitable
def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """Return an array that starts on a cache line. Otherwise every vector load touches two."""
    size = 1
    for length in shape:
        size *= length
    buffer = np.empty(size + 8)
    start = (8 - np.int64(buffer.ctypes.data) // 8) % 8
    return buffer[start : start + size].reshape(shape)


def _access(signature: Any, build: Callable[..., Any]) -> Any:
    array = signature.args[0]
    if not (isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"):
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        return build(builder, builder.bitcast(start, _FLOATS.as_pointer()), *values[2:])

    return signature, generate


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(WIDTH))), _repeat(builder, count))


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    return _access(Lanes(array, types.intp), lambda builder, at: builder.load(at, align=8, typ=_FLOATS))


@intrinsic
def store(typing: Any, array: Any, position: Any, values: Any) -> Any:
    def build(builder: Any, at: Any, lanes: Any) -> None:
        builder.store(lanes, at, align=8)

    return _access(types.void(array, types.intp, Lanes), build)


@intrinsic
def load_first(typing: Any, array: Any, position: Any, count: Any) -> Any:
    """Load at most `count` values, and zeros after them."""

    def build(builder: Any, at: Any, count: Any) -> Any:
        name = f"llvm.masked.load.v{WIDTH}f64.p0"
        return _call(builder, name, _FLOATS, at, _INDEX(8), _first_lanes(builder, count), _FLOATS(None))

    return _access(Lanes(array, types.intp, types.int64), build)


@intrinsic
def store_first(typing: Any, array: Any, position: Any, values: Any, count: Any) -> Any:
    def build(builder: Any, at: Any, lanes: Any, count: Any) -> None:
        name = f"llvm.masked.store.v{WIDTH}f64.p0"
        _call(builder, name, ir.VoidType(), lanes, at, _INDEX(8), _first_lanes(builder, count))

    return _access(types.void(array, types.intp, Lanes, types.int64), build)


ACROSS = 4


@intrinsic
def load_across(typing: Any, array: Any, starts: Any, offset: Any) -> Any:
    """Load `ACROSS` consecutive values for each lane, from its own start, and return `Lanes` of each."""
    piece = ir.VectorType(_FLOAT, ACROSS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pick(left: Any, right: Any, positions: range) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(positions))(list(positions)))

        base = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[2]])
        positions = builder.fptosi(values[1], _INTS)
        places = (builder.gep(base, [builder.extract_element(positions, _INDEX(it))]) for it in range(WIDTH))
        parts = [builder.load(builder.bitcast(at, piece.as_pointer()), align=8, typ=piece) for at in places]
        while len(parts) > 2:
            both = range(2 * parts[0].type.count)
            parts = [pick(left, right, both) for left, right in zip(parts[::2], parts[1::2], strict=True)]
        columns = [pick(parts[0], parts[1], range(first, ACROSS * WIDTH, ACROSS)) for first in range(ACROSS)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Lanes, ACROSS)(array, Lanes, types.intp), generate
