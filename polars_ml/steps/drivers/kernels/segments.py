"""Centred cross-products for each of many segments, with categories left as codes."""

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.moments import Spread
from polars_ml.numerics.tall import addresses_of, pointer_at


def spread_by_segment(
    columns: list[Vector], weights: Vector | None, codes: NDArray[np.int16], counts: list[int]
) -> tuple[Spread, Matrix]:
    """The stacked spread of the columns and of an indicator for every level, and the tallies.

    The first row of codes (1 + c, n) is the segment and the others are levels, with `counts`
    values each. A row with a code of -1 must have a NaN. Each segment's tallies are its rows,
    its rows with a weight, and its usable rows' sum of squared weights.
    """
    starts = np.cumsum([len(columns), *counts[1:]])
    width = int(starts[-1])
    sums, cross = np.zeros((counts[0], 5)), np.zeros((counts[0], width, width))
    origin, totals = np.zeros((2, counts[0], width))
    weights = np.empty(0) if weights is None else weights
    row = np.empty(len(columns))
    _add_rows(addresses_of(columns), weights, codes, starts, row, sums, origin, totals, cross)
    count, weight = (sums[:, place, None].repeat(width, axis=1) for place in (3, 4))
    offset = totals / np.where(count > 0, weight, 1.0)
    cross += np.tril(cross, -1).mT
    cross -= totals[:, :, None] * offset[:, None, :]
    squares = np.maximum(cross.diagonal(axis1=1, axis2=2), 0)
    return Spread(count, weight, origin, offset, squares, cross), sums[:, :3]


@kernel(fastmath={"contract"}, _nrt=False)
def _add_rows(
    addresses: Indices,
    weights: Vector,
    codes: NDArray[np.int16],
    starts: Indices,
    row: Vector,
    sums: Matrix,
    origin: Matrix,
    totals: Matrix,
    cross: Matrix,
) -> None:
    """Sum deviations from each segment's first usable row, into the lower triangles of cross."""
    d, n = len(addresses), codes.shape[1]
    for i in range(n):
        segment = codes[0, i]
        if segment < 0:
            continue
        weight = weights[i] if len(weights) else 1.0
        own, shift, total, lower = sums[segment], origin[segment], totals[segment], cross[segment]
        is_usable = weight > 0.0
        own[0] += 1.0
        own[1] += 1.0 if is_usable else 0.0
        for j in range(d):
            row[j] = pointer_at(addresses[j])[i]
            is_usable &= row[j] == row[j]
        if not is_usable:
            continue
        for j in range(d):
            if own[3] == 0.0:
                shift[j] = row[j]
            row[j] -= shift[j]
        own[2] += weight * weight
        own[3] += 1.0
        own[4] += weight
        for j in range(d):
            weighted = weight * row[j]
            total[j] += weighted
            for k in range(j + 1):
                lower[j, k] += weighted * row[k]
        for category in range(1, len(codes)):
            place = starts[category - 1] + codes[category, i]
            total[place] += weight
            for k in range(d):
                lower[place, k] += weight * row[k]
            for earlier in range(1, category + 1):
                lower[place, starts[earlier - 1] + codes[earlier, i]] += weight
