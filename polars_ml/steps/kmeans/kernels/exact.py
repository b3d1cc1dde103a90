"""The float64 arithmetic that defines a row's cluster, on a layout as in `strided`.

The squared distance is the sum of `((x - centre) * factor) ** 2`, taken in order, and a tie goes
to the first centre. Indices are unsigned, which spares numba a test for negative ones.
"""

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import column_of, value_at
from polars_ml.steps.kmeans.kernels.tally import COUNT, DISTANCE, INERTIA, PULL, WEIGHT


@kernel
def label_rows(
    layout: Indices, rows: Places, centres: Matrix, factor: Vector, labels: Labels
) -> int:
    """Set the listed rows' labels to their nearest centres. Returns the count of ties."""
    x = np.empty(len(factor))
    ties = 0
    for at in range(len(rows)):
        for j in range(len(x)):
            x[j] = value_at(column_of(layout, j), rows[at])
        nearest, least, tied = 0, np.inf, False
        for c in range(len(centres)):
            square = 0.0
            for j in range(len(x)):
                gap = (x[j] - centres[c, j]) * factor[j]
                square += gap * gap
            tied = (square == least) | (tied & (square > least))
            nearest = c if square < least else nearest
            least = square if square < least else least
        labels[rows[at]] = nearest
        ties += tied
    return ties


@kernel
def tally_rows(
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
        i, c, square = rows[at], np.uint32(clusters[at]), 0.0
        w = sign * weights[i] if len(weights) else sign
        for j in range(np.uint64(len(factor))):
            gap = value_at(column_of(layout, j), i) - centres[c, j]
            square += (gap * factor[j]) * (gap * factor[j])
            if len(sums):
                sums[c, np.uint64(PULL) + j] += gap * w
        squares[at] = square
        if len(sums):
            sums[c, COUNT] += sign
            sums[c, WEIGHT] += w
            sums[c, INERTIA] += w * square
            sums[c, DISTANCE] += w * np.sqrt(square)
