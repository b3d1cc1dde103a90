"""The float64 arithmetic that defines a row's cluster, on a layout as in `strided`.

The squared distance is the sum of `((x - centre) * factor) ** 2`, taken in order, and a tie goes
to the first centre. Indices are unsigned, which spares numba a test for negative ones.
"""

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import column_of, value_at
from polars_ml.steps.kmeans.kernels.sums import COUNT, DEVIATION, DISTANCE, INERTIA, WEIGHT


@kernel(_nrt=False)
def label_rows(
    layout: Indices,
    rows: Places,
    by_feature: Matrix,
    factor: Vector,
    labels: Labels,
    squares: Vector,
) -> int:
    """Set the listed rows' labels to their nearest centres, or -1 if not finite. Counts the ties.

    by_feature (d, k) holds the centres, and squares (k) is room to work in.
    """
    ties = 0
    for at in range(len(rows)):
        unknown = 0.0
        for j in range(len(factor)):
            x = value_at(column_of(layout, j), rows[at])
            unknown += x - x
            times = factor[j]
            for c in range(len(squares)):  # Centres innermost: this vectorizes, in the same order.
                gap = (x - by_feature[j, c]) * times
                squares[c] = (squares[c] if j else 0.0) + gap * gap
        least = np.inf
        labels[rows[at]] = 0
        is_tied = False
        for c in range(len(squares)):
            if squares[c] <= least:
                is_tied = squares[c] == least
                if not is_tied:
                    labels[rows[at]] = c
                least = squares[c]
        ties += is_tied
        if unknown != 0:
            labels[rows[at]] = -1
    return ties


@kernel(_nrt=False)
def sum_rows(
    layout: Indices,
    rows: Places,
    clusters: Labels,
    sign: float,
    weights: Vector,
    centres: Matrix,
    factor: Vector,
    sums: Matrix,
    squares: Vector,
) -> None:
    """Add m listed rows to the sums of clusters (m), or with a sign of -1 take them out.

    Their squared distances go to squares (m). weights are for all rows; they and sums may be empty.
    """
    for at in range(len(rows)):
        i = rows[at]
        c = np.uint32(clusters[at])
        w = sign * weights[i] if len(weights) else sign
        square = 0.0
        for j in range(np.uint64(len(factor))):
            gap = value_at(column_of(layout, j), i) - centres[c, j]
            square += (gap * factor[j]) * (gap * factor[j])
            if len(sums):
                sums[c, np.uint64(DEVIATION) + j] += gap * w
        squares[at] = square
        if len(sums):
            sums[c, COUNT] += sign
            sums[c, WEIGHT] += w
            sums[c, INERTIA] += w * square
            sums[c, DISTANCE] += w * np.sqrt(square)
