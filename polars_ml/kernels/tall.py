"""Fused passes over long columns, read where Polars holds them.

BLAS needs a centred copy first, and is slow on a product only a few columns wide.
Columns are passed by address, since numba would compile anew for each length of tuple.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from polars_ml.kernels.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel

_TILE = 512  # Rows at a time: a tile of a few dozen columns stays in the nearest caches.


def addresses_of(columns: ColumnViews) -> Indices:
    """Where each column starts. The caller keeps the columns alive while a kernel runs."""
    if isinstance(columns, np.ndarray):
        return columns.ctypes.data + columns.strides[0] * np.arange(len(columns), dtype=np.int64)
    return np.array([column.ctypes.data for column in columns], dtype=np.int64)


def _pointer_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float64)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), generate


pointer_at = intrinsic(_pointer_at)


@kernel(fastmath={"reassoc", "contract"})
def add_deviation_sums(
    addresses: Indices, n: int, origin: Vector, weights: Vector, sums: Matrix, cross: Matrix
) -> None:
    """Add the weighted sums of deviations from origin (d), skipping NaN and weights of 0.

    The rows of sums (4, d) are count, weight, deviation and squared deviation. weights is (n)
    or empty. Products go to the lower triangle of cross, which is (d, d) or empty.
    """
    d = len(addresses)
    # Padding to a multiple of four lets the product loop run without a remainder.
    tile = np.zeros((d + 3 if len(cross) else 1, _TILE))
    root = np.ones(_TILE)
    for start in range(0, n, _TILE):
        m = min(_TILE, n - start)
        if len(weights):
            for i in range(m):
                root[i] = np.sqrt(weights[np.uint64(start + i)])
        for j in range(d):
            column = carray(pointer_at(addresses[j] + 8 * start), m)
            out = tile[j if len(cross) else 0]
            shift = origin[j]
            count = weight = total = squares = 0.0
            for i in range(m):
                r = root[i]
                deviation = column[i] - shift
                used = (deviation == deviation) & (r > 0.0)
                r = r if used else 0.0
                deviation = deviation * r if used else 0.0
                out[i] = deviation
                count += 1.0 if used else 0.0
                weight += r * r
                total += deviation * r
                squares += deviation * deviation
            sums[0, j] += count
            sums[1, j] += weight
            sums[2, j] += total
            sums[3, j] += squares
        for j in range(0, len(cross), 4):
            for k in range(0, j + 4, 2):
                if k >= d:
                    break
                # Eight products from six loads: one at a time would wait on memory.
                s00 = s10 = s20 = s30 = s01 = s11 = s21 = s31 = 0.0
                a0, a1, a2, a3 = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
                b0, b1 = tile[k], tile[k + 1]
                for i in range(m):
                    s00 += a0[i] * b0[i]
                    s10 += a1[i] * b0[i]
                    s20 += a2[i] * b0[i]
                    s30 += a3[i] * b0[i]
                    s01 += a0[i] * b1[i]
                    s11 += a1[i] * b1[i]
                    s21 += a2[i] * b1[i]
                    s31 += a3[i] * b1[i]
                products = (s00, s10, s20, s30, s01, s11, s21, s31)
                for p in range(8):
                    row, col = j + p % 4, k + p // 4
                    if col <= row < d:
                        cross[row, col] += products[p]


@kernel(fastmath={"contract"})
def project(addresses: Indices, n: int, centre: Vector, axes: Matrix, outputs: Indices) -> None:
    """Write to each of the c output columns the rows' coordinates along axes (c, d)."""
    d = len(addresses)
    total = np.empty((len(axes), _TILE))
    for start in range(0, n, _TILE):
        m = min(_TILE, n - start)
        for j in range(d):
            column = carray(pointer_at(addresses[j] + 8 * start), m)
            shift = centre[j]
            for c in range(len(axes)):
                loading, running = axes[c, j], total[c]
                out = carray(pointer_at(outputs[c] + 8 * start), m) if j == d - 1 else running
                if j == 0:
                    for i in range(m):
                        out[i] = loading * (column[i] - shift)
                elif j == d - 1:
                    for i in range(m):
                        out[i] = running[i] + loading * (column[i] - shift)
                else:
                    for i in range(m):
                        running[i] += loading * (column[i] - shift)
