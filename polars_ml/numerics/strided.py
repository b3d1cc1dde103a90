"""Features read where Polars holds them: Float16, Float32 or Float64, in plain or Array columns.

Kernels get a `layout` (d, 3), with each feature's address, the bytes from one row to the next,
and the bytes in a value. So they compile once, whatever the columns.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix
from polars_ml.numerics.emitter import I32, Emitter, cgutils, intrinsic, ir, types

ADDRESS, STRIDE, SIZE = range(3)


def layout_of(columns: ColumnViews) -> Indices:
    """Where some columns are. The caller keeps them alive while a kernel runs."""
    return Strided.of(columns).layout


@dataclass(frozen=True)
class Strided:
    """n rows of d features. Whoever passes its layout to a kernel keeps it alive meanwhile."""

    blocks: list[NDArray[np.floating[Any]]]  # Each is (some of the features, n), with any strides.

    @classmethod
    def of(cls, columns: ColumnViews) -> Self:
        """The same columns, not copied."""
        return cls([columns] if isinstance(columns, np.ndarray) else [x[None] for x in columns])

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.blocks[0].shape[1])

    @cached_property
    def is_by_row(self) -> bool:
        """Whether a row's values mostly lie together, rather than a feature's."""
        widest = max(self.blocks, key=len)
        return widest.strides[1] > widest.itemsize

    @cached_property
    def layout(self) -> Indices:
        """Where the values are."""
        features = [
            (address + j * block.strides[0], block.strides[1], block.itemsize)
            for block in self.blocks
            for address in [block.ctypes.data]
            for j in range(len(block))
        ]
        return np.array(features, dtype=np.int64).reshape(-1, 3)

    @property
    def columns(self) -> list[NDArray[np.floating[Any]]]:
        """A view of each feature."""
        return [column for block in self.blocks for column in block]

    def take(self, rows: Indices) -> Matrix:
        """A copy (d, m) of the listed rows. It is Float32 if all the features are."""
        # `take` is the quicker, but would first copy a block that is not contiguous.
        parts = [x.take(rows, axis=1) if x.flags.c_contiguous else x[:, rows] for x in self.blocks]
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts))


def _column_of(_: Any, layout: Any, j: Any) -> Any:
    """Feature j's line of the layout, as a tuple that stays in registers through a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(layout)(context, builder, arguments[0]).data
        line = builder.bitcast(data, context.get_value_type(signature.return_type).as_pointer())
        return builder.load(builder.gep(line, [arguments[1]]))

    return types.UniTuple(types.int64, 3)(layout, types.int64), generate


def _widen_half(builder: Any, bits: Any) -> Any:
    """A Float16's bits as a Float32. LLVM's own conversion may call a library that is absent."""
    single = ir.FloatType()
    moved = builder.and_(builder.shl(builder.sext(bits, I32), I32(13)), I32(0x8FFFE000))
    finite = builder.fmul(builder.bitcast(moved, single), single(2.0**112))
    special = builder.bitcast(builder.or_(moved, I32(0x7F800000)), single)
    exponent = builder.and_(bits, bits.type(0x7C00))
    return builder.select(builder.icmp_unsigned("==", exponent, bits.type(0x7C00)), special, finite)


def _value_at(_: Any, column: Any, row: Any) -> Any:
    """A row's value, as a float64, in a feature that `column_of` gave."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        start, stride, size = cgutils.unpack_tuple(builder, arguments[0])
        address = builder.add(start, builder.mul(arguments[1], stride))
        value = cgutils.alloca_once(builder, ir.DoubleType())
        done = builder.append_basic_block()
        cases = {size: builder.append_basic_block() for size in (8, 4, 2)}
        switch = builder.switch(size, cases[2])
        switch.add_case(8, cases[8])
        switch.add_case(4, cases[4])
        for width, kind in ((8, ir.DoubleType()), (4, ir.FloatType()), (2, ir.IntType(16))):
            builder.position_at_end(cases[width])
            found = builder.load(builder.inttoptr(address, kind.as_pointer()))
            found = _widen_half(builder, found) if width == 2 else found
            builder.store(builder.fpext(found, ir.DoubleType()), value)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(value)

    return types.float64(column, types.int64), generate


def _fetch(_: Any, column: Any, row: Any) -> Any:
    """Start to bring that value into the cache."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        start, stride, _size = cgutils.unpack_tuple(builder, arguments[0])
        data = builder.inttoptr(start, cgutils.voidptr_t)
        Emitter(builder, 64, 1).prefetch(data, builder.mul(arguments[1], stride))

    return types.none(column, types.int64), generate


def _doubles(_: Any, layout: Any, j: Any, start: Any, count: Any) -> Any:
    """A view of `count` rows from `start` on, of a feature j that is contiguous Float64."""
    vector = types.float64[::1]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(layout)(context, builder, arguments[0]).data
        _, j, start, count = arguments
        address = builder.load(builder.gep(data, [builder.mul(j, j.type(3))]))
        first = builder.gep(builder.inttoptr(address, ir.DoubleType().as_pointer()), [start])
        view = context.make_array(vector)(context, builder)
        size = count.type(8)
        context.populate_array(
            view, data=first, shape=[count], strides=[size], itemsize=size, meminfo=None
        )
        return view._getvalue()

    return vector(layout, types.int64, types.int64, types.int64), generate


column_of, value_at, fetch, doubles = map(intrinsic, (_column_of, _value_at, _fetch, _doubles))
