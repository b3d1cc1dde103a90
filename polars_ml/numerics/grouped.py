"""The moments of each of many groups of rows."""

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics import short
from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Vector
from polars_ml.numerics.moments import FUSED_MIN_VALUES, Spread, spread_of_sums


def labels_of(bounds: Indices) -> Labels:
    """Each row's group, where group i is the rows from `bounds[i]` up to `bounds[i + 1]`."""
    return np.arange(len(bounds) - 1, dtype=np.int32).repeat(np.diff(bounds))


@np.errstate(over="ignore", invalid="ignore")
def grouped_spread(
    columns: ColumnViews,
    labels: NDArray[np.integer],
    k: int,
    weights: Vector | None = None,
    *,
    cross: bool = False,
) -> Spread:
    """The stacked spreads (k, d) of d float columns in each of k groups, which may be empty.

    A row with a negative label or a weight of 0 is left out. NaN is missing: each column counts
    its own values, or with `cross` only the complete rows count, and have products (k, d, d).
    """
    if len(labels) * len(columns) >= FUSED_MIN_VALUES:
        from polars_ml.numerics.tall import grouped_sums

        sums, products = grouped_sums(columns, labels, k, weights, cross)
    else:
        sums, products = short.grouped_sums(columns, labels, k, weights, cross)
    count, weight, origin, total, squares = sums
    return spread_of_sums(count, weight, origin, total, squares, products)
