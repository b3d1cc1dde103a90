"""Fused passes over long columns, read where Polars holds them.

BLAS needs a centred copy first, and is slow on a product only a few columns wide.
Columns are passed by address, since numba would compile anew for each length of tuple.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics import simd
from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import (
    DOUBLES,
    fma,
    greatest,
    larger,
    least,
    load,
    smaller,
    splat,
    store,
)
from polars_ml.numerics.strided import column_of, doubles, layout_of, value_at

# Rows at a time: enough for the prefetcher to run, and few enough to stay in cache.
_TILE = 2048
_AHEAD = 256  # Rows to prefetch beyond those being read.
_PRODUCTS_MAX_COLUMNS = 64  # From here on BLAS is faster than `_add_products`.


def _as_doubles(columns: ColumnViews) -> ColumnViews:
    """Contiguous Float64 columns, as `doubles` assumes. Those of a frame need no copy."""
    return [np.ascontiguousarray(column, np.float64) for column in columns]


def deviation_sums(
    columns: ColumnViews,
    n: int,
    origin: Vector,
    weights: Vector | None,
    cross: bool,
    extremes: bool,
) -> tuple[Matrix, Matrix | None]:
    """Weighted sums of deviations from origin (d), skipping NaN and weights of 0.

    Returns count, weight, deviation, its square, minimum and maximum (6, d), and products (d, d).
    Without `extremes`, the last two may be left infinite.
    """
    d = len(columns)
    columns = _as_doubles(columns)
    layout = layout_of(columns)
    root = np.empty(0) if weights is None else np.sqrt(weights)
    # Added to a value, this hides it from the extremes if its weight is 0.
    mask = np.empty(0) if not extremes or root.all() else np.where(root > 0, 0.0, np.nan)
    sums = np.zeros((6, d))
    sums[4] = np.inf
    sums[5] = -np.inf
    products = np.zeros((d, d) if cross else (0, 0))
    # Spare rows let the product loop run without a remainder; spare columns keep the rows
    # from competing for the same cache sets.
    tile = np.zeros((d + 3 if cross else 1, _TILE + 8))
    if not cross or d <= _PRODUCTS_MAX_COLUMNS:
        _add_sums(layout, 0, n, origin, root, mask, extremes, sums, tile, products)
        return sums, products + np.tril(products, -1).T if cross else None
    for start in range(0, n, _TILE):
        stop = min(start + _TILE, n)
        _add_sums(layout, start, stop, origin, root, mask, extremes, sums, tile, np.zeros((0, 0)))
        deviations = tile[:d, : stop - start]
        products += deviations @ deviations.T
    return sums, products


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _add_sums(
    layout: Indices,
    first: int,
    stop: int,
    origin: Vector,
    root: Vector,
    mask: Vector,
    extremes: bool,
    sums: Matrix,
    tile: Matrix,
    products: Matrix,
) -> None:
    """Add rows first to stop. The tile is left with the last deviations times root weights."""
    for start in range(first, stop, _TILE):
        m = min(_TILE, stop - start)
        for j in range(len(layout)):
            column = doubles(layout, j, start, m)
            out = tile[min(j, len(tile) - 1)]
            shift = origin[j]
            count = weight = float(m)
            total = squares = 0.0
            if extremes or len(root) == 0:
                is_stored = len(tile) > 1  # Storing what no product will read slows it by half.
                total, squares = _scan(column, shift, mask, start, is_stored, out, sums, j)
            if len(root) or squares != squares:  # The same, with weights and missing values.
                count = weight = total = squares = 0.0
                for i in range(m):
                    r = root[np.uint64(start + i)] if len(root) else 1.0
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
        _add_products(tile, m, products)


@kernel(_nrt=False)
def _scan(
    column: Vector,
    shift: float,
    mask: Vector,
    start: int,
    is_stored: bool,
    out: Vector,
    sums: Matrix,
    j: int,
) -> tuple[float, float]:
    """The plain sums of a tile's deviations and their squares. Widens feature j's extremes."""
    # Explicit lanes, since LLVM vectorizes a minimum only if it may assume that there is no NaN.
    totals = squared = splat(0.0)
    lows = splat(sums[4, j])
    highs = splat(sums[5, j])
    whole = len(column) - len(column) % DOUBLES
    for i in range(0, whole, DOUBLES):
        values = load(column, i) + load(mask, start + i) if len(mask) else load(column, i)
        simd.prefetch(column, i + _AHEAD)
        lows = smaller(values, lows)
        highs = larger(values, highs)
        deviations = values - splat(shift)
        totals += deviations
        squared = fma(deviations, deviations, squared)
        if is_stored:
            store(out, i, deviations)
    low = least(lows)
    high = greatest(highs)
    first = simd.total(totals)
    second = simd.total(squared)
    for i in range(whole, len(column)):
        value = column[i] + mask[start + i] if len(mask) else column[i]
        low = value if value < low else low
        high = value if value > high else high
        out[i] = value - shift
        first += out[i]
        second += out[i] * out[i]
    sums[4, j] = low
    sums[5, j] = high
    return first, second


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _add_products(tile: Matrix, m: int, products: Matrix) -> None:
    """Add the products of the tile's rows, over m columns, to the lower triangle."""
    d = len(products)
    for j in range(0, d, 4):
        a0 = tile[j]
        a1 = tile[j + 1]
        a2 = tile[j + 2]
        a3 = tile[j + 3]
        for k in range(0, j + 4, 4):
            b0 = tile[k]
            b1 = tile[k + 1]
            b2 = tile[k + 2]
            b3 = tile[k + 3]
            # Sixteen products from eight loads: one at a time would wait on memory.
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for i in range(m):
                s00 += a0[i] * b0[i]
                s01 += a0[i] * b1[i]
                s02 += a0[i] * b2[i]
                s03 += a0[i] * b3[i]
                s10 += a1[i] * b0[i]
                s11 += a1[i] * b1[i]
                s12 += a1[i] * b2[i]
                s13 += a1[i] * b3[i]
                s20 += a2[i] * b0[i]
                s21 += a2[i] * b1[i]
                s22 += a2[i] * b2[i]
                s23 += a2[i] * b3[i]
                s30 += a3[i] * b0[i]
                s31 += a3[i] * b1[i]
                s32 += a3[i] * b2[i]
                s33 += a3[i] * b3[i]
            found = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
            for place in range(16):
                row = j + place // 4
                column = k + place % 4
                if column <= row < d:
                    products[row, column] += found[place]


def grouped_sums(
    columns: ColumnViews, labels: NDArray[np.integer], k: int, weights: Vector | None, cross: bool
) -> tuple[Matrix, Matrix | None]:
    """Weighted sums for `grouped.grouped_spread`, of deviations from each group's first value.

    Returns count, weight, origin, deviation and its square (5, k, d), and products (k, d, d).
    """
    d = len(columns)
    sums = np.zeros((k, d, 3))
    sums[..., 0] = np.nan
    sizes = np.zeros((k, d + 1, 2))
    products = np.zeros((k if cross else 0, d, d))
    # One signature, whichever integers the labels are and whether or not these are read-only.
    groups: Any = np.require(labels, np.int32, ["C", "W"])
    weights = np.empty(0) if weights is None else np.require(weights, np.float64, ["C", "W"])
    _add_grouped(layout_of(columns), groups, weights, np.empty(d), sums, sizes, products)
    count, weight = (sizes[:, d:] - sizes[:, :d]).transpose(2, 0, 1)
    origin, total, squares = sums.transpose(2, 0, 1)
    stacked = np.array([count, weight * (count > 0), np.nan_to_num(origin), total, squares])
    return stacked, products + np.tril(products, -1).mT if cross else None


@kernel(fastmath={"contract"}, _nrt=False)
def _add_grouped(
    layout: Indices,
    labels: Labels,
    weights: Vector,
    row: Vector,
    sums: Matrix,
    sizes: Matrix,
    products: Matrix,
) -> None:
    """Fill sums (k, d, 3): the first value, NaN until then, deviations from it and their squares.

    sizes (k, d + 1, 2) gets the count and weight of the rows that miss each column, then of all.
    products, unless empty, gets its lower triangles, and then only complete rows count.
    """
    d = len(layout)
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        is_used = labels[i] >= 0 and weight > 0.0
        if len(products):
            for j in range(d):
                value = value_at(column_of(layout, j), i)
                is_used &= value == value
        if not is_used:
            continue
        group = np.uint32(labels[i])
        sizes[group, d, 0] += 1.0
        sizes[group, d, 1] += weight
        for j in range(d):  # Columns innermost: sums down one column would wait on each other.
            value = value_at(column_of(layout, j), i)
            deviation = value - sums[group, j, 0]
            if deviation == deviation:
                sums[group, j, 1] += weight * deviation
                sums[group, j, 2] += weight * deviation * deviation
                row[j] = deviation
            elif value == value:
                sums[group, j, 0] = value
                row[j] = 0.0
            else:
                sizes[group, j, 0] += 1.0
                sizes[group, j, 1] += weight
        if len(products):
            for j in range(d):
                weighted = weight * row[j]
                for other in range(j + 1):
                    products[group, j, other] += weighted * row[other]


def project_into(
    out: ColumnViews, columns: ColumnViews, centre: Vector, axes: Matrix, base: Vector
) -> None:
    """Write to each of the c columns of out base (c) plus the coordinates along axes (c, d)."""
    centre, axes, base = (np.array(each, order="C") for each in (centre, axes, base))
    columns = _as_doubles(columns)
    _project(layout_of(columns), len(columns[0]), centre, axes, base, layout_of(out))


@kernel(fastmath={"contract"}, _nrt=False)
def _project(
    layout: Indices, n: int, centre: Vector, axes: Matrix, base: Vector, outputs: Indices
) -> None:
    last = len(layout) - 1
    for start in range(0, n, _TILE):
        m = min(_TILE, n - start)
        # Four columns at a time. Past the last, it stands in again with a loading of 0.
        for j in range(0, last + 1, 4):
            j1 = min(j + 1, last)
            j2 = min(j + 2, last)
            j3 = min(j + 3, last)
            x0 = doubles(layout, j, start, m)
            x1 = doubles(layout, j1, start, m)
            x2 = doubles(layout, j2, start, m)
            x3 = doubles(layout, j3, start, m)
            m0 = centre[j]
            m1 = centre[j1]
            m2 = centre[j2]
            m3 = centre[j3]
            for c in range(len(axes)):
                out = doubles(outputs, c, start, m)
                first = base[c]
                w0 = axes[c, j]
                w1 = axes[c, j1] if j1 > j else 0.0
                w2 = axes[c, j2] if j2 > j1 else 0.0
                w3 = axes[c, j3] if j3 > j2 else 0.0
                for i in range(m):
                    total = w0 * (x0[i] - m0) + (out[i] if j else first)
                    total += w1 * (x1[i] - m1)
                    total += w2 * (x2[i] - m2)
                    out[i] = total + w3 * (x3[i] - m3)
