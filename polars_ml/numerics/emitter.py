"""Write LLVM's portable vector instructions. Modules with intrinsics take numba's names here."""

from collections.abc import Sequence
from typing import Any

from polars_ml.numerics import jit  # noqa: F401  # It must be the first to import numba.

# isort: split
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import intrinsic

__all__ = ["I32", "I64", "Emitter", "cgutils", "extending", "intrinsic", "ir", "types", "unpacked"]

I32 = ir.IntType(32)
I64 = ir.IntType(64)


class Emitter:
    """Emits instructions on vectors of `count` floats, or integers, of so many bits."""

    def __init__(self, builder: Any, bits: int, count: int) -> None:
        self.builder = builder
        self.bits = bits
        self.count = count
        self.float = ir.FloatType() if bits == 32 else ir.DoubleType()
        self.integer = ir.IntType(bits)
        self.floats = self.vector(self.float)
        self.integers = self.vector(self.integer)

    def vector(self, element: Any) -> Any:
        """The type of a vector of such elements."""
        return ir.VectorType(element, self.count)

    def load(self, data: Any, at: Any) -> Any:
        """The values from `data[at]` on."""
        return self.builder.load(self._pointer(data, at), align=1)

    def store(self, value: Any, data: Any, at: Any) -> None:
        """Write the values from `data[at]` on."""
        self.builder.store(value, self._pointer(data, at), align=1)

    def _pointer(self, data: Any, at: Any) -> Any:
        first = self.builder.gep(data, [at], inbounds=True)
        return self.builder.bitcast(first, self.vector(data.type.pointee).as_pointer())

    def prefetch(self, data: Any, at: Any) -> None:
        """Ask for the cache line of `data[at]`, which need not exist."""
        ahead = self.builder.bitcast(self.builder.gep(data, [at]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [ahead.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [ahead, I32(0), I32(2), I32(1)])

    def repeat(self, scalar: Any) -> Any:
        """A value in every lane."""
        blank = ir.Constant(self.vector(scalar.type), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, I32(0))
        return self.builder.shuffle_vector(first, blank, ir.Constant(self.vector(I32), None))

    def each(self, number: float) -> Any:
        """A constant in every lane: an integer or a float, as the number is."""
        kind = self.integers if isinstance(number, int) else self.floats
        return ir.Constant(kind, [number] * self.count)

    def call(self, name: str, arguments: Sequence[Any], **options: Any) -> Any:
        """One of LLVM's intrinsics, whose last argument is a vector."""
        vector = arguments[-1].type
        result = vector.element if name.startswith("vector.reduce") else vector
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        full_name = f"llvm.{name}.v{self.count}{'f' if vector == self.floats else 'i'}{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, kind, full_name)
        return self.builder.call(function, arguments, **options)

    def pick(self, relation: str, a: Any, b: Any) -> Any:
        """Of each pair of floats, a's if it is so related to b's, as by "<"; else b's."""
        return self.builder.select(self.builder.fcmp_ordered(relation, a, b), a, b)

    def packed(self, flags: Any) -> Any:
        """A 64-bit integer with a bit for each lane's flag."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(self.count)), I64)

    def not_above(self, a: Any, b: Any) -> Any:
        """A bit for each lane where a is not above b. NaN sets it."""
        return self.packed(self.builder.fcmp_unordered("<=", a, b))


def unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An intrinsic's arguments, each array as a structure with `data` and `shape`."""
    return [
        context.make_array(kind)(context, builder, x) if isinstance(kind, types.Array) else x
        for kind, x in zip(signature.args, arguments, strict=True)
    ]
