"""Vectors of numbers for numba kernels, for loops whose running sums must stay in registers.

LLVM vectorizes an innermost loop well, but never an outer one. A `Lanes` value is a generic
LLVM vector a few registers long, which compiles on any processor. It supports `+ - * /`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

# Six such vectors and their operands fill the register file. Numba keys its cache on the same
# list of features, so cached code never meets another width.
VECTOR_BYTES = 256 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 64
DOUBLES, SINGLES = VECTOR_BYTES // 8, VECTOR_BYTES // 4

_LOG_TWO = (
    0.693145751953125,
    1.4286068203094173e-06,
)  # The first has few bits, so n times it is exact.


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of `DOUBLES` float64 values, or `SINGLES` float32 values."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {self.count})")


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


register_model(Lanes)(_Model)


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(typer)
    return operation


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    pointer = context.get_value_type(lanes).as_pointer()
    return builder.bitcast(builder.gep(data, [arguments[1]], inbounds=True), pointer)


def _repeated(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    first = builder.insert_element(empty, value, ir.Constant(ir.IntType(32), 0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(ir.IntType(32), count), None)
    )


def _call(builder: Any, name: str, lanes: Lanes, arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{lanes.count}f{lanes.dtype.bitwidth}"
    function = cgutils.get_or_insert_function(builder.module, kind, full_name)
    return builder.call(function, arguments, **options)


@_operation
def load(_: Any, array: Any, at: Any) -> Any:
    """The values from a flat position of a contiguous array on. They must all exist."""
    lanes = Lanes(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=1)

    return lanes(array, types.intp), generate


@_operation
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Write the lanes from a flat position of a contiguous array on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, lanes), 1)

    return types.void(array, types.intp, Lanes(array.dtype)), generate


@_operation
def repeat(_: Any, array: Any, at: Any) -> Any:
    """The value at a flat position of a contiguous array, in every lane."""
    lanes = Lanes(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _address(context, builder, signature, arguments, lanes)
        pointer = builder.bitcast(first, context.get_value_type(lanes.dtype).as_pointer())
        return _repeated(builder, builder.load(pointer), lanes.count)

    return lanes(array, types.intp), generate


@_operation
def splat(_: Any, value: Any) -> Any:
    """A float in every lane."""
    lanes = Lanes(value)
    return lanes(value), lambda _, builder, __, values: _repeated(builder, values[0], lanes.count)


@_operation
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the processor has it."""
    return a(a, a, a), lambda _, builder, __, values: _call(builder, "fmuladd", a, values)


@_operation
def sqrt(_: Any, a: Any) -> Any:
    """The square roots, correctly rounded."""
    return a(a), lambda _, builder, __, values: _call(builder, "sqrt", a, values)


@_operation
def exp(_: Any, a: Any) -> Any:
    """The exponentials of float64 lanes between -700 and 700, to about the last digit."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def each(value: float) -> Any:
            return ir.Constant(values[0].type, [value] * a.count)

        def times_plus(*operands: Any) -> Any:
            return _call(builder, "fmuladd", a, operands)

        # x = n log 2 + r. The added constant rounds n, and leaves 2**n's exponent in the low bits.
        rounder = each(1.5 * 2.0**52 + 1023)
        shifted = times_plus(values[0], each(1 / math.log(2)), rounder)
        n, rest = builder.fsub(shifted, rounder), values[0]
        for part in _LOG_TWO:
            rest = times_plus(n, each(-part), rest)
        series = each(1 / math.factorial(13))
        for power in range(12, -1, -1):
            series = times_plus(series, rest, each(1 / math.factorial(power)))
        integers = ir.VectorType(ir.IntType(64), a.count)
        bits = builder.shl(
            builder.bitcast(shifted, integers), ir.Constant(integers, [52] * a.count)
        )
        return builder.fmul(series, builder.bitcast(bits, values[0].type))

    return a(a), generate


@_operation
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = context.get_constant(a.dtype, -0.0)
        return _call(builder, "vector.reduce.fadd", a, [start, values[0]], fastmath=("reassoc",))

    return a.dtype(a), generate


@_operation
def not_above(_: Any, a: Any, b: Any) -> Any:
    """A uint64 whose bit i is set unless lane i of a is above that of b. NaN sets it."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *values), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(a, a), generate


@_operation
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair of lanes; b's if either is NaN."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return a(a, a), generate


@_operation
def least_lane(_: Any, a: Any, among: Any) -> Any:
    """Which of the lanes with a bit in `among` is least, ignoring a few digits. One must have."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        # As integers, with the lane's number in the low bits, one minimum finds value and place.
        integer = ir.IntType(a.dtype.bitwidth)
        integers, top = ir.VectorType(integer, a.count), (1 << integer.width - 1) - 1

        def each(value: int) -> Any:
            return ir.Constant(integers, [value] * a.count)

        bits = builder.bitcast(values[0], integers)
        ordered = builder.xor(
            bits, builder.and_(builder.ashr(bits, each(integer.width - 1)), each(top))
        )
        keys = builder.or_(
            builder.and_(ordered, each(-a.count)), ir.Constant(integers, list(range(a.count)))
        )
        flags = builder.trunc(values[1], ir.IntType(a.count))
        keys = builder.select(
            builder.bitcast(flags, ir.VectorType(ir.IntType(1), a.count)), keys, each(top)
        )
        name = f"llvm.vector.reduce.smin.v{a.count}i{integer.width}"
        least = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(integer, [integers]), name
        )
        return builder.zext(
            builder.and_(builder.call(least, [keys]), integer(a.count - 1)), ir.IntType(64)
        )

    return types.uint64(a, types.uint64), generate


def _define(symbol: Any, instruction: str) -> None:
    @_operation
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, values: getattr(builder, instruction)(*values)

    def applied(a: Any, b: Any) -> Any:
        return apply(a, b)

    def for_lanes(a: Any, b: Any) -> Any:
        return applied if isinstance(a, Lanes) and a == b else None

    overload(symbol)(for_lanes)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
