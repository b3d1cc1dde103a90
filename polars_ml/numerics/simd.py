"""Vectors of numbers for numba kernels, for loops whose running sums must stay in registers.

LLVM vectorizes an innermost loop well, but never an outer one. A `Lanes` value is a generic
LLVM vector a few registers long, which compiles on any processor. It supports `+ - * /`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from polars_ml.numerics.emitter import Emitter, extending, intrinsic, ir, types, unpacked
from polars_ml.numerics.jit import VECTOR_BYTES as VECTOR_BYTES

DOUBLES = VECTOR_BYTES // 8
SINGLES = VECTOR_BYTES // 4

# Two parts of log 2. The first has few bits, so n times it is exact.
_LOG_TWO = (0.693145751953125, 1.4286068203094173e-06)


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of `DOUBLES` float64 values, or `SINGLES` float32 values."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {self.count})")


class _LanesModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


extending.register_model(Lanes)(_LanesModel)


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(typer)
    return operation


def _on_values(lanes: Lanes, emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that calls `emit` with an Emitter and the arguments."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emitter = Emitter(builder, lanes.dtype.bitwidth, lanes.count)
        return emit(emitter, *unpacked(context, builder, signature, arguments))

    return generate


@_operation
def load(_: Any, array: Any, at: Any) -> Any:
    """The values from a flat position of a contiguous array on. They must all exist."""
    lanes = Lanes(array.dtype)
    return lanes(array, types.intp), _on_values(lanes, lambda v, array, at: v.load(array.data, at))


@_operation
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Write the lanes from a flat position of a contiguous array on."""
    signature = types.void(array, types.intp, Lanes(array.dtype))
    return signature, _on_values(lanes, lambda v, array, at, x: v.store(x, array.data, at))


@_operation
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring into the cache the values that `load` would read. They need not exist."""
    lanes = Lanes(array.dtype)

    def emit(v: Emitter, array: Any, at: Any) -> None:
        for line in range(0, lanes.count, 512 // v.bits):
            v.prefetch(array.data, v.builder.add(at, at.type(line)))

    return types.void(array, types.intp), _on_values(lanes, emit)


@_operation
def repeat(_: Any, array: Any, at: Any) -> Any:
    """The value at a flat position of a contiguous array, in every lane."""
    lanes = Lanes(array.dtype)

    def emit(v: Emitter, array: Any, at: Any) -> Any:
        return v.repeat(v.builder.load(v.builder.gep(array.data, [at], inbounds=True)))

    return lanes(array, types.intp), _on_values(lanes, emit)


@_operation
def splat(_: Any, value: Any) -> Any:
    """A float in every lane."""
    return Lanes(value)(value), _on_values(Lanes(value), Emitter.repeat)


@_operation
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the processor has it."""
    return a(a, a, a), _on_values(a, lambda v, *values: v.call("fmuladd", values))


@_operation
def sqrt(_: Any, a: Any) -> Any:
    """The square roots, correctly rounded."""
    return a(a), _on_values(a, lambda v, x: v.call("sqrt", [x]))


@_operation
def exp(_: Any, a: Any) -> Any:
    """The exponentials of float64 lanes between -700 and 700, to about the last digit."""

    def emit(v: Emitter, x: Any) -> Any:
        # x = n log 2 + r. The added constant rounds n, and leaves 2**n's exponent in the low bits.
        b = v.builder
        rounder = v.each(1.5 * 2.0**52 + 1023)
        shifted = v.call("fmuladd", [x, v.each(1 / math.log(2)), rounder])
        n = b.fsub(shifted, rounder)
        rest = x
        for part in _LOG_TWO:
            rest = v.call("fmuladd", [n, v.each(-part), rest])
        series = v.each(1 / math.factorial(13))
        for power in range(12, -1, -1):
            series = v.call("fmuladd", [series, rest, v.each(1 / math.factorial(power))])
        bits = b.shl(b.bitcast(shifted, v.integers), v.each(52))
        return b.fmul(series, b.bitcast(bits, v.floats))

    return a(a), _on_values(a, emit)


@_operation
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def emit(v: Emitter, x: Any) -> Any:
        return v.call("vector.reduce.fadd", [v.float(-0.0), x], fastmath=("reassoc",))

    return a.dtype(a), _on_values(a, emit)


@_operation
def least(_: Any, a: Any) -> Any:
    """The smallest of the lanes, none of which is NaN."""
    emit = _on_values(a, lambda v, x: v.call("vector.reduce.fmin", [x], fastmath=("nnan",)))
    return a.dtype(a), emit


@_operation
def greatest(_: Any, a: Any) -> Any:
    """The largest of the lanes, none of which is NaN."""
    emit = _on_values(a, lambda v, x: v.call("vector.reduce.fmax", [x], fastmath=("nnan",)))
    return a.dtype(a), emit


@_operation
def not_above(_: Any, a: Any, b: Any) -> Any:
    """An int64 whose bit i is set unless lane i of a is above that of b. NaN sets it."""
    return types.int64(a, a), _on_values(a, Emitter.not_above)


@_operation
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The place of an integer's lowest set bit, or its width if it is 0."""
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@_operation
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair of lanes; b's if either is NaN."""
    return a(a, a), _on_values(a, lambda v, a, b: v.pick(">", a, b))


@_operation
def smaller(_: Any, a: Any, b: Any) -> Any:
    """The smaller of each pair of lanes; b's if either is NaN."""
    return a(a, a), _on_values(a, lambda v, a, b: v.pick("<", a, b))


def _define(symbols: list[Any], instruction: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        return a if isinstance(a, Lanes) and a == b else None

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values)

    for symbol in symbols:
        extending.type_callable(symbol)(lambda _: typer)
        extending.lower_builtin(symbol, Lanes, Lanes)(generate)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul, operator.imul], "fmul")
_define([operator.truediv, operator.itruediv], "fdiv")
