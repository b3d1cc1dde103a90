"""The inner loop of k-means: the two nearest centres for a tile of rows, one row to a lane.

It is written in LLVM's portable vector types, since the auto-vectorizer would keep neither the
running sums nor the two minima in registers. It only proposes: callers decide in float64.
"""

from collections.abc import Sequence
from typing import Any

from polars_ml.numerics.emitter import I32, I64, Emitter, cgutils, intrinsic, ir, types, unpacked
from polars_ml.numerics.jit import VECTOR_BYTES

# A tile is (d, lanes), with this many lanes in float32 and float64.
SINGLE_LANES = 64
DOUBLE_LANES = 32

_AHEAD = 512  # Rows to prefetch beyond those being read.
_GROUP = 4  # Centres measured together, so that each load of the rows serves all of them.

# Rounding a row x to float32 moves a squared distance D by up to about 2**-22 * sqrt(D) * |x|,
# which is below 2**-18 * D + 2**-28 * |x|**2. These allow twice that for each of two distances.
ROUNDING_RATIO = 2.0**-16
_ROUNDING_SLACK = 2.0**-26
_UNDERFLOW = 2.0**-100


class _Screener(Emitter):
    """Emits the parts of `screen`."""

    def narrow(self, value: Any, kind: Any) -> Any:
        return value if value.type == kind else self.builder.trunc(value, kind)

    def least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_unsigned("<", a, b), a, b)

    def greatest(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_unsigned(">", a, b), a, b)

    def squared_distances(self, rows: Any, lanes: int, d: Any, points: Sequence[Any]) -> list[Any]:
        """From the rows to each point, which is a pointer to d values or None for the origin."""
        b = self.builder
        sums = [cgutils.alloca_once_value(b, ir.Constant(self.floats, None)) for _ in points]
        with cgutils.for_range(b, d) as feature:
            x = self.load(rows, b.mul(feature.index, I64(lanes)))
            for point, total in zip(points, sums, strict=True):
                gap = x
                if point is not None:
                    gap = b.fsub(x, self.repeat(b.load(b.gep(point, [feature.index]))))
                square = b.fmul(gap, gap, flags=["contract"])
                b.store(b.fadd(b.load(total), square, flags=["contract"]), total)
        return [b.load(total) for total in sums]

    def two_least_keys(
        self, rows: Any, lanes: int, d: Any, centres: Any, k: Any, tag: Any
    ) -> list[Any]:
        """A key is a squared distance's bits, the lowest of them replaced by the centre's number.

        Keys sort as their distances do, so an integer minimum carries the number along.
        """
        b = self.builder
        largest = 0x7F000000 if self.bits == 32 else 0x7FE << 52
        best, second = (cgutils.alloca_once_value(b, self.each(largest)) for _ in range(2))
        grouped = b.and_(k, I64(-_GROUP))
        for start, stop, size in ((I64(0), grouped, _GROUP), (grouped, k, 1)):
            with cgutils.for_range_slice(b, start, stop, I64(size)) as (first, _):
                numbers = [b.add(first, I64(offset)) for offset in range(size)]
                points = [b.gep(centres, [b.mul(number, d)]) for number in numbers]
                distances = self.squared_distances(rows, lanes, d, points)
                for number, distance in zip(numbers, distances, strict=True):
                    high = b.and_(b.bitcast(distance, self.integers), b.not_(tag))
                    key = b.or_(high, self.repeat(self.narrow(number, self.integer)))
                    b.store(self.least(b.load(second), self.greatest(b.load(best), key)), second)
                    b.store(self.least(b.load(best), key), best)
        return [b.load(best), b.load(second)]


def _screen(
    _: Any, tiles: Any, t: Any, centres: Any, first: Any, k: Any, ratio: Any,
    labels: Any, at: Any, found: Any, squares: Any,
) -> Any:  # fmt: skip
    """Find the two nearest of k centres for each row of tile t of tiles (any, d, lanes).

    The centres are the rows of centres (..., d) from `first` on: a slice would cost as much as a
    small tile. The two numbers go to found (2, lanes), and their squared distances to squares.
    Returns two sets of bits, one to a lane: where the nearest is not `labels[at + lane]`, and
    where the second is within `ratio` times the nearest, or is not a number.
    """
    bits = tiles.dtype.bitwidth
    lanes = SINGLE_LANES if bits == 32 else DOUBLE_LANES

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        given = unpacked(context, b, signature, arguments)
        tiles, t, centres, first, k, ratio, labels, at, found, squares = given
        v = _Screener(b, bits, VECTOR_BYTES * 8 // bits)
        d = b.extract_value(tiles.shape, 1)
        tile = b.gep(tiles.data, [b.mul(b.mul(t, d), I64(lanes))])
        points = b.gep(centres.data, [b.mul(first, d)])
        tag_bits = b.sub(I64(64), b.ctlz(b.sub(k, I64(1)), cgutils.false_bit))
        tag = v.repeat(v.narrow(b.sub(b.shl(I64(1), tag_bits), I64(1)), v.integer))
        flags = [cgutils.alloca_once_value(b, I64(0)) for _ in range(2)]
        with cgutils.for_range_slice(b, I64(0), I64(lanes), I64(v.count)) as (lane, _):
            rows = b.gep(tile, [lane])
            keys = v.two_least_keys(rows, lanes, d, points, k, tag)
            numbers = [v.narrow(b.and_(key, tag), v.vector(I32)) for key in keys]
            distances = [b.bitcast(b.and_(key, b.not_(tag)), v.floats) for key in keys]
            for place in range(2):
                v.store(numbers[place], found.data, b.add(lane, I64(place * lanes)))
                v.store(distances[place], squares.data, b.add(lane, I64(place * lanes)))
            reach = b.fmul(distances[0], v.repeat(b.fptrunc(ratio, v.float)))
            if bits == 32:
                (norm,) = v.squared_distances(rows, lanes, d, [None])
                slack = b.fmul(norm, v.each(_ROUNDING_SLACK))
                reach = b.fadd(reach, b.fadd(slack, v.each(_UNDERFLOW)))
            before = v.load(labels.data, b.add(at, lane))
            changed = v.packed(b.icmp_signed("!=", numbers[0], before))
            close = v.not_above(distances[1], reach)
            for bits_so_far, packed in zip(flags, (changed, close), strict=True):
                b.store(b.or_(b.load(bits_so_far), b.shl(packed, lane)), bits_so_far)
        return context.make_tuple(b, signature.return_type, [b.load(each) for each in flags])

    whole = types.int64
    kinds = (tiles, whole, centres, whole, whole, types.float64, labels, whole, found, squares)
    return types.UniTuple(whole, 2)(*kinds), generate


def _narrow_into(_: Any, tiles: Any, at: Any, column: Any, row: Any, shift: Any, scale: Any) -> Any:
    """Write `(x - shift) * scale` to `tiles.flat[at:]`, for a tile of rows from this one on.

    column is from `strided.column_of`, and must be contiguous Float32 or Float64.
    """

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        tiles, at, column, row, shift, scale = unpacked(context, b, signature, arguments)
        address, _, size = cgutils.unpack_tuple(b, column)
        singles = Emitter(b, 32, SINGLE_LANES)
        doubles = Emitter(b, 64, SINGLE_LANES)
        with b.if_else(b.icmp_signed("==", size, I64(4))) as branches:
            for branch, v in zip(branches, (singles, doubles), strict=True):
                with branch:
                    data = b.inttoptr(address, v.float.as_pointer())
                    x = b.fpext(v.load(data, row), doubles.floats)
                    scaled = b.fmul(b.fsub(x, v.repeat(shift)), v.repeat(scale))
                    for line in range(0, SINGLE_LANES, 512 // v.bits):
                        v.prefetch(data, b.add(row, I64(_AHEAD + line)))
                    singles.store(b.fptrunc(scaled, singles.floats), tiles.data, at)

    return types.none(tiles, types.int64, column, types.int64, shift, scale), generate


screen = intrinsic(_screen)
narrow_into = intrinsic(_narrow_into)
