"""Count the values of long columns up to a few cuts, which is quicker than sorting them."""

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import doubles, layout_of

_TILE = 1024  # The values and their weights stay in the level 1 cache while the cuts go by.


def weights_at_most(columns: ColumnViews, n: int, weights: Vector | None, cuts: Matrix) -> Matrix:
    """For each of d contiguous columns, the weight of its values up to each of its cuts (d, c)."""
    d, c = cuts.shape
    padded = np.zeros((d, c + -c % 4))
    padded[:, :c] = cuts
    totals = np.zeros_like(padded)
    given = np.ones(_TILE) if weights is None else np.array(weights)
    _add_counts(layout_of(columns), n, given, weights is not None, padded, totals)
    return totals[:, :c]


@kernel(fastmath={"reassoc"})
def _add_counts(
    layout: Indices, n: int, weights: Vector, is_weighted: bool, cuts: Matrix, totals: Matrix
) -> None:
    """Without `is_weighted`, the weights are one tile of ones. NaN is below no cut."""
    for j in range(len(cuts)):
        for start in range(0, n, _TILE):
            m = _TILE if start + _TILE < n else n - start
            values = doubles(layout, j, start, m)
            own = weights[start * is_weighted :]
            for c in range(0, cuts.shape[1], 4):  # Four sums at a time, or they wait on the loads.
                cut0 = cuts[j, c]
                cut1 = cuts[j, c + 1]
                cut2 = cuts[j, c + 2]
                cut3 = cuts[j, c + 3]
                sum0 = sum1 = sum2 = sum3 = 0.0
                for i in range(m):
                    x = values[i]
                    w = own[i]
                    sum0 += w if x <= cut0 else 0.0
                    sum1 += w if x <= cut1 else 0.0
                    sum2 += w if x <= cut2 else 0.0
                    sum3 += w if x <= cut3 else 0.0
                totals[j, c] += sum0
                totals[j, c + 1] += sum1
                totals[j, c + 2] += sum2
                totals[j, c + 3] += sum3
