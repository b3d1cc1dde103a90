"""The float64 arithmetic that defines a row's cluster, on columns passed by address as in `tall`.

The squared distance is the sum of `((x - centre) * factor) ** 2`, taken in order, and a tie goes
to the first centre. Indices are unsigned, which spares numba a test for negative ones.
"""

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.kmeans.tally import COUNT, DISTANCE, INERTIA, PULL, WEIGHT, Labels, Places
from polars_ml.kernels.tall import pointer_at


@kernel
def label_rows(
    addresses: Indices, rows: Places, centres: Matrix, factor: Vector, labels: Labels
) -> int:
    """Set the listed rows' labels to their nearest centres. Returns the count of ties."""
    x = np.empty(len(factor))
    ties = 0
    for at in range(len(rows)):
        for j in range(len(x)):
            x[j] = pointer_at(addresses[j])[rows[at]]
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
    addresses: Indices,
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
        squares[at] = 0.0
    for j in range(len(factor)):
        column, scale = pointer_at(addresses[j]), factor[j]
        for at in range(len(rows)):
            i, c = rows[at], np.uint32(clusters[at])
            gap = column[i] - centres[c, j]
            squares[at] += (gap * scale) * (gap * scale)
            if len(sums):
                sums[c, PULL + j] += gap * (sign * weights[i] if len(weights) else sign)
    for at in range(len(rows) if len(sums) else 0):
        c, w = np.uint32(clusters[at]), sign * weights[rows[at]] if len(weights) else sign
        sums[c, COUNT] += sign
        sums[c, WEIGHT] += w
        sums[c, INERTIA] += w * squares[at]
        sums[c, DISTANCE] += w * np.sqrt(squares[at])
