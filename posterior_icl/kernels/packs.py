"""A numba type for one cache line of float32 or float64 values, which move through the vector units together.

Unlike `Lanes`, a pack takes its precision from the array that it is read from, so one kernel serves both.
The last axis of such an array holds the lanes of a pack, and is contiguous.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from .compiling import intrinsic
from .elementwise import at_least, at_most, sqrt

PACK_BYTES = 64


class _PackType(types.Type):
    def __init__(self, element: types.Float) -> None:
        super().__init__(f"Pack({element})")
        self.element = element

    @property
    def vector(self) -> ir.VectorType:
        bits = self.element.bitwidth
        return ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), 8 * PACK_BYTES // bits)

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float) else None


register_model(_PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def zero_packs(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros [*shape, lanes] that start on a cache line."""
    size = PACK_BYTES * math.prod(shape)
    buffer = np.zeros(size + PACK_BYTES, np.uint8)
    start = -buffer.ctypes.data % PACK_BYTES
    return buffer[start : start + size].view(dtype).reshape(*shape, PACK_BYTES // np.dtype(dtype).itemsize)


@lower_cast(types.Float, _PackType)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    index = ir.IntType(32)
    element = context.cast(builder, value, source, target.element)
    first = builder.insert_element(target.vector(ir.Undefined), element, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, target.vector.count)(None))


def _define(function: Callable[..., Any], arity: int, build: Callable[..., Any]) -> None:
    """Give `function` a meaning in compiled code whenever one of its arguments is a pack."""

    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            pack = next((each for each in arguments if isinstance(each, _PackType)), None)
            return pack and pack(*[pack] * arity)

    infer_global(function)(Template)
    lower_builtin(function, *[_PackType] * arity)(lambda context, builder, _, values: build(builder, *values))


def _fusable(instruction: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, instruction)(*values, flags=["contract"])


def _limit(symbol: str) -> Callable[..., Any]:
    return lambda builder, *pair: builder.select(builder.fcmp_ordered(symbol, *pair), *pair[::-1])


def _square_root(builder: Any, values: Any) -> Any:
    name = f"llvm.sqrt.v{values.type.count}{values.type.element.intrinsic_name}"
    kind = ir.FunctionType(values.type, [values.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [values])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _fusable(_instruction))
    _define(getattr(operator, "i" + _name), 2, _fusable(_instruction))
_define(at_most, 2, _limit(">"))
_define(at_least, 2, _limit("<"))
_define(sqrt, 1, _square_root)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the address of an array's element, or of its first lane. There are no bounds checks."""
    kind, index = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    positions = (
        cgutils.unpack_tuple(builder, values[1]) if isinstance(index, types.BaseTuple) else [values[1]]
    )
    address = builder.bitcast(array.data, cgutils.voidptr_t)
    for position, stride in zip(positions, cgutils.unpack_tuple(builder, array.strides), strict=False):
        address = builder.gep(address, [builder.mul(position, stride)])
    return address


@intrinsic
def read(typing: Any, array: Any, index: Any) -> Any:
    """Return the pack at this index. If the array has no axis of lanes, its element goes in every lane."""
    pack = _PackType(array.dtype)
    has_lanes = array.ndim > (len(index) if isinstance(index, types.BaseTuple) else 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = pack.vector if has_lanes else pack.vector.element
        address = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
        loaded = builder.load(address, align=4, typ=kind)
        return loaded if has_lanes else _broadcast(context, builder, array.dtype, pack, loaded)

    return pack(array, index), generate


@intrinsic
def write(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Store a pack, or a number in every lane, at this index."""
    pack = _PackType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), pack.vector.as_pointer())
        builder.store(arguments[2], address, align=4)

    return types.void(array, index, pack), generate


@intrinsic
def zero(typing: Any, array: Any) -> Any:
    """Return a pack of zeros in the precision of this array."""
    pack = _PackType(array.dtype)
    return pack(array), lambda *_: pack.vector(None)


@intrinsic
def read_float64(typing: Any, array: Any, index: Any, like: Any) -> Any:
    """Return the float64 values from this element on, as a pack in the precision of the array `like`."""
    pack = _PackType(like.dtype)
    kind = ir.VectorType(ir.DoubleType(), pack.vector.count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
        loaded = builder.load(address, align=8, typ=kind)
        return loaded if kind == pack.vector else builder.fptrunc(loaded, pack.vector)

    return pack(array, index, like), generate


@intrinsic
def write_float64(typing: Any, array: Any, index: Any, values: Any, margins: Any) -> Any:
    """Store a pack in a float64 array from this element on, in the lanes whose margin is above 0."""
    kind = ir.VectorType(ir.DoubleType(), values.vector.count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), kind.as_pointer())
        widened = arguments[2] if kind == values.vector else builder.fpext(arguments[2], kind)
        is_chosen = builder.fcmp_ordered(">", arguments[3], values.vector(None))
        builder.store(
            builder.select(is_chosen, widened, builder.load(address, align=8, typ=kind)), address, 8
        )

    return types.void(array, index, values, values), generate
