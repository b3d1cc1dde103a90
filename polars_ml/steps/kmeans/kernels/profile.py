"""Describe clusters in columns other than those that formed them, such as the inputs to a PCA."""

from functools import reduce

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.moments import Spread
from polars_ml.numerics.tall import addresses_of, pointer_at


def profile_of(columns: ColumnViews, weights: Vector, labels: Labels, k: int) -> Spread:
    """The spread (k, d) of d columns in each cluster, skipping NaN. weights may be empty."""
    d = len(columns)
    sums, sizes = np.zeros((k, d, 3)), np.zeros((k, d + 1, 2))
    sums[..., 0] = np.nan
    _add_sums(addresses_of(columns), weights, labels, sums, sizes)
    count, weight = (sizes[:, d:] - sizes[:, :d]).transpose(2, 0, 1)
    origin, total, squares = np.nan_to_num(sums).transpose(2, 0, 1)
    weight[count == 0] = 0.0
    offset = np.divide(total, weight, out=np.zeros((k, d)), where=weight > 0)
    return Spread(count, weight, origin, offset, np.maximum(squares - total * offset, 0.0))


def pooled(profile: Spread) -> Spread:
    """The spread (d) of all the clusters' rows together."""
    fields = (profile.count, profile.weight, profile.origin, profile.offset, profile.squares)
    return reduce(Spread.merge, map(Spread, *fields))


@kernel(fastmath={"contract"})
def _add_sums(
    addresses: Indices, weights: Vector, labels: Labels, sums: Matrix, sizes: Matrix
) -> None:
    """Fill sums (k, d, 3): the first value, NaN until then, deviations from it and their squares.

    sizes (k, d + 1, 2) gets the count and weight of the rows that miss each column, then of all.
    """
    d = len(addresses)
    for i in range(len(labels)):
        c, w = np.uint32(labels[i]), weights[i] if len(weights) else 1.0
        sizes[c, d, 0] += 1.0
        sizes[c, d, 1] += w
        for j in range(d):  # Columns innermost: sums down one column would wait on each other.
            x = pointer_at(addresses[j])[i]
            gap = x - sums[c, j, 0]
            if gap == gap:
                sums[c, j, 1] += w * gap
                sums[c, j, 2] += w * gap * gap
            elif x == x:
                sums[c, j, 0] = x
            else:
                sizes[c, j, 0] += 1.0
                sizes[c, j, 1] += w
